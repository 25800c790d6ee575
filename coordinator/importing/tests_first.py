"""Finding the item that makes a test pass, where the list has the test written first."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from coordinator.importing.kinds import Kind, says_test_first
from integration_guard.task_list import Item, Section

_COMMON = frozenset(
    """add all and create failing file for from function implement into lib new pass src test that the unit
    update using with write""".split()  # noqa: SIM905
)
_SAME_STEM = 3
"""What a file's stem counts for, in words: `test_user.py` is the surest sign of `user.py`."""
_WHOLE = re.compile(r"(?i)integration|end-to-end|e2e|journey|scenario|集成")


def passing_items(
    items: Sequence[Item], kinds: Mapping[Item, Kind], phases: Mapping[Item, Section]
) -> dict[Item, Sequence[Item]]:
    """For each test that comes first, the items that it may need to pass. It joins the last of them.

    `items` are in the list's order. Finished ones count, since a test after them is not written first.
    """
    words, found = cache(_words), dict[Item, Sequence[Item]]()
    for index, test in enumerate(items):
        if not test.is_open or kinds[test] is not Kind.TEST:
            continue
        is_said = says_test_first(test)
        later = [item for item in items[index + 1 :] if kinds[item] is Kind.WORK]
        if not later or not (is_said or phases[later[0]] is phases[test]):
            continue
        later = [item for item in later if phases[item] is phases[later[0]] and item.is_open]
        earlier = [
            item for item in items[:index] if kinds[item] is Kind.WORK and phases[item] is phases[test]
        ]
        likeness = {item: len(words(test) & words(item)) for item in (*earlier, *later)}
        best = max(reversed(later), key=likeness.__getitem__, default=None)
        if best is None:
            continue
        is_next = later[0] is items[index + 1] and later[0].section is test.section
        if is_next and likeness[later[0]] == likeness[best]:
            best = later[0]
        # With no word from the list, it takes more than a word in common with something far below.
        is_likely = not earlier or (is_next and best is later[0]) or likeness[best] >= _SAME_STEM
        if is_said and _WHOLE.search(test.title) and not is_next:
            found[test] = later
        elif is_said:
            found[test] = [best] if likeness[best] or is_next else later
        elif is_likely and likeness[best] > max(map(likeness.__getitem__, earlier), default=0):
            found[test] = [best]
    return found


def _words(item: Item) -> frozenset[str]:
    title = item.title[:1000]
    parts = (word.lower().removesuffix("s") for word in re.findall(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}", title))
    stems = re.findall(r"(?:test_)?(\w+?)(?:_test|Tests?|\.test|\.spec)?\.[a-z]{1,4}\b", title, re.ASCII)
    return frozenset(parts) - _COMMON | {f"{n}:{stem.lower()}" for stem in stems for n in range(_SAME_STEM)}
