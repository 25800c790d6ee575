#!/bin/sh
# A codemod in an agent's place. It takes its file from the goal, as an agent would.
set -eu
file=$(sed -n 's/^Use built-in generics in \(.*\)\.$/\1/p' "$LANEWAY_PROMPT_FILE" | head -n 1)
if [ -n "$file" ]; then
  ruff check --isolated --target-version py39 --select UP006,F401 --fix-only --unsafe-fixes "$file"
else
  printf 'target-version = "py39"\nlint.select = ["UP006"]\n' > ruff.toml
fi
