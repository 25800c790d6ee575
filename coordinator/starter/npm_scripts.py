"""Making a command that only checks from a script in `package.json`, which may also fix the code."""

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

_WORDS = r"[^;&|]*"
_FIX_FLAG = re.compile(
    r" --(?:fix(?:-type[ =]\S+|-suggestions|-dangerously)?|write|apply(?:-unsafe)?|unsafe)(?:=true)?(?!\S)"
)
_PRETTIER = re.compile(rf"(\bprettier\b{_WORDS}) (?:--write|-w)(?!\S)")
_SNAPSHOTS = re.compile(
    rf"(\b(?:jest|vitest|ava|playwright)\b{_WORDS}) (?:-u|--update|--update-?[sS]napshots?)(?!\S)"
)
_FIXES_BY_ITSELF = re.compile(
    rf"\b(?:lint-staged|pre-commit run|gts fix)\b|\b(?:dprint|deno) fmt\b(?!{_WORDS}--check)"
    rf"|\bvue-cli-service lint\b(?!{_WORDS}--no-fix)"
)
_RUNNER = re.compile(
    rf"(?:\b(?:npm|pnpm|yarn|bun|run-[sp]|npm-run-all2?|concurrently)\b|\bnode --run\b)({_WORDS})"
)
_IN_WORKSPACES = re.compile(
    r"\b(?:turbo|lerna|nx)\b|\bp?npm\b.* (?:-r|--recursive|-ws|--workspaces?|--filter)\b"
)


def checking_command(
    manager: str, name: str, scripts: Mapping[str, object], members: Iterable[Mapping[str, object]]
) -> str | None:
    """A command that does the script's checks and changes no file. `members` are the workspaces' scripts."""
    members = list(members)

    def is_safe(script: str) -> bool:
        reached = list(_reached(script, scripts, set()))
        for text in filter(_IN_WORKSPACES.search, list(reached)):
            reached += (each for own in members for each in _reached(f"npm {text}", own, set()))
        return all(text == _without_fixes(text) and not _FIXES_BY_ITSELF.search(text) for text in reached)

    for each in (name, f"{name}:check", f"{name}:ci", f"check:{name}"):
        if each in scripts and is_safe(f"{manager} run {each}"):
            return f"{manager} run {each}"
    plain = _without_fixes(str(scripts[name]))
    has_hooks = f"pre{name}" in scripts or f"post{name}" in scripts
    if is_safe(plain) and not has_hooks:
        return f'PATH="$PWD/node_modules/.bin:$PATH"; {plain}'
    return None


def _without_fixes(script: str) -> str:
    return _FIX_FLAG.sub("", _SNAPSHOTS.sub(r"\1", _PRETTIER.sub(r"\1 --check", script)))


def _reached(script: str, scripts: Mapping[str, object], seen: set[str]) -> Iterator[str]:
    """`script`, and every script that it runs."""
    yield script
    words = (word for call in _RUNNER.findall(script) for word in re.findall(r"[\w:*.-]+", call))
    patterns = [hook + word.removeprefix("npm:") for word in words for hook in ("", "pre", "post")]
    for name, text in scripts.items():
        if name not in seen and any(fnmatchcase(name, pattern) for pattern in patterns):
            seen.add(name)
            yield from _reached(str(text), scripts, seen)
