"""Noticing the ticks that an agent made, which are left out of its task's change. Blocking.

Many lists tell their reader to tick each box. The guard does that when the task lands, so an agent's own
ticks say nothing, and are no reason to turn its work down.
"""

import json
import re
from contextlib import suppress

from kernel.intent import Ticks
from lanes.git.objects import Objects, find_file, is_regular

_BOX = re.compile(r"\[\s*+[^\]\\]?\ufe0f?\s*+(?=\\?\])")
_PROGRESS = ("status", "passes", "updatedAt", "updated_date")
"""The keys that Taskmaster, ralph and Backlog.md write when an item is done."""
_PROGRESS_LINE = re.compile(rf"^(?:{'|'.join(_PROGRESS)}):.*\n", re.MULTILINE)


def has_own_ticks(objects: Objects, tree: str, base_tree: str, ticks: Ticks) -> bool:
    """Return whether the task list in `tree` differs from that in `base_tree`, but only in what is ticked."""
    old, new = (find_file(objects, side, ticks.path) for side in (base_tree, tree))
    if not (old and new and old != new and old.mode == new.mode and is_regular(old)):
        return False
    return _unticked(objects.read_blob(old.id)) == _unticked(objects.read_blob(new.id))


def _unticked(data: bytes) -> object:
    """Return what a list says apart from its progress, and from how the agent's tool saves a file."""
    text = data.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
    with suppress(ValueError, RecursionError):
        return json.loads(text, object_hook=lambda table: {k: table[k] for k in table.keys() - _PROGRESS})
    return _BOX.sub("[", _PROGRESS_LINE.sub("", text)).rstrip()
