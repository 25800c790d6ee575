"""The lock that a runner holds while it works on a task, so that a person can wait for it to let go."""

from contextlib import ExitStack

from coordinator.batch.layout import Layout
from kernel.locks import file_lock


def lock_task(layout: Layout, task_id: str) -> ExitStack:
    """Blocks until nobody else has the lock. Closing the result releases it."""
    folder = layout.task_folder(task_id)
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as lock:
        lock.enter_context(file_lock(folder / "running.lock"))
        return lock.pop_all()
