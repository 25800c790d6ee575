"""Entries of `inputs` that match nothing. A typing error there keeps a check from running again. Pure."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import PurePosixPath

from kernel.intent import Intent
from kernel.scope import Entry, Scope
from lanes.text import listed


def unmatched_inputs(intents: Sequence[Intent], tracked: Iterable[str]) -> Iterator[str]:
    """A warning, if some match no tracked file, and nothing that a task may add."""
    files = sorted(tracked)
    known, scopes = set(files), Scope({entry for intent in intents for entry in intent.scope})

    def is_there(entry: Entry) -> bool:
        start = re.split(r"[^A-Za-z0-9_./-]", entry.path)[0].rstrip("/")
        rest = (files[place] for place in range(bisect_left(files, start), len(files)))
        near = takewhile(lambda path: path.startswith(start), rest)
        is_in_submodule = not known.isdisjoint(map(str, PurePosixPath(entry.text).parents))
        return is_in_submodule or any(map(entry.covers, near))

    unmatched = dict.fromkeys(
        f"{entry.text} ({intent.task_id})"
        for intent in intents
        for check in intent.descriptors
        for entry in Scope(check.inputs or ()).entries
        if not (is_there(entry) or any(each.overlap(Scope([entry.text])) for each in (intent.paths, scopes)))
    )
    if unmatched:
        yield (
            f"These `inputs` match no file and no task's scope: {listed(unmatched, 5)}. They are read from"
            " the repository's root. A check does not run again when a file that they miss changes."
        )
