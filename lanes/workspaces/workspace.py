"""A worktree in which commands run, with its environment and ports: a lane or a clean checkout."""

import os
import signal
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from pathlib import Path

import trio
from trio.to_thread import run_sync

from kernel.intent import Check, Command
from lanes.git.files import delete_tree
from lanes.git.job_config import job_settings, with_settings
from lanes.git.repository import Repository
from lanes.git.worktree import Worktree, worktrees_under
from lanes.hosts.protocol import Assignment
from lanes.package_caches import unlinked_installs
from lanes.processes.confinement.rules import Access, Confinement
from lanes.processes.ports import Reservation
from lanes.processes.sandbox import minimal_environment, sandboxed
from lanes.processes.supervisor import Job
from lanes.text import listed, one_line
from lanes.verdict import HookRun, Verdict
from lanes.workspaces.caches import Caches
from lanes.workspaces.context import Context
from lanes.workspaces.installs import installs_folder
from lanes.workspaces.setup import SetupFiles, copy_files_into
from lanes.workspaces.shared_installs import shared_installs
from lanes.workspaces.toolchains import no_replays

_KILLED = tuple(status for number in (signal.SIGKILL, signal.SIGTERM) for status in (-number, 128 + number))
"""The statuses of a program that was killed, as for lack of memory, and of a shell or bubblewrap above it."""


class Role(Enum):
    EXECUTOR = auto()
    READER = auto()
    SETUP = auto()
    CHECK = auto()


@dataclass(frozen=True)
class JobSetting:
    env: Mapping[str, str]
    """The variables to add to the job's."""
    confinement: Confinement | None

    def given_to(self, assignment: Assignment) -> Assignment:
        return replace(assignment, env={**assignment.env, **self.env}, confinement=self.confinement)


