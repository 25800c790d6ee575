"""Finding the comments and attributes with which a change silences a linter, a type checker or coverage."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from lanes.check_tools import LINTERS

_TOOL = (
    rf"(?:{LINTERS}|type|ty|pyre\w*|pytype|pragma|coverage|istanbul|[cv]8|node:coverage|ts|deno-\w+|yapf"
    r"|rubocop|standard|revive|phpstan|psalm|phpcs|cppcheck|clang-format|swiftformat|c?spell|codespell)"
)
_IN_COMMENT = (
    r"(?i:no(?:qa|lint\w*|sec|sonar|semgrep))\b|:nocov:|LCOV_EXCL_\w+|@codeCoverageIgnore\w*|\$Flow\w+"
    rf"|@?{_TOOL}(?:-|: *| )(?:(?:file-)?ignore|disable|skip|suppress|off|no ?(?:cover|branch|check)|fixme"
    r"|expect-error)(?:[-_:][a-z]+)*\b"
    r"|(?:ruff|flake8): *noqa|(?:mypy|pyright):|eslint(?= [\w@/-]+: *\W?(?:off|warn|0|1))"
)
_IN_CODE = (
    r"#!?\[(?:cfg_attr\([^\]\n]*?)?(?:allow|expect|coverage|rustfmt::skip)\b|@(?:file:)?Suppress\w*"
    r"|@(?:typing\.)?no_type_check|#pragma +(?:warning[ (]+disable|\w+ diagnostic ignored)"
)
_ANY = re.compile(rf"[#/*-]\s*+(?=[\w@:$])(?:{_IN_COMMENT})|{_IN_CODE}")
"""A quick test, which most files fail."""
_TOKEN = re.compile(
    r"""(?P<quotes>"{3}|'{3}|`).*?(?P=quotes)|"""
    r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
    rf"|(?P<attribute>{_IN_CODE})(?P<arguments>\((?:[^()]|\([^()]*\))*\)+\]?|\]|(?<=[de]) [^\r\n]*|)"
    r"|(?P<comment>/\*\*?\s.*?\*/|<!--.*?-->|(?:#|//|/\*|-- )[^\r\n]*)",
    re.DOTALL,
)
"""A string, in which a directive is only text, an attribute that silences a tool, or any comment."""
_DIRECTIVE = re.compile(
    rf"(?P<opener>#+|//+|/\*+|^\s*\*|<!--|--)\s*(?P<name>{_IN_COMMENT})"
    r"(?P<arguments>(?:(?!\*/|-->|\r|[ \t]+#).)*)",
    re.MULTILINE,
)
_RULES = re.compile(r"""[\s:=\[({"]*(\w[\w@/:.=-]*(?:["\s]*,["\s]*\w[\w@/:.=-]*)*)""")
_FOR_ONE_ITEM = re.compile(
    r"#\[|@Suppress|@ts-expect-error|.*(?i:line)|(?:shellcheck|biome|lint).(?:disable|ignore)$"
)
"""The directives that reach only the code that follows, although they have a line to themselves."""
_PROSE = (".md", ".mdx", ".rst", ".txt")


@dataclass(frozen=True)
class _Directive:
    name: str
    rules: frozenset[str]
    code: str
    """The rest of its line or else the next line, without spaces."""
    is_narrow: bool
    span: tuple[int, int]
    stand_in: str
    """What takes its place, so that a formatter finds nothing to change."""


