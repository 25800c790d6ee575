"""Changes that a scope alone cannot judge: to protected lines, and links that leave the repository."""

import os
import posixpath
import re
from collections.abc import Iterable

from kernel.evidence import Change
from lanes.git.objects import SYMLINK, Objects, is_regular

# Lines that switch existing tests off although they only add to the file.
_SWITCHES_OFF = re.compile(
    rb"\.(?:skip\w*|xfail|only|expectedFailure|Skip\w*)\b|@(?:skip\w*|Disabled|Ignore)\b|#\[ignore"
    rb"|\b__test__\s*=|\bcollect_ignore"
)


def weakens(objects: Objects, change: Change) -> bool:
    """Whether `change` alters or deletes lines that were there, or adds one that switches tests off."""
    if change.old is None:
        return False
    if change.new is None or not (is_regular(change.old) and is_regular(change.new)):
        return True
    old, new = objects.read_blob(change.old.id), objects.read_blob(change.new.id)
    if b"\0" in old:
        return old != new
    remaining = iter(new.splitlines())
    if not all(line in remaining for line in old.splitlines()):
        return True
    return len(_SWITCHES_OFF.findall(new)) > len(_SWITCHES_OFF.findall(old))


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
