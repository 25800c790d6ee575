"""The reasons, beside failed checks, for which a task's change is not accepted."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from kernel.evidence import CLAIMED_INTENT, FileChange, approves_critical, unapproved
from kernel.failure import Cause, Failure
from kernel.finding import Claim
from kernel.intent import Risk
from kernel.policy import Policy
from kernel.record import TaskRecord
from lanes.git.objects import EXECUTABLE, SYMLINK, Objects, is_regular
from lanes.git.union import only_adds
from lanes.git.worktree import Worktree
from lanes.text import listed

MAX_FILE_BYTES = 100 * 2**20
"""GitHub refuses a push that has a larger file."""


def out_of_scope(record: TaskRecord, policy: Policy) -> Failure | None:
    if escapes := policy.escapes(record.intent, record.files.paths, record.files.rewritten):
        summary = f"Changed outside the task's scope: {listed(escapes, 50)}"
        return Failure(Cause.SCOPE_ESCAPE, "\n".join((summary, *_what_would_allow(record, policy, escapes))))
    # A person may find that the earlier parts have left nothing to do.
    may_be_empty = record.intent.allow_empty or (record.as_is and record.intent.part_of)
    if not record.files.changes and not may_be_empty:
        lines = "No file was changed.", describe_left_out(record), record.remark
        return Failure(Cause.NO_CHANGES, "\n".join(filter(None, lines)))
    return None


def describe_left_out(record: TaskRecord) -> str:
    """Return a sentence on the files that its agent wrote and that are not delivered, if there are any."""
    if not record.left_out:
        return ""
    return (
        f"What its agent wrote to these files is not delivered: {listed(record.left_out, 10)}."
        " Each is ignored, comes from `setup` or `copy`, or was left in a stash or on another branch."
        " `git add --force`, or a scope that names the file, delivers one that is in the lane."
    )


def unfit_to_push(record: TaskRecord, worktree: Worktree) -> Failure | None:
    """Return why a change must not be pushed: it holds a secret, or too large a file. Blocking."""
    files = record.files
    if files.masked:
        detail = (
            f"A secret from the environment, `.env` or a `copy` file is in {listed(files.masked)}\n"
            "Take it out, even if it is only a piece, and have the code read it when it runs."
            " Tests can use a made-up value. If the file now has `$NAME` in its place, that must go too."
        )
        return Failure(Cause.SCOPE_ESCAPE, detail)

    def is_too_large(change: FileChange) -> bool:
        # A filter may store less than the file has, as Git LFS does.
        file, objects = worktree.path / change.path, worktree.repository.objects
        is_large = is_regular(change.new) and file.is_file() and file.stat().st_size > MAX_FILE_BYTES
        return bool(is_large and change.new and len(objects.read_blob(change.new.id)) > MAX_FILE_BYTES)

    if large := [change.path for change in files.changes if is_too_large(change)]:
        detail = (
            f"Too large to push, with more than {MAX_FILE_BYTES // 2**20} MiB: {listed(large)}\n"
            "Leave it out, make it smaller, or keep it in Git LFS."
        )
        return Failure(Cause.SCOPE_ESCAPE, detail)
    return None


def _what_would_allow(record: TaskRecord, policy: Policy, escapes: list[str]) -> Iterator[str]:
    if forbidden := list(filter(policy.is_forbidden, escapes)):
        yield f"No setting lets a task change {listed(forbidden, 5)}"
    if (ticks := record.intent.ticks) and ticks.path in escapes:
        yield f"Undo the change to {ticks.path}: Laneway ticks the task's items when it lands."
    if rewritten := [path for path in escapes if path in record.files.rewritten]:
        yield f"Any task may add lines to {listed(rewritten, 5)}, but this one changes or removes some."
    if not (others := [path for path in escapes if not policy.is_forbidden(path)]):
        return
    growable = policy.grown(replace(record.intent, grow=True), record.files.paths, record.files.rewritten)
    if not record.intent.grow:
        yield "The task has `grow = false`, which holds it to its scope."
    if beyond := sorted(set(others) - set(growable)):
        yield f"`grow_into` in laneway.toml, or a wider scope, would allow {listed(beyond, 5)}"
    if (count := len({*others, *growable})) > policy.max_growth:
        yield f"`max_growth` is {policy.max_growth}, and the files outside its scope number {count}."


def unapproved_risk(record: TaskRecord, policy: Policy, changed: tuple[str, ...] = ()) -> Failure | None:
    intent = record.intent
    if policy.risk(intent, changed) is not Risk.CRITICAL or approves_critical(record.approvals, intent.hash):
        return None
    if changed:
        paths = listed([path for path in changed if policy.risk(intent, [path]) is Risk.CRITICAL])
        detail = f"A critical risk floor covers its change to {paths}\n{_how_to_see(record)}"
    elif intent.risk is Risk.CRITICAL:
        detail = "It is a critical task, and does not start without approval."
    else:
        detail = "A critical risk floor lies in its scope, so it does not start without approval."
    if any(approval.critical for approval in record.approvals):
        detail += "\nThe task has been edited since it was approved."
    return Failure(Cause.CRITICAL_RISK, detail)


def too_many_parts(record: TaskRecord, policy: Policy, rest: str) -> Failure | None:
    """Return why a part beyond `max_parts` does not start. Once a person has retried it, it does."""
    intent, is_retried = record.intent, record.failure or record.snapshot
    if intent.part <= policy.max_parts or is_retried:
        return None
    summary = (
        f"The goal of {intent.planned_id} is not done, and `max_parts` is {policy.max_parts}."
        " A retry runs one more part. What remains:"
    )
    return Failure(Cause.UNFINISHED, f"{summary}\n{rest}")


def need_of_review(record: TaskRecord, policy: Policy) -> Failure | None:
    """What the task is parked for, if it needs a review and there is no reviewer."""
    risk = policy.risk(record.intent, record.files.paths)
    if risk is not Risk.ROUTINE:
        next_step = "After the retry, run with --reviewer-host or --reviewer-command."
        detail = f"Its change makes it {risk}, and no reviewer is set.\n{next_step}"
        return Failure(Cause.REVIEW_INCOMPLETE, detail)
    if changes := unapproved(record.protected, record.approvals, record.intent.hash):
        paths = listed([change.path for change in changes])
        lines = [f"It changes, deletes or switches off protected lines in {paths}", _how_to_see(record)]
        if record.failing_old_tests:
            lines[0] = f"It changes {paths}, and fails a check with those files as they were."
            lines.append(record.old_tests_failure)
        return Failure(Cause.PROTECTED_CHANGE, "\n".join(lines))
    return None


def review_angles(record: TaskRecord, policy: Policy, angles: tuple[str, ...]) -> tuple[str, ...]:
    """Those of `angles` from which the change must be reviewed. Growth alone needs only the first."""
    if need_of_review(record, policy) or any(
        finding.claim.angle != CLAIMED_INTENT for finding in record.blockers
    ):
        return angles
    return (CLAIMED_INTENT,) if record.blockers or grown(record, policy) else ()


def grown(record: TaskRecord, policy: Policy) -> tuple[str, ...]:
    """Return the paths beyond its scope into which the task's files have grown."""
    files = record.snapshot
    return policy.grown(record.intent, files.paths, files.rewritten) if files else ()


