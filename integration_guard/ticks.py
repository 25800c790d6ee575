"""Ticking a task's items in its task list, in the commit that lands it. Blocking.

No lane has a tick. The guard adds them to each candidate's own version of the list, so two tasks' ticks are
never merged, and a commit that is taken out or rebuilt takes its ticks with it.
"""

from contextlib import suppress

from integration_guard.task_list import MAX_LIST_BYTES, NoTaskList, TaskList
from kernel.evidence import TreeEntry
from kernel.intent import Ticks
from lanes.git.objects import Objects, edit, find_file, is_regular


def with_ticks(objects: Objects, tree: str, ticks: Ticks | None) -> str:
    """`tree` with these items ticked. An item that its list no longer has is left alone."""
    if ticks and (file := find_file(objects, tree, ticks.path)) and is_regular(file):
        old = objects.read_blob(file.id)
        if (new := _ticked(old, ticks)) != old:
            return edit(objects, tree, {ticks.path: TreeEntry(file.mode, objects.write_blob(new))})
    return tree


def has_only_ticks(objects: Objects, tree: str, parent_tree: str, ticks: Ticks) -> bool:
    """Whether the task list in `tree` is its parent's with exactly these ticks. It writes nothing."""
    old, new = (find_file(objects, side, ticks.path) for side in (parent_tree, tree))
    if not (old and new and is_regular(old)):
        return old == new
    before, after = objects.read_blob(old.id), objects.read_blob(new.id)
    return old.mode == new.mode and any(after == _ticked(before, ticks, first) for first in (False, True))


def _ticked(data: bytes, ticks: Ticks, first_rules: bool = False) -> bytes:
    """The `first_rules` count only where they know one of the items, as they did if they ticked it."""
    if len(data) <= MAX_LIST_BYTES:
        with suppress(NoTaskList):
            task_list = TaskList(data.decode(errors="surrogateescape"), first_rules=first_rules)
            if first_rules and not any(map(task_list.find, ticks.items)):
                return _ticked(data, ticks)
            return task_list.ticked(ticks.items).encode(errors="surrogateescape")
    return data
