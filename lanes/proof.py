"""Proving a change: with its tests kept and the rest taken away, one of its checks must fail, twice.

That runs on a commit of its own in a clean checkout, so the lane's files are never touched.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from trio.to_thread import run_sync

from kernel import events
from kernel.digest import digest
from kernel.evidence import Proven
from kernel.failure import Cause, Failure
from kernel.intent import Descriptor
from kernel.record import TaskRecord
from lanes.git.objects import edit
from lanes.git.repository import Repository
from lanes.lane import Lane
from lanes.objections import unproven_paths
from lanes.text import listed, one_line
from lanes.verdict import Checker, Verdict


async def prove(
    lane: Lane, checker: Checker, logs: Path, on_check: Callable[[Path], None], *, is_warm: bool = False
) -> Failure | None:
    """Add the proof to the task's QA evidence, if it needs one. With `is_warm`, `checker` keeps caches."""
    record, repository = lane.store.record, lane.workspace.context.repository
    if not (paths := unproven_paths(record, lane.policy)):
        return None
    assert record.qa
    commit = await run_sync(_without, repository, record, paths)
    if commit != record.files.base:
        await run_sync(lane.place.pin, repository, commit, "without-change")
    reasons: list[str] = []
    written: list[Path] = []

    async def run(commit: str, check: Descriptor) -> Verdict:
        written.append(logs / f"proof{'-warm' * is_warm}-{len(written) + 1}.log")
        on_check(written[-1])
        return await checker.check(commit, check, written[-1])

    for check in record.intent.descriptors:
        reason = None
        # What a stale cache breaks, it breaks with the change too. And only a pass fills the caches.
        if is_warm and not (await run(record.files.commit, check)).passed:
            reason = "fails with the change too."
        reason = reason or _why_no_proof(await run(commit, check), "passed.")
        reason = reason or _why_no_proof(await run(commit, check), "failed once and then passed, by chance.")
        if not reason:
            proven = Proven(digest(check), digest(paths))
            await lane.store.apply(
                events.Checked(replace(record.qa, proven=proven), record.old_tests_failure)
            )
            return None
        reasons.append(f"`{one_line(str(check), 400)}` {reason}")
    tests = [path for path in record.files.paths if path not in paths]
    kept = f"Its changes to {listed(tests)} were kept." if tests else "It changes no test."
    lines = f"No check fails without its change to {listed(paths, 5)}", f"{kept} On {commit[:12]}:", *reasons
    return Failure(Cause.UNPROVEN, "\n".join(lines), str(written[-1]))


def _without(repository: Repository, record: TaskRecord, paths: tuple[str, ...]) -> str:
    """The lane's files as a commit, with `paths` as they are on its base."""
    files, taken = record.files, set(paths)
    if not (tests := {change.path: change.new for change in files.changes if change.path not in taken}):
        return files.base
    tree = edit(repository.objects, repository.objects.tree_of(files.base), tests, force=True)
    message = f"lane({record.intent.task_id}): the tests alone, after attempt {record.attempts}\n"
    return repository.commit_unchecked(tree, files.base, message)


def _why_no_proof(verdict: Verdict, if_passed: str) -> str | None:
    if verdict.passed:
        return if_passed
    if verdict.setup_failed:
        return f"never ran, which proves nothing. {verdict.detail}"
    if verdict.was_cut_short:
        return f"did not finish, which proves nothing. {verdict.detail}"
    return None
