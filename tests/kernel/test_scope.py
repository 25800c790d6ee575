"""Scopes against brute force: a regular expression for each entry, held against every small path."""

import functools
import itertools
import random
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel.scope import (
    MAX_ENTRY_LENGTH,
    MAX_ENTRY_WILDCARDS,
    Entry,
    InvalidScope,
    Scope,
    escaped,
    overlap_masks,
)


def words(alphabet, longest, joiner=""):
    lengths = range(1, longest + 1)
    return [joiner.join(word) for length in lengths for word in itertools.product(alphabet, repeat=length)]


def expression(entry):
    """The manual's rules, for a path with a slash at its end."""
    segments = entry.rstrip("/").split("/")
    if entry.endswith("/") or not set(entry) & set("*?"):
        segments.append("**")
    wildcards = {"*": "[^/]*", "?": "[^/]"}
    return re.compile(
        "".join(
            "(?:[^/]+/)*"
            if segment == "**"
            else "".join(wildcards.get(c, re.escape(c)) for c in segment) + "/"
            for segment in segments
        )
    )


def covered(entry, paths):
    matches = expression(entry).fullmatch
    return frozenset(path for path in paths if matches(path + "/"))


# If two entries share a path, they share one that is no longer than both without their stars. So with
# these lengths, entries that share none of the paths share none at all.
@pytest.mark.parametrize(
    ("entries", "paths"),
    [
        pytest.param(words("ab?*", 3), words("ab", 5), id="within-a-segment"),
        pytest.param(words(["a", "b", "*", "**"], 3, "/"), words("ab", 6, "/"), id="across-segments"),
        pytest.param(
            [entry + end for entry in words(["a", "a*", "*b", "?", "**"], 2, "/") for end in ("", "/")],
            words(["a", "b", "ab"], 4, "/"),
            id="both",
        ),
    ],
)
def test_all_small_entries_cover_and_overlap_exactly(entries, paths):
    truth = {Entry.parse(entry): covered(entry, paths) for entry in entries}
    for entry, expected in truth.items():
        assert set(filter(Scope([entry.text]).covers, paths)) == expected, entry.text
    masks = overlap_masks([Scope([entry]) for entry in entries])
    for (i, a), (j, b) in itertools.product(enumerate(truth), repeat=2):
        share = bool(truth[a] & truth[b])
        assert (a.overlaps(b), bool(masks[i] >> j & 1)) == (share, share and i != j), (a.text, b.text)


SEGMENTS = st.sampled_from(
    ["**", "**", "*", "a", "A", "ab", "a-", "a*", "*b", "a?", "?", "*a*", "[a]", "a**"]
)
ENTRIES = st.builds(
    lambda segments, end: "/".join(segments) + end,
    st.lists(SEGMENTS, min_size=1, max_size=4),
    st.sampled_from(["", "", "/"]),
)
PATHS = words(["a", "A", "ab", "a-", "[a]"], 3, "/")


@functools.cache
def covered_paths(entry):
    return covered(entry, PATHS)


@settings(max_examples=100)
@given(st.lists(st.lists(ENTRIES, max_size=3), min_size=2, max_size=6))
def test_masks_equal_the_pairs_and_never_call_sharing_scopes_disjoint(lists):
    scopes = [Scope(entries) for entries in lists]
    paths = [frozenset().union(*map(covered_paths, entries)) for entries in lists]
    assert set(filter(scopes[0].covers, PATHS)) == paths[0]
    masks = overlap_masks(scopes)
    for i, j in itertools.product(range(len(scopes)), repeat=2):
        overlap = scopes[i].overlap(scopes[j])
        assert bool(masks[i] >> j & 1) == (i != j and overlap is not None)
        assert overlap or not paths[i] & paths[j]


@pytest.mark.parametrize("seed", range(12))
def test_masks_equal_the_pairs_where_many_globs_start_alike(seed):
    pick = random.Random(seed)

    def segment():
        return "**" if pick.random() < 0.15 else "".join(pick.choices("aabbAß?*", k=pick.randint(1, 4)))

    def entry():
        start = pick.choice(["", "a/", "a/*/", "a/**/", "a/b", "a/b/", "b/*"])
        return start + "/".join(segment() for _ in range(pick.randint(1, 3))) + pick.choice(["", "", "/"])

    scopes = [Scope(entry() for _ in range(pick.randint(1, 2))) for _ in range(60)]
    expected = [sum(1 << j for j, b in enumerate(scopes) if a is not b and a.overlap(b)) for a in scopes]
    assert overlap_masks(scopes) == expected
    assert 0.05 < sum(map(int.bit_count, expected)) / len(scopes) ** 2 < 0.95


