"""Unions: keeping the lines that a task added to a file beside what another task did there. Blocking.

git's own union driver writes a line only once if both sides' additions begin or end with it, and brings back
a line that one side removed.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from kernel.evidence import FileChange, TreeEntry
from lanes.git.objects import Objects, is_regular
from lanes.git.repository import Repository

_MARKER_SIZE = 61
_HUNK = re.compile(
    rb"^<{N} [^\n]*\n(.*?)^\|{N} [^\n]*\n(.*?)^={N}\r?\n(.*?)^>{N} [^\n]*\n".replace(
        b"N", b"%d" % _MARKER_SIZE
    ),
    re.MULTILINE | re.DOTALL,
)
_HEADING = re.compile(rb"(#+|=+) +\S")
_UNDERLINE = re.compile(rb"([=~^*-])\1{2,}\s*")
_LFS_POINTER = b"version https://git-lfs"


def is_lfs_pointer(data: bytes) -> bool:
    return data.startswith(_LFS_POINTER)


def only_adds(objects: Objects, change: FileChange) -> bool:
    """Return whether `change` makes a file, or leaves every line of a text file in it, in order."""
    if change.old is None:
        return is_regular(change.new)
    if change.new is None or not (is_regular(change.old) and is_regular(change.new)):
        return False
    old, new = objects.read_blob(change.old.id), objects.read_blob(change.new.id)
    remaining = iter(new.splitlines())
    return old == new or (b"\0" not in old and all(line in remaining for line in old.splitlines()))


def added_lines(objects: Objects, *versions: TreeEntry | None) -> Counter[bytes]:
    """Return the lines that the second version of a file has beyond the first, less the blank ones."""
    texts = (objects.read_blob(entry.id) if entry and is_regular(entry) else b"" for entry in versions)
    old, new = (Counter(filter(bytes.strip, text.splitlines())) for text in texts)
    return new - old


def join(
    repository: Repository, change: FileChange, landed: TreeEntry | None, scratch: Path, *, is_new: bool
) -> TreeEntry | None:
    """Return the file `landed` with the lines that `change` adds. None if it does more, or is no text.

    Unless the entry `is_new`, lines that `landed` has at the same place are taken for these very lines.
    """
    objects = repository.objects
    if not (landed and is_regular(landed) and only_adds(objects, change)):
        return None
    versions = [objects.read_blob(entry.id) if entry else b"" for entry in (landed, change.old, change.new)]
    if any(b"\0" in data or is_lfs_pointer(data) for data in versions):
        return None
    files = [scratch / f"union-{number}" for number in range(len(versions))]
    for file, data in zip(files, versions, strict=True):
        ending = b"\r\n" if b"\r\n" in data else b"\n"
        file.write_bytes(data if data.endswith(b"\n") or not data else data + ending)
    # With the base shown, git moves no common lines out of a conflict. Its status counts the conflicts.
    options = ("--stdout", "--diff3", f"--marker-size={_MARKER_SIZE}")
    merged = repository.git.run("merge-file", *options, *map(str, files), ok=range(128)).stdout
    return TreeEntry(landed.mode, objects.write_blob(_HUNK.sub(partial(_joined, is_new), merged)))


def _joined(is_new: bool, hunk: re.Match[bytes]) -> bytes:
    theirs, old, own = (side.splitlines(keepends=True) for side in hunk.groups())
    before: list[bytes] = []
    after: list[bytes] = []
    kept = 0
    for line in own:
        if kept < len(old) and line.rstrip(b"\r\n") == old[kept].rstrip(b"\r\n"):
            kept += 1
        else:
            (before if old and not kept else after).append(line)
    if not is_new:
        before, after = ([] if _contains(theirs, added) else added for added in (before, after))
    return b"".join((*before, *theirs, *after))


def _contains(lines: Sequence[bytes], part: Sequence[bytes]) -> bool:
    return any(lines[start : start + len(part)] == part for start in range(len(lines)))


def misplaced_lines(objects: Objects, own: FileChange, merged: FileChange) -> list[int]:
    """Return the places in the merged file of lines that `own` added, and that are now under other headings.

    git merges without a conflict an entry for the next release and the heading that cuts that release.
    """
    if not all(map(is_regular, (own.old, own.new, merged.old, merged.new))):
        return []
    old, new, landed, result = (
        list(_under_headings(objects.read_blob(entry.id).splitlines()))
        for entry in (own.old, own.new, merged.old, merged.new)
        if entry
    )
    added = Counter(new) - Counter(old)
    texts, moved = {line for _, line in added if line.strip()}, Counter(result) - Counter(landed)
    return [n for n, item in enumerate(result) if item in moved and item not in added and item[1] in texts]


def _under_headings(lines: Sequence[bytes]) -> Iterator[tuple[tuple[bytes, ...], bytes]]:
    """Yield each line after the headings of the sections that it is in."""
    headings: dict[int, bytes] = {}
    underlines: dict[bytes, int] = {}  # Each kind is one level below the kind that came before it.
    is_code = False
    for line, following in zip(lines, (*lines[1:], b""), strict=False):
        is_code ^= line.lstrip().startswith(b"```")
        level = len(marks[1]) if (marks := _HEADING.match(line)) else 0
        if not level and line[:1].isalnum() and _UNDERLINE.fullmatch(following):
            level = underlines.setdefault(following[:1], len(underlines) + 1)
        if level and not is_code:
            headings = {depth: text for depth, text in headings.items() if depth < level} | {level: line}
        yield tuple(headings.values()), line
