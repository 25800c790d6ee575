"""A task's record, driven by events alone."""

from dataclasses import replace

from kernel import events
from kernel.digest import digest
from kernel.events import Decided, Decision
from kernel.evidence import CheckEvidence, FileChange, ReviewEvidence, Snapshot, TreeEntry
from kernel.finding import Claim, Severity
from kernel.intent import Acceptance, Check, Command, Intent
from kernel.record import apply

INTENT = Intent(
    "task",
    "Do it.",
    ("src/",),
    tuple(Acceptance(name, Check(Command.shell(f"check {name}"))) for name in ("A1", "A2")),
)
EDITED = replace(INTENT, goal="Do it better.")


def files(version, path="src/a.py"):
    change = FileChange(path, TreeEntry(0o100644, "old"), TreeEntry(0o100644, version))
    return Snapshot("base", f"commit-{version}", f"tree-{version}", (change,))


def claim(violated="the goal", item=None, severity=Severity.MAJOR, **fields):
    defaults = {"angle": "correctness", "body": "It is wrong.", "trigger": "any", "caller_chain": ("main",)}
    return Claim(severity=severity, violated=violated, acceptance_id=item, **defaults | fields)


def after(record, *happenings):
    for event in happenings:
        record = apply(record, event)
    return record


def enrolled(intent=INTENT):
    return after(None, events.Enrolled(intent), events.Moved(Snapshot("base", "base", "")), events.Restored())


def checked(record, snapshot, protected=()):
    """The executor has left `snapshot`, and QA has passed on it."""
    record = after(
        record, events.AttemptStarted(), events.AttemptEnded(True), events.Snapshotted(snapshot, protected)
    )
    passed = tuple(map(digest, record.intent.descriptors))
    return apply(record, events.Checked(CheckEvidence(record.binding, passed)))


def reviewed(record, *claims, complete=True, angles=("claimed-intent",)):
    return apply(record, events.Reviewed(ReviewEvidence(record.binding, angles), claims, complete))


def decided(record, verb, **fields):
    return apply(record, Decided(Decision(verb, **fields)))
