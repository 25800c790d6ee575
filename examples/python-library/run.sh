#!/usr/bin/env bash
# Laneway on a real library: ten tasks modernise and format one module of toolz each, in four lanes.
# The "agent" is a codemod, so this needs no account. It downloads toolz, ruff and pytest with pip.
#
#   uv run examples/python-library/run.sh [FOLDER]
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
work=${1:-$(mktemp -d)}
mkdir -p "$work" && cd "$work" && work=$PWD

python3 -m venv tools
tools/bin/pip install --quiet ruff pytest
tools/bin/pip download --quiet --no-deps --no-binary toolz toolz==1.0.0
tar --no-same-owner -xzf toolz-1.0.0.tar.gz
export PATH="$work/tools/bin:$PATH"

cd toolz-1.0.0
mkdir -p docs/initiatives
cp "$here/modernise.toml" docs/initiatives/
cp "$here/laneway.toml" .
git init --quiet --initial-branch=main
git add --all
git -c user.name=Example -c user.email=example@laneway.invalid commit --quiet --message "Import toolz 1.0.0"

laneway run modernise --max-parallel 4 --lanes-dir "$work/lanes" --yes

echo
git --no-pager diff --stat main imm-batch/modernise -- toolz
git worktree add --quiet --detach "$work/result" imm-batch/modernise
cd "$work/result"
echo "The library's whole suite, on the batch branch in $PWD:"
python -m pytest --quiet --doctest-modules toolz