def open_findings(record: TaskRecord) -> Failure | None:
    if not (blockers := record.blockers):
        return None
    findings = "\n".join(described(finding.id, finding.claim) for finding in blockers)
    if items := record.disputed_items:
        return Failure(Cause.REPLAN_REQUIRED, f"A second review objects to {listed(items)}.\n{findings}")
    detail = f"The review objects: {listed([f.id for f in blockers])}.\n{findings}"
    return Failure(Cause.REVIEW_BLOCKED, detail)


def unproven_paths(record: TaskRecord, policy: Policy) -> tuple[str, ...]:
    """Those without which a check has yet to be seen to fail. Its checks must have passed."""
    return record.qa.unproven(policy.tests_for(record.intent), record.files.changes) if record.qa else ()


def rules_have_changed(record: TaskRecord, policy: Policy, angles: tuple[str, ...]) -> bool:
    """Whether settings that were authorized since it settled ask something else of its change."""
    if record.reviewed and not record.reviewed_from(review_angles(record, policy, angles)):
        return True
    if unproven_paths(record, policy) or (
        record.qa and policy.runs_old_tests(record.intent) and not record.qa.old_tests
    ):
        return True
    protected = {change.path for change in record.protected}
    guarded = filter(policy.is_protected, record.files.paths)
    return bool(out_of_scope(record, policy)) or not protected.issuperset(guarded)


