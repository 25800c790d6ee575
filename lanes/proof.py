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
from kernel.record import TaskRecord
from lanes.git.objects import edit
from lanes.git.repository import Repository
from lanes.lane import Lane
from lanes.objections import unproven_paths
from lanes.text import listed, one_line
from lanes.verdict import Checker, Verdict

_RUNS = 2


async def prove(lane: Lane, checker: Checker, logs: Path, on_check: Callable[[Path], None]) -> Failure | None:
    """Add the proof to the task's QA evidence, if it needs one."""
    record, repository = lane.store.record, lane.workspace.context.repository
    if not (paths := unproven_paths(record, lane.policy)):
        return None
    assert record.qa
    commit = await run_sync(_without, repository, record, paths)
    if commit != record.files.base:
        await run_sync(lane.place.pin, repository, commit, "without-change")
    reasons, log = [], logs
    for number, check in enumerate(record.intent.descriptors, 1):
        for run in range(1, _RUNS + 1):
            on_check(log := logs / f"proof-{number}-{run}.log")
            if reason := _why_no_proof(await checker.check(commit, check, log), run):
                reasons.append(f"`{one_line(str(check), 400)}` {reason}")
                break
        else:
            proven = Proven(digest(check), digest(paths))
            await lane.store.apply(events.Checked(replace(record.qa, proven=proven)))
            return None
    tests = [path for path in record.files.paths if path not in paths]
    kept = f"Its changes to {listed(tests)} were kept." if tests else "It changes no test."
    lines = f"No check fails without its change to {listed(paths, 5)}", f"{kept} On {commit[:12]}:", *reasons
    return Failure(Cause.UNPROVEN, "\n".join(lines), str(log))


def _without(repository: Repository, record: TaskRecord, paths: tuple[str, ...]) -> str:
    """The lane's files as a commit, with `paths` as they are on its base."""
    files, taken = record.files, set(paths)
    if not (tests := {change.path: change.new for change in files.changes if change.path not in taken}):
        return files.base
    tree = edit(repository.objects, repository.objects.tree_of(files.base), tests, force=True)
    message = f"lane({record.intent.task_id}): the tests alone, after attempt {record.attempts}\n"
    return repository.commit_unchecked(tree, files.base, message)


def _why_no_proof(verdict: Verdict, run: int) -> str | None:
    if verdict.passed:
        return "passed." if run == 1 else "failed once and then passed, so it fails by chance."
    if verdict.setup_failed:
        return f"never ran, which proves nothing. {verdict.detail}"
    if verdict.was_cut_short:
        return f"did not finish, which proves nothing. {verdict.detail}"
    return None