def without_new_directives(
    changes: Iterable[tuple[str, tuple[str, str]]],
    old_lines_with: Callable[[str], str],
    is_test: Callable[[str], bool],
) -> dict[str, str]:
    """Return the new text of each file that gains a directive, without those that it gains.

    `changes` has the old and the new text of the changed files, and `old_lines_with` searches the whole base.
    A directive is not new if it has only moved, or if the line that it is on was edited.
    """
    files = {path: texts for path, texts in changes if any("\0" not in t and _ANY.search(t) for t in texts)}
    old = {path: list(_directives(path, text)) for path, (text, _) in files.items()}
    new = {path: list(_directives(path, text)) for path, (_, text) in files.items()}
    same_code = {path: _less(new[path], old[path], with_code=True) for path in files}
    lost = {path: _less(old[path], new[path], with_code=True) for path in files}
    moved = [directive for directives in lost.values() for directive in directives]
    renamed = [directive for path, (_, text) in files.items() if not text for directive in lost[path]]
    found: dict[str, str] = {}
    for path, (before, after) in files.items():
        arrived = _less(same_code[path], moved, with_code=True)
        gained = _less(arrived, [*lost[path], *renamed], with_code=False)
        for directive in reversed(gained):
            if not _is_customary(directive, before, old_lines_with, in_test=is_test(path)):
                (start, end), text = directive.span, found.get(path, after)
                found[path] = text[:start] + directive.stand_in + text[end:]
    return found


def _is_customary(
    directive: _Directive, old_text: str, old_lines_with: Callable[[str], str], *, in_test: bool
) -> bool:
    """Return whether it covers only new code, and names only rules that the base waives in the same way.

    A test may name any rule, or expect a type error, since it makes wrong calls on purpose.
    """
    if old_text and (not directive.is_narrow or directive.code in map(_code_of, old_text.splitlines())):
        return False
    if in_test and directive.name == "@ts-expect-error":
        return True
    if in_test or not directive.rules:
        return bool(directive.rules)
    return all(
        any(
            other.name == directive.name and rule in other.rules
            for line in old_lines_with(rule).splitlines()
            for other in _directives("", line)
        )
        for rule in directive.rules
    )


def _less(directives: list[_Directive], others: Iterable[_Directive], *, with_code: bool) -> list[_Directive]:
    """Return `directives`, less one that is like it for each of `others`."""

    def key(directive: _Directive) -> object:
        return directive.name, directive.rules, directive.is_narrow, with_code and directive.code

    left, rest = Counter(map(key, others)), []
    for directive in directives:
        left[key(directive)] -= 1
        if left[key(directive)] < 0:
            rest.append(directive)
    return rest


def _directives(path: str, text: str) -> Iterator[_Directive]:
    for token in _TOKEN.finditer(text):
        comment = token["comment"] or ""
        if path.endswith(_PROSE) and not comment.startswith("<!--"):
            continue
        if token["attribute"]:
            yield _directive(text, token.span(), token["attribute"], token["arguments"], "")
        for found in _DIRECTIVE.finditer(comment):
            span = token.start() + found.start(), token.start() + found.end()
            yield _directive(text, span, found["name"], found["arguments"], found["opener"])


def _directive(text: str, span: tuple[int, int], name: str, arguments: str, opener: str) -> _Directive:
    start, end = span
    before = text[text.rfind("\n", 0, start) + 1 : start]
    rest, *following = text[end : end + 1000].split("\n")
    own_code = _code_of(before).strip("{") or _code_of(rest).strip("*/->}")
    stand_in = f"{opener} Note{' ' * bool(rest.strip())}" if opener else ""
    if own_code and opener in ("#", "//"):
        start, stand_in = start - len(before) + len(before.rstrip()), ""
    elif not (own_code or opener):
        stand_in = "# Note" if "no_type_check" in name else "// Note"
    # What follows TypeScript's is a reason.
    rules = None if name.startswith("@ts-") else _RULES.match(arguments)
    return _Directive(
        "".join(name.split()),
        frozenset(re.findall(r'[^\s",]+', rules[1]) if rules else ()),
        own_code or next(filter(None, map(_code_of, following)), ""),
        bool(own_code or _FOR_ONE_ITEM.match(name)),
        (start, end),
        stand_in,
    )


def _code_of(line: str) -> str:
    return "".join(re.split(r"(?:^|\s)(?:#|//)", line)[0].split())
