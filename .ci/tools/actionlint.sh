#!/usr/bin/env bash
# Installs actionlint into .tools/actionlint/, with shellcheck, which it runs on a workflow's shell steps.
set -euo pipefail

prefix="$PWD/.tools/actionlint"
if [[ ! -x "$prefix/bin/actionlint" || ! -x "$prefix/bin/shellcheck" ]]; then
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge actionlint shellcheck
fi