class Workspace:
    def __init__(
        self, context: Context, worktree: Worktree, reservation: Reservation, branch: str | None = None
    ) -> None:
        self.context = context
        self.worktree = worktree
        self.reservation = reservation
        self.branch = branch
        self.setup_files = SetupFiles(worktree)
        self.caches = Caches(worktree, context.setup_spec.keep)

    def own_environment(self, cwd: str = ".") -> dict[str, str]:
        """This worktree's search paths, install folders, ports and `TMPDIR`, as variables. Blocking."""
        own = self.context.search_paths.at(self.worktree)
        own |= self.context.installs.at(self.worktree, {**self.context.env, **own}, cwd)
        return own | self.reservation.environment

    def agent_environment(self, attempt: int, prompt: Path) -> dict[str, str]:
        """The environment of an executor or a reviewer. Blocking."""
        env = {**self.context.env, **self.own_environment(), **self.context.repository.agent_identity}
        return env | {"LANEWAY_ATTEMPT": str(attempt), "LANEWAY_PROMPT_FILE": str(prompt)}

    @asynccontextmanager
    async def hosting(self, role: Role, *writable: Path) -> AsyncIterator[JobSetting]:
        """Give the worktree its private git folder during the block, for a job that may also write these."""
        held = ExitStack()

        def enter() -> JobSetting:
            held.enter_context(self.worktree.private.in_use(is_taken_back=role is Role.EXECUTOR))
            return self._setting(role, writable)

        try:
            yield await run_sync(enter)
        finally:
            with trio.CancelScope(shield=True):
                await run_sync(held.close)

    def _setting(self, role: Role, writable: Collection[Path]) -> JobSetting:
        context, worktree, private = self.context, self.worktree, self.worktree.private
        confinement = context.confinements.setup if role is Role.SETUP else context.confinements.others
        own = [self.reservation.tmp, private.folder, installs_folder(worktree), *writable]
        settings, env = [], {}
        # An executor may add the first submodule.
        if role is Role.EXECUTOR or worktree.submodules.exist:
            own.append(private.modules)
            settings.append(private.refusing_pushes_of(_submodules_of(worktree)))
        for folder in own:
            folder.mkdir(parents=True, exist_ok=True)
        if confinement:
            access = Access.READ if role is Role.READER else Access.WRITE
            confinement = confinement.allowing(Access.WRITE, own).allowing(access, [worktree.path])
            env = unlinked_installs(context.env, worktree.path)
            everywhere = job_settings(
                context.repository.settings,
                may_sign=role is Role.SETUP,
                may_log_in=not confinement.hides_git_logins,
            )
            settings.append(private.including(everywhere))
        return JobSetting(env | with_settings(context.env, settings), confinement)

    def restore(self, commit: str, keep: Collection[str] = (), *, is_untouched: bool = False) -> None:
        """Leave only the files of `commit`, what `setup` and `copy` made, the caches, and `keep`. Blocking.

        `is_untouched` passes on git's word that no tracked file needs to be written again.
        """
        worktree = self.worktree
        is_empty = not worktree.is_filled and all(path.name == ".git" for path in worktree.path.iterdir())
        self._point_at(commit, is_untouched=is_untouched)
        # git leaves the files of a submodule that has gone.
        if not is_empty or worktree.submodules.exist:
            strays = worktree.untracked(but=self.caches.find()).difference(self.setup_files.kept, keep)
            has_links = any(os.path.islink(f"{worktree.path}/{name}") for name in strays)  # noqa: PTH114
            worktree.delete(strays)
            if has_links:  # Through a link in a folder's place, git took the moved files for its own.
                self._point_at(commit)
        self.setup_files.put_back()

    def _point_at(self, commit: str, *, is_untouched: bool = False) -> None:
        self.caches.prepare_for(commit)
        self.worktree.point_at(commit, self.branch, is_untouched=is_untouched)

    async def run_setup(self, commit: str, log: Path) -> Verdict:
        """Run `copy` and `setup`. What they make then counts as made from the files of `commit`."""
        spec, worktree = self.context.setup_spec, self.worktree

        def untracked() -> set[str]:
            # A cache counts as one file, which builds may fill. `setup` runs again if one that it made goes.
            return worktree.untracked(but=self.caches.find()) | self.caches.roots

        def start_again() -> set[str]:
            if not self.setup_files.were_made_by(spec):
                self.caches.delete()  # They were built from other `copy` files, or after another `setup`.
            self.setup_files.delete(self.caches.find(), is_lane=self.branch is not None)
            if self.branch is None:  # A lane's git folder may hold its agent's stash.
                worktree.private.reset()
            found = untracked()
            copy_files_into(spec.copies, self.context.repository.root, worktree.path)
            return found

        before = await run_sync(start_again)
        verdict = await self.set_up(spec.setup, log) if spec.setup else Verdict(passed=True)

        def record_files() -> None:
            worktree.repair()
            if self.branch is None or not worktree.private.has_saved("setup"):
                worktree.private.save("setup")
            tree = self.context.repository.objects.tree_of(commit)
            self.setup_files.record(spec, tree, untracked() - before)

        if verdict.passed:
            await run_sync(record_files)
        return verdict

    async def set_up(self, command: Command, log: Path) -> Verdict:
        """Run `setup` or a check's `prepare`. They fetch dependencies, so they are never in the sandbox."""
        before = await run_sync(self._shared_installs, command)
        env = {**self.context.env, **await run_sync(self.own_environment, command.cwd)}
        async with self.hosting(Role.SETUP) as setting:
            verdict = await self._run(
                command, {**env, **setting.env}, setting.confinement, log, is_setup=True
            )
        if verdict.passed and (places := await run_sync(self._shared_installs, command) - before):
            detail = (
                f"The set-up `{one_line(str(command), 400)}` installed this checkout into {listed(places)},"
                " which all checkouts share.\nChecks could then pass on another lane's code. Have it call"
                " pip, uv, npm or cargo with no path outside the checkout. Then install the project again"
                " from yours."
            )
            return Verdict(False, detail, verdict.seconds, verdict.log, setup_failed=True)
        return verdict

    def _shared_installs(self, command: Command) -> set[str]:
        here, context = self.worktree.path.resolve(), self.context
        found = shared_installs(context.env, [here], context.repository.root, [" ".join(command.argv)])
        return {str(install.place) for install in found}

    async def check(self, check: Check, log: Path) -> Verdict:
        """Run a check whose `prepare`, if it has one, has run."""
        command, tmp = check.command, self.reservation.tmp
        own = await run_sync(self.own_environment, command.cwd)
        if isinstance(check, HookRun):
            async with self.hosting(Role.CHECK, check.folder) as setting:
                env, title = {**self.context.env, **own, **setting.env}, f"{check.name} hook"
                return await self._run(command, env, setting.confinement, log, title=title)
        async with self.hosting(Role.CHECK) as setting:
            env, confinement = {**self.context.env, **own, **setting.env}, setting.confinement
            if self.context.sandbox:
                env = minimal_environment(self.context.env, tmp) | own
                sandbox, writable = (
                    await run_sync(lambda: self.context.sandbox_mechanism),
                    check.writable_paths,
                )
                confinement = await run_sync(sandboxed, sandbox, self.worktree.path, tmp, writable)
            return await self._run(command, env, confinement, log)

    async def _run(
        self,
        command: Command,
        env: Mapping[str, str],
        confinement: Confinement | None,
        log: Path,
        *,
        is_setup: bool = False,
        title: str = "",
    ) -> Verdict:
        cwd, env = self.worktree.path / command.cwd, {**env, **no_replays(self.context.setup_spec.keep)}
        if confinement:
            users_code = await run_sync(lambda: self.context.users_code)
            hide = partial(users_code.hidden_in, confinement, command, is_setup=is_setup)
            confinement = await run_sync(hide)
        job = Job(command.argv, cwd, env, log, command.timeout, confinement=confinement)
        if self.caches.are_kept:
            await run_sync(self.caches.command_starts)
        ended = await self.context.supervisor.run(job)
        if self.caches.are_kept and ended.status == 0:
            await run_sync(self.caches.command_has_succeeded)
        is_too_long = command.max_output_bytes is not None and ended.output_bytes > command.max_output_bytes
        if ended.status == 0 and not is_too_long:
            return Verdict(True, seconds=ended.seconds, log=str(log))
        ending = f"printed more than {command.max_output_bytes} bytes" if ended.status == 0 else str(ended)
        kind = "set-up" if is_setup else "check"
        shown = one_line(self.context.secrets.mask(str(command)), 400)
        title = title or f"{kind} `{shown}`"
        hint = users_code.hint(command, ended.tail, is_setup=is_setup) if confinement else ""
        detail = f"The {title} {ending}.\n{ended.tail.rstrip()}\n{hint}"
        not_started = ended.status in (126, 127)  # The shell's statuses for it, and the supervisor's.
        was_cut_short = ended.status in (None, *_KILLED)
        return Verdict(
            False,
            detail.strip(),
            ended.seconds,
            str(log),
            is_setup,
            not_started,
            (),
            was_cut_short,
            refusal=ended.refusal,
        )


def _submodules_of(worktree: Worktree) -> Iterator[Repository]:
    for other in worktree.submodules.checked_out().values():
        yield other.repository
        yield from _submodules_of(other)


@asynccontextmanager
async def scratch_checkout(context: Context, path: Path, commit: str) -> AsyncIterator[Workspace]:
    """A detached worktree of `commit` at `path`, without `setup`, and removed afterwards."""
    async with context.port_ranges.reserve() as reservation:
        worktree = await run_sync(Worktree.create, context.repository, path, commit)
        try:
            await run_sync(worktree.point_at, commit)
            yield Workspace(context, worktree, reservation)
        finally:
            with trio.CancelScope(shield=True):
                await run_sync(worktree.remove)


def clear_scratch(repository: Repository, folder: Path) -> None:
    """Remove `folder` with every checkout in it, half-made ones too. Blocking."""
    for worktree in worktrees_under(repository, folder):
        worktree.remove()
    delete_tree(folder)
