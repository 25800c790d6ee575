#!/usr/bin/env bash
# Installs the oldest git that Laneway supports, and one that has reftable, for the extended tests.
set -euo pipefail

for pair in oldest:2.31 newest:2.56; do
    prefix="$PWD/.tools/git/${pair%%:*}" version=${pair##*:}
    if [[ "$("$prefix/bin/git" --version 2>/dev/null)" != "git version $version"* ]]; then
        rm -rf "$prefix"
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "git=$version"
    fi
done
