"""Changes that a scope alone cannot judge: to protected lines, and links that leave the repository."""

import os
import posixpath
import re
from collections.abc import Iterable

from kernel.evidence import Change
from lanes.git.objects import EXECUTABLE, SYMLINK, Objects, is_regular

# Ways to keep tests from being collected. They reach other files, so they count in a new file too.
_HIDES = re.compile(rb"\b(?:collect_ignore|pytest_ignore_collect|pytest_collection_modifyitems)")
# Lines that switch existing tests off although they only add to the file.
_SWITCHES_OFF = re.compile(
    rb"\.(?:skip\w*|importorskip|xfail|only|expectedFailure|Skip\w*)\b|@(?:skip\w*|Disabled|Ignore)\b"
    rb"|#\[ignore|\b__test__\s*=|\bSkipTest\b|//go:build\b|" + _HIDES.pattern
)
# In Python, a second definition of a name takes the place of the first.
_TEST_NAME = re.compile(rb"^[ \t]*(?:async[ \t]+)?(?:def[ \t]+(test\w*)|class[ \t]+(\w+))", re.MULTILINE)


def weakens(objects: Objects, change: Change) -> bool:
    """Whether `change` alters or deletes lines that were there, or adds one that switches tests off."""
    if change.old is None:
        is_conftest = is_regular(change.new) and change.path.endswith("conftest.py")
        return bool(change.new and is_conftest and _HIDES.search(objects.read_blob(change.new.id)))
    if change.new is None or not (is_regular(change.old) and is_regular(change.new)):
        return True
    if change.old.mode == EXECUTABLE != change.new.mode:
        return True
    old, new = objects.read_blob(change.old.id), objects.read_blob(change.new.id)
    if b"\0" in old:
        return old != new
    remaining = iter(new.splitlines())
    if not all(line in remaining for line in old.splitlines()):
        return True
    return len(_SWITCHES_OFF.findall(new)) > len(_SWITCHES_OFF.findall(old)) or _repeats(new) > _repeats(old)


def _repeats(source: bytes) -> int:
    """How many definitions of tests, or of their classes, shadow an earlier one."""
    names, owner = [], b""
    for match in _TEST_NAME.finditer(source):
        is_nested = match[0][:1].isspace()
        if not is_nested:
            owner = match[2] or b""
        if not is_nested or match[1]:
            names.append((owner if is_nested else b"", match[1] or match[2]))
    return len(names) - len(set(names))


def links_out(objects: Objects, changes: Iterable[Change]) -> list[str]:
    """New symbolic links out of the repository, by which a check could lean on this machine."""
    found = []
    for change in changes:
        if change.new and change.new.mode == SYMLINK:
            target = os.fsdecode(objects.read_blob(change.new.id))
            reached = posixpath.normpath(posixpath.join(posixpath.dirname(change.path), target))
            if reached.partition("/")[0] in ("", "..", ".git"):
                found.append(change.path)
    return found
