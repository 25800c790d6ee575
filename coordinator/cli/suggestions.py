"""What the shell offers for a slug or a task. Where there is nothing to read, it offers nothing."""

import re
from contextlib import suppress

from coordinator.batch.lookup import find_repository, open_batch, slugs_in
from coordinator.readers.fields import NAME_PATTERN
from coordinator.readers.initiative import plan_files
from coordinator.refusal import Refusal


def slugs(start: str) -> list[str]:
    with suppress(Refusal):
        location = find_repository(None)
        planned = {path.stem for path in plan_files(location.root)}
        return _offered(sorted(planned.union(slugs_in(location))), start)
    return []


def task_ids(slug: str, start: str) -> list[str]:
    with suppress(Refusal), open_batch(slug, None) as journal:
        return _offered(list(journal.state.children), start)
    return []


def _offered(names: list[str], start: str) -> list[str]:
    # A file can be called anything, and bash would put its name on the command line unquoted.
    return [name for name in names if name.startswith(start) and re.fullmatch(NAME_PATTERN, name)]