def lines_run(shapes, size):
    """Lines are counted, since seconds differ from run to run."""
    scopes = [Scope([shapes[n % len(shapes)].format(1000 + n)]) for n in range(size)]
    lines = itertools.count()

    def tally(frame, event, argument):
        next(lines)
        return tally

    sys.settrace(tally)
    try:
        overlap_masks(scopes)
    finally:
        sys.settrace(None)
    return next(lines)


@pytest.mark.parametrize(
    "shapes",
    [
        ["src/**/m{}/*.py"],
        ["src/*/m{}/**"],
        ["src/*_m{}_*.py"],
        ["src/**/m{}/*.py", "src/**/x{}/**"],
        ["src/*/m{}/*.py", "src/p{}/lib/*.py"],
        ["src/*/m{}/*.py", "src/p{}/a.py"],
        ["src/*_m{}_*.py", "src/a_m{}_b.py"],
    ],
    ids=" ".join,
)
def test_globs_that_differ_only_in_the_middle_are_not_compared_pair_by_pair(shapes):
    assert lines_run(shapes, 200) < 5 * lines_run(shapes, 50)


@pytest.mark.parametrize(
    ("a", "b", "overlap"),
    [
        ("src/*.py", "src/*.md", False),
        ("src", "src2", False),
        ("app/[id]/page.tsx", "app/i/page.tsx", False),
        ("src/**/*.py", "src/a.py", True),
        ("./src//a/", "src/a/b", True),
        (".", "anything", True),
        ("README.md", "readme.MD", True),
        ("caf\u00e9", "cafe\u0301", True),
        ("CAFE\u0301", "caf?", True),
        ("\u03a3", "\u03c2", True),
        ("stra?e", "Straße", True),
        ("STRASSE", "straße", True),
        ("J\u030c", "\u01f0", True),
        ("?", "\u0130", True),
        ("??", "J\u030c", True),
    ],
)
def test_names_that_a_file_system_may_take_for_one_overlap(a, b, overlap):
    for first, second in ((a, b), (b, a)):
        assert bool(Scope([first]).overlap(Scope([second]))) is overlap
        assert overlap_masks([Scope([first]), Scope([second])]) == ([2, 1] if overlap else [0, 0])


def test_covering_minds_letter_case_but_not_composition():
    assert Scope(["caf\u00e9/*.py"]).covers("cafe\u0301/a.py") and Scope(["cafe\u0301"]).covers("caf\u00e9/a")
    assert not Scope(["src"]).covers("SRC/a")


def test_wildcards_in_a_real_name_are_plain_characters():
    assert Scope(["*/?"]).covers("**/*")
    assert not Scope(["a/*.py"]).covers("**/*")


@pytest.mark.parametrize(
    ("entry", "path"),
    [
        ("*a" * (MAX_ENTRY_WILDCARDS - 1) + "*b", "a" * MAX_ENTRY_LENGTH),
        ("**/a/" * (MAX_ENTRY_WILDCARDS // 2) + "b", "/".join("a" * 500)),
        ("**/*a*a/" * (MAX_ENTRY_WILDCARDS // 4) + "b", "/".join(["a" * 30] * 30)),
    ],
    ids=["stars", "double-stars", "both"],
)
def test_patterns_that_would_make_a_regular_expression_backtrack_for_ever_finish(entry, path):
    assert not Scope([entry]).covers(path)
    assert not Scope([entry]).overlap(Scope(["?" + path[1:]]))


@pytest.mark.parametrize(
    "entry",
    ["", " ", "/etc", "~/x", "C:/x", "a/../b", "a\\b", "a\nb", ".git/config", "a/.GIT", "a" * 1025, "?" * 33],
    ids=lambda entry: repr(entry[:12]),
)
def test_an_entry_that_names_no_place_in_the_repository_is_invalid(entry):
    with pytest.raises(InvalidScope):
        Entry.parse(entry)


def test_an_escaped_name_stands_for_itself_alone():
    names = [*words("a*?\\ \n", 2), r"\u{2a}"]
    scopes = [Scope([escaped(name)]) for name in names]
    assert overlap_masks(scopes) == [0] * len(names)
    for name, scope in zip(names, scopes, strict=True):
        assert list(filter(scope.covers, names)) == [name]
        beneath = Entry.parse(f"{escaped(name)}/*.py")
        assert [each for each in names if beneath.covers(f"{each}/x.py")] == [name]
        assert overlap_masks([scope, Scope(["?" * len(name)])]) == [2, 1]


@pytest.mark.parametrize("text", [r"\u{2e}\u{2e}/a", r"\u{2f}etc", r"a\u{0}", r"src\*.py", r"\u{d800}"])
def test_no_other_backslash_is_an_escape(text):
    with pytest.raises(InvalidScope, match="backslash"):
        Entry.parse(text)
