"""Naming a batch's task by the start of its id."""

from contextlib import suppress

from coordinator.batch.lookup import open_batch
from coordinator.refusal import Reason, Refusal
from lanes.text import listed


def whole_id(slug: str, name: str) -> str:
    """Return the one id in the batch that is `name`, or else starts with it. Raises `Refusal` for several.

    A name that fits none is returned as it is, so that the command can say what is wrong.
    """
    ids: list[str] = []
    with suppress(Refusal), open_batch(slug, None) as journal:
        ids = list(journal.state.children)
    found = [each for each in ids if name and each.startswith(name)]
    if name in ids or not found:
        return name
    if found[1:]:
        detail = f"Several tasks of {slug} start with {name!r}: {listed(found, 10)}."
        raise Refusal(Reason.INVALID_REQUEST, detail, "Give more of the task's id.")
    return found[0]