def _how_to_see(record: TaskRecord) -> str:
    return f"See the change with `git show {record.files.commit[:12]}`."


def described(label: str, claim: Claim) -> str:
    against = f", against {claim.acceptance_id}" if claim.acceptance_id else ""
    confidence = f", {claim.confidence} confidence" if claim.confidence else ""
    # Indented, no line of a reviewer's can pass for another finding, or for Laneway's own words.
    lines = [f"{label} ({claim.severity}{confidence}{against}) {claim}"]
    if claim.is_blocking:
        chain = " > ".join(claim.caller_chain)
        lines += [f"trigger: {claim.trigger}", f"through: {chain}", f"violates: {claim.violated}"]
    return "\n  ".join(line.replace("\n", "\n    ") for line in lines)


# Ways to keep tests from being collected. They reach other files, so they count in a new file too.
_HIDES = re.compile(rb"\b(?:collect_ignore|pytest_ignore_collect|pytest_collection_modifyitems)")
# Lines that switch existing tests off although they only add to the file.
_SWITCHES_OFF = re.compile(
    rb"\.(?:skip\w*|importorskip|xfail|only|expectedFailure|Skip\w*)\b|@(?:skip\w*|Disabled|Ignore)\b"
    rb"|#\[ignore|\b__test__\s*=|\bSkipTest\b|//go:build\b|" + _HIDES.pattern
)
# In Python, a second definition of a name takes the place of the first.
_TEST_NAME = re.compile(rb"^[ \t]*(?:async[ \t]+)?(?:def[ \t]+(test\w*)|class[ \t]+(\w+))", re.MULTILINE)


def weakens(objects: Objects, change: FileChange) -> bool:
    """Whether `change` alters or deletes lines that were there, or adds one that switches tests off."""
    if change.old is None:
        is_conftest = is_regular(change.new) and change.path.endswith("conftest.py")
        return bool(change.new and is_conftest and _HIDES.search(objects.read_blob(change.new.id)))
    if (
        change.new is None
        or not only_adds(objects, change)
        or change.old.mode == EXECUTABLE != change.new.mode
    ):
        return True
    old, new = objects.read_blob(change.old.id), objects.read_blob(change.new.id)
    return len(_SWITCHES_OFF.findall(new)) > len(_SWITCHES_OFF.findall(old)) or _repeats(new) > _repeats(old)


def _repeats(source: bytes) -> int:
    """How many definitions of tests, or of their classes, shadow an earlier one."""
    names, owner = [], b""
    for match in _TEST_NAME.finditer(source):
        is_nested = match[0][:1].isspace()
        if not is_nested:
            owner = match[2] or b""
        if not is_nested or match[1]:
            names.append((owner if is_nested else b"", match[1] or match[2]))
    return len(names) - len(set(names))


def links_out(objects: Objects, changes: Iterable[FileChange]) -> list[str]:
    """New symbolic links out of the repository, by which a check could lean on this machine."""
    found = []
    for change in changes:
        if change.new and change.new.mode == SYMLINK:
            target = os.fsdecode(objects.read_blob(change.new.id))
            reached = posixpath.normpath(posixpath.join(posixpath.dirname(change.path), target))
            if reached.partition("/")[0] in ("", "..", ".git"):
                found.append(change.path)
    return found
