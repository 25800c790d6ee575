"""Proving a change: with its tests kept and the rest taken away, one of its checks must fail, twice.

That runs on a commit of its own in a clean checkout, so the lane's files are never touched.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import trio
from trio.to_thread import run_sync

from kernel.digest import digest
from kernel.evidence import Proven
from kernel.failure import Cause, Failure
from kernel.intent import Check
from lanes.git.objects import edit
from lanes.lane import Lane
from lanes.text import listed, one_line
from lanes.verdict import Checker, Verdict


@dataclass
class ProofRun:
    lane: Lane
    checked: str
    """The commit on which the task's checks run."""
    paths: tuple[str, ...]
    """The changed paths that are taken away."""
    logs: Path
    on_check: Callable[[Path], None]
    earlier_failures: set[tuple[str, Check]]
    """The trees on which checks have failed for proofs. A repair that keeps the tests needs one run less."""
    _written: list[Path] = field(default_factory=list)

    async def run(self, checker: Checker, *, both_at_once: bool = False) -> Proven | Failure:
        """Look for a check that fails twice. With `both_at_once`, the two runs go side by side."""
        record, commit = self.lane.store.record, await run_sync(self._commit_without)
        reasons: list[str] = []
        for check in record.intent.descriptors:
            if not (reason := await self._why_no_proof(checker, commit, check, both_at_once)):
                return Proven(digest(check), digest(self.paths))
            reasons.append(f"`{one_line(str(check), 400)}` {reason}")
        tests = [path for path in record.files.paths if path not in self.paths]
        kept = f"Its changes to {listed(tests)} were kept." if tests else "It changes no test."
        summary = f"No check fails without its change to {listed(self.paths, 5)}"
        lines = summary, f"{kept} On {commit[:12]}:", *reasons
        return Failure(Cause.UNPROVEN, "\n".join(lines), str(self._written[-1]))

    async def _why_no_proof(
        self, checker: Checker, commit: str, check: Check, both_at_once: bool
    ) -> str | None:
        key = await run_sync(self.lane.workspace.context.repository.objects.tree_of, commit), check
        verdicts = [Verdict(passed=False)] if key in self.earlier_failures else []

        async def run() -> None:
            self._written.append(log := self.logs / f"proof-{len(self._written) + 1}.log")
            self.on_check(log)
            verdicts.append(verdict := await checker.check(commit, check, log))
            if _flaw(verdict, "passed."):
                nursery.cancel_scope.cancel()
                self.earlier_failures.discard(key)
            else:
                self.earlier_failures.add(key)

        async with trio.open_nursery() as nursery:
            if not verdicts and both_at_once:
                nursery.start_soon(run)
            elif not verdicts:
                await run()
            if not nursery.cancel_scope.cancel_called:
                await run()
        return _flaw(verdicts[0], "passed.") or _flaw(verdicts[1], "failed once and then passed, by chance.")

    def _commit_without(self) -> str:
        """Return the checked files as a commit, with `paths` as they are on the lane's base. Blocking."""
        record, repository = self.lane.store.record, self.lane.workspace.context.repository
        objects, files, taken = repository.objects, record.files, set(self.paths)
        # First the additions go, since a file of the base may stand where the change has a folder.
        tree = edit(objects, objects.tree_of(self.checked), {c.path: None for c in files.changes if c.new})
        old = {c.path: c.old for c in files.changes if c.path in taken and c.old}
        tests = {c.path: c.new for c in files.changes if c.path not in taken and c.new}
        tree = edit(objects, edit(objects, tree, old, force=True), tests, force=True)
        if tree == objects.tree_of(files.base):
            return files.base
        message = f"lane({record.intent.task_id}): the tests alone, after attempt {record.attempts}\n"
        commit = repository.commit_unchecked(tree, files.base, message)
        self.lane.place.pin(repository, commit, "without-change")
        return commit


def _flaw(verdict: Verdict, if_passed: str) -> str | None:
    """Return why this run proves nothing, if it does not."""
    if verdict.passed:
        return if_passed
    if verdict.setup_failed:
        return f"never ran, which proves nothing. {verdict.detail}"
    if verdict.was_cut_short:
        return f"did not finish, which proves nothing. {verdict.detail}"
    return None
