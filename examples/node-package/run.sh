#!/usr/bin/env bash
# Laneway on a real Node package: five changes to minimist in three lanes, with its own tests as checks.
# The "agent" is a script, so this needs no account. It downloads minimist, tape and TypeScript with npm.
#
#   uv run examples/node-package/run.sh [FOLDER]
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
work=${1:-$(mktemp -d)}
mkdir -p "$work" && cd "$work" && work=$PWD

tar --no-same-owner -xzf "$(npm pack --silent minimist@1.2.8)"
cd package

# The published package has no lock file. Of its tools, the tests need only tape.
npm pkg delete devDependencies scripts
npm install --silent --package-lock-only --no-audit --save-dev --save-exact tape@5.9.0
echo /node_modules/ >.gitignore

# Every task adds a line at the same place in the changelog.
awk '/^## / && !seen++ { print "## Unreleased\n" } 1' CHANGELOG.md >../changelog && mv ../changelog CHANGELOG.md

mkdir -p docs/initiatives
cp "$here/upkeep.toml" docs/initiatives/
cp "$here/laneway.toml" .
git init --quiet --initial-branch=main
git add --all
git -c user.name=Example -c user.email=example@laneway.invalid commit --quiet --message "Import minimist 1.2.8"

export EXAMPLE_AGENT="$here/agent.mjs"
laneway run upkeep --host-command 'node "$EXAMPLE_AGENT"' --lanes-dir "$work/lanes" --yes

echo
git --no-pager diff --stat main imm-batch/upkeep -- . ':!.imm'
git --no-pager diff --unified=0 main imm-batch/upkeep -- CHANGELOG.md
echo
lane-steward release upkeep
echo "The result is the branch imm-batch/upkeep in $PWD"
