"""A node's state in one run: a mirror of the repository, and the same pool on it as for local checks."""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio
from trio.to_thread import run_sync

from integration_guard.cluster import kept_folder
from integration_guard.cluster.bundle import Bundle
from integration_guard.pool import Pool, open_kept_pool, open_pool
from integration_guard.slots import Slots
from kernel.intent import Check
from lanes.git.errors import GitError
from lanes.git.files import delete_tree
from lanes.git.packs import Mirror
from lanes.processes.confinement.rules import CannotConfine
from lanes.processes.sandbox import why_no_sandbox
from lanes.verdict import Verdict
from lanes.workspaces.context import open_context

_MAX_CHECKS = 256  # Ray decides how many run at once. Two pools have ports for no more than these.


class NodeUnusable(Exception):
    """This machine cannot run the checks as it is asked to."""


@dataclass(frozen=True)
class NodeResult:
    verdict: Verdict
    log: bytes


class NodeState:
    def __init__(self, mirror: Mirror, pool: Pool, cold: Pool, logs: Path) -> None:
        self.mirror = mirror
        self._pool = pool
        self._cold = cold
        self._logs = logs
        self._running: dict[int, trio.CancelScope] = {}
        self._cancelled: set[int] = set()
        self._ended = trio.Event()

    async def check(self, number: int, commit: str, check: Check, is_cold: bool = False) -> NodeResult | None:
        """None if it was cancelled. Raises `GitError` or `OSError` where the machine is at fault."""
        if number in self._cancelled:
            return None
        log = self._logs / f"{number}.log"
        self._running[number] = trio.CancelScope()
        try:
            with self._running[number]:
                verdict = await (self._cold if is_cold else self._pool).check(commit, check, log)
                return NodeResult(verdict, await run_sync(log.read_bytes) if verdict.log else b"")
            return None
        finally:
            del self._running[number]
            self._ended.set()
            log.unlink(missing_ok=True)

    def cancel(self, number: int) -> None:
        """Cancel a check, even one that has not arrived yet."""
        self._cancelled.add(number)
        if number in self._running:
            self._running[number].cancel()

    async def drain(self) -> None:
        """End every check."""
        while self._running:
            for number in self._running:
                self.cancel(number)
            self._ended = trio.Event()
            await self._ended.wait()


@asynccontextmanager
async def open_node_state(bundle: Bundle, env: Mapping[str, str]) -> AsyncIterator[NodeState]:
    """Raises `NodeUnusable`. Only what `bundle.kept_as` asks for stays, and nothing after a kill."""
    async with AsyncExitStack() as opened:
        try:
            await run_sync(_require_usable, bundle, env)
            key = secrets.token_hex(5)
            folder = await opened.enter_async_context(_folder_with_cleanup(key, bundle.kept_as, env))
            mirror = await run_sync(_new_mirror, folder / "mirror", bundle.object_format, env)
            await run_sync(bundle.unpack, mirror.location.root)
            opening = open_context(
                mirror.location,
                env,
                key,
                bundle.setup_spec,
                sandbox=bundle.sandbox,
                confinement_spec=bundle.confinement_spec,
                lanes=folder,
            )
            context = await opened.enter_async_context(opening)
            slots, open_warm = Slots(_MAX_CHECKS), open_kept_pool if bundle.setup_spec.keep else open_pool
            cold = await opened.enter_async_context(open_pool(context, folder / "cold", slots, is_cold=True))
            pool = await opened.enter_async_context(open_warm(context, folder / "checkouts", slots))
        except CannotConfine as error:
            why = f"they cannot be confined: {error}. {error.remedy}, or pass --no-confine"
            raise NodeUnusable(why) from error
        except (GitError, OSError) as error:
            raise NodeUnusable(str(error)) from error
        node = NodeState(mirror, pool, cold, folder / "logs")
        opened.push_async_callback(node.drain)
        yield node


def _new_mirror(root: Path, object_format: str, env: Mapping[str, str]) -> Mirror:
    """Of an earlier run's, only git's record of the checkouts stays. Each run sends all that it needs."""
    registry, aside = root / ".git/worktrees", root.with_name("worktrees")
    if registry.exists():
        registry.rename(aside)
    delete_tree(root)
    mirror = Mirror(root, object_format, env)
    if aside.exists():
        aside.rename(registry)
    return mirror


def _require_usable(bundle: Bundle, env: Mapping[str, str]) -> None:
    # Where SIGCHLD is ignored, as one of Ray's options has it, every check would seem to pass.
    if subprocess.run(["sh", "-c", "exit 1"], env=env).returncode != 1:
        raise NodeUnusable("exit statuses cannot be read there, since Ray's workers ignore SIGCHLD")
    if bundle.sandbox and (why := why_no_sandbox(env)):
        raise NodeUnusable(f"the sandbox cannot be enforced: {why}")


@asynccontextmanager
async def _folder_with_cleanup(key: str, kept_as: str | None, env: Mapping[str, str]) -> AsyncIterator[Path]:
    # Under Landlock, checks could add nothing to a folder above this one. So it is not in ~/.cache or /tmp.
    if kept_as and "HOME" in env:
        home = Path(env.get("XDG_STATE_HOME") or Path(env["HOME"], ".local/state"), "laneway/node")
        folder = await run_sync(kept_folder.take, home, kept_as)
    else:
        place = "/var/tmp" if tempfile.gettempdir() == "/tmp" and os.access("/var/tmp", os.W_OK) else None
        kept_as, folder = None, await run_sync(Path(tempfile.mkdtemp(None, "laneway-worker-", place)).resolve)
    cleanup = await trio.lowlevel.open_process(
        [sys.executable, "-I", "-m", "integration_guard.cluster.cleanup", key, str(folder)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
    assert cleanup.stdin and cleanup.stdout
    async with cleanup.stdout:
        try:
            await cleanup.wait()
            yield folder
            if kept_as:
                await cleanup.stdin.send_all(b"keep")
        finally:
            with trio.CancelScope(shield=True):
                await cleanup.stdin.aclose()
                await cleanup.stdout.receive_some()  # It ends when the cleanup has finished.
