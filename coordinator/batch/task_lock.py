"""The locks on one task: its store while a runner works on it, and its lane."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from coordinator.batch.layout import Layout
from kernel.locks import file_lock


def lock_task(layout: Layout, task_id: str) -> ExitStack:
    """Wait until no runner works on the task, and lock it. Closing the result releases it."""
    folder = layout.task_folder(task_id)
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as lock:
        lock.enter_context(file_lock(folder / "running.lock"))
        return lock.pop_all()


@contextmanager
def lane_lock(layout: Layout, task_id: str, *, wait: bool = True) -> Iterator[None]:
    """Keep `lane-steward` and the runner from releasing and reusing one task's lane at the same time.

    Without `wait`, raises `BlockingIOError` if another process has the lock.
    """
    folder = layout.task_folder(task_id)
    folder.mkdir(parents=True, exist_ok=True)
    with file_lock(folder / "lane.lock", wait=wait):
        yield
