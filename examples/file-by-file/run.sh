#!/usr/bin/env bash
# One template migrates a real package file by file: h11, from typing.List and its kin to built-in generics.
# The "agent" is a codemod, so this needs no account. It downloads h11, ruff and pytest with pip.
#
#   uv run examples/file-by-file/run.sh [FOLDER]
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
work=${1:-$(mktemp -d)}
mkdir -p "$work" && cd "$work" && work=$PWD

python3 -m venv tools
tools/bin/pip install --quiet ruff pytest
tools/bin/pip download --quiet --no-deps --no-binary h11 h11==0.14.0
tar --no-same-owner -xzf h11-0.14.0.tar.gz
install "$here/agent.sh" tools/bin/codemod
export PATH="$work/tools/bin:$PATH"

cd h11-0.14.0
mkdir -p docs/initiatives
cp "$here/generics.toml" docs/initiatives/
cp "$here/laneway.toml" .
echo __pycache__/ > .gitignore
git init --quiet --initial-branch=main
git add --all
git -c user.name=Example -c user.email=example@laneway.invalid commit --quiet --message "Import h11 0.14.0"

laneway plan generics --max-parallel 4
laneway run generics --max-parallel 4 --lanes-dir "$work/lanes" --yes

echo
git --no-pager log --oneline main..imm-batch/generics
git --no-pager diff --stat main imm-batch/generics
laneway audit verify generics
