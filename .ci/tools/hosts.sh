#!/usr/bin/env bash
# Installs private copies of the agent programs, and what they need, into .tools/hosts/ for the extended tests.
set -euo pipefail

root="$PWD/.tools/hosts"
mkdir -p "$root/bin"

# once NAME PIN COMMAND...: runs COMMAND unless NAME is already installed at PIN.
once() {
    local name=$1 pin=$2
    shift 2
    if [[ "$(cat "$root/$name.pin" 2>/dev/null)" != "$pin" ]]; then
        rm -rf "${root:?}/$name"
        "$@"
        echo "$pin" >"$root/$name.pin"
    fi
}

from_npm() {
    once "$1" "$2" npm install --prefix "$root/$1" --no-audit --no-fund --loglevel error "${@:2}"
    ln -sfn "../$1/node_modules/.bin/$1" "$root/bin/$1"
}

from_conda_forge() {
    once "$1" "$2" micromamba create --yes --quiet --prefix "$root/$1" --channel conda-forge "$2"
    ln -sfn "../$1/bin/$1" "$root/bin/$1"
}

installs=()
from_npm claude @anthropic-ai/claude-code@2.1.358 & installs+=($!)
from_npm pi @earendil-works/pi-coding-agent@1.10.0 & installs+=($!)
from_npm codex @openai/codex@0.177.3 & installs+=($!)
from_npm opencode opencode-ai@1.19.5 & installs+=($!)
from_npm opencode2 @opencode/cli@2.2.5 & installs+=($!)
from_npm copilot @github/copilot@1.0.102 & installs+=($!)
from_npm kimi @moonshot-ai/kimi-code@2.1.0 --ignore-scripts & installs+=($!) # It runs without them.
from_npm bun bun@1.5.0 & installs+=($!)
from_conda_forge node nodejs=22 & installs+=($!) # Pi needs 22.19 or later.

status=0
for install in "${installs[@]}"; do
    wait "$install" || status=1
done
exit "$status"
