#!/usr/bin/env bash
# Installs Turborepo into .tools/turbo/, for the tests of its cache and its environment.
set -euo pipefail

prefix="$PWD/.tools/turbo" version=2.11.18
if [[ "$("$prefix/bin/turbo" --skip-infer --version 2>/dev/null)" != "$version" ]]; then
    rm -rf "$prefix"
    npm install --global --prefix "$prefix" --no-audit --no-fund --loglevel error "turbo@$version"
fi
