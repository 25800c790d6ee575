"""Running checks outside a batch's run, in scratch checkouts, as the guard would."""

import itertools
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from trio.to_thread import run_sync

from coordinator.batch.layout import scratch_folder
from coordinator.preparation.preflight import check_checkers
from coordinator.preparation.prepared_run import PreparedRun
from coordinator.running.checkers import open_checkers, open_run_context
from kernel.digest import digest
from kernel.intent import Check, Command
from kernel.locks import file_lock
from lanes.git.files import delete_tree
from lanes.verdict import Checker, Verdict


@dataclass(frozen=True)
class ScratchChecks:
    checker: Checker
    logs: Path
    """They stay until this plan's checks next run here."""

    async def set_up(self, commit: str) -> Verdict:
        """Try `copy` and `setup` alone, so that their failure is met once and not with every check."""
        return await self.checker.check(commit, Check(Command.shell(":")), self.logs / "setup.log")

    async def check(self, commit: str, check: Check) -> Verdict:
        return await self.checker.check(commit, check, self.logs / f"{digest(check)[-8:]}.log")


@asynccontextmanager
async def open_scratch_checks(prepared: PreparedRun) -> AsyncIterator[ScratchChecks]:
    """It can run beside a batch, or beside itself. Raises `Refusal`, `GitError` or `OSError`."""
    layout = prepared.layout
    await run_sync(check_checkers, prepared)
    with free_folder(layout.lanes_folder(prepared.lanes_dir, "trials")) as folder:
        key, logs = f"{layout.key}t{folder.name}", folder / "logs"
        async with (
            open_run_context(prepared, key) as context,
            open_checkers(prepared, context, scratch_folder(folder), folder, may_be_warm=False) as checkers,
        ):
            await run_sync(delete_tree, logs)
            yield ScratchChecks(checkers.clean, logs)


@contextmanager
def free_folder(parent: Path) -> Iterator[Path]:
    """The first numbered folder that no command holds. Using it again clears what a killed one left."""
    for number in itertools.count(1):
        folder = parent / str(number)
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as lock:
            try:
                lock.enter_context(file_lock(folder / "lock", wait=False))
            except BlockingIOError:
                continue
            yield folder
            return
