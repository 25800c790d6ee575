"""One runner for a batch. The kernel drops the lock when its holder dies, however that happens."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager

from coordinator.batch.layout import Layout
from coordinator.refusal import Reason, Refusal

_TRIES = 20  # Whoever only looks at the lock holds it for an instant.


def batch_active(slug: str) -> Refusal:
    return Refusal(
        Reason.BATCH_ACTIVE,
        f"The batch {slug} is running already.",
        f"Watch it with `laneway status {slug} --watch`, or end it with `laneway stop {slug}`.",
    )


@contextmanager
def runner_lock(layout: Layout) -> Iterator[None]:
    """Raises `Refusal` if another runner has it."""
    layout.state.mkdir(parents=True, exist_ok=True)
    with layout.lock.open("ab") as file:
        for _ in range(_TRIES):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.02)
        else:
            raise batch_active(layout.slug)
        yield


def has_runner(layout: Layout) -> bool:
    try:
        _share(layout, fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def wait_for_runner(layout: Layout) -> None:
    """Blocks until no runner is left."""
    _share(layout, 0)


def _share(layout: Layout, flags: int) -> None:
    if layout.lock.exists():
        with layout.lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | flags)
