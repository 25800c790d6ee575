"""Verdicts, and shell scripts that give them."""

import json
import shlex

CLEAN = """echo '{"findings": []}'"""
FLOORS = "assurance_kernel/risk_floor/v1"


def finding(**changes):
    evidence = {"trigger": "opening it", "caller_chain": ["main", "load"], "violated": "the goal"}
    plain = {"path": "a.txt", "line": 3, "severity": "major", "confidence": "high", "body": "It is a stub."}
    return plain | evidence | {"acceptance_id": None} | changes


def objects(*findings):
    """A command that prints these findings."""
    return "printf %s " + shlex.quote(json.dumps({"findings": findings or [finding()]}))


def reviewer(project, **scripts):
    """The flags for a reviewer that runs a task's script, or else finds nothing.

    A later call changes the scripts and not the flags, so it needs no new authorization.
    """
    cases = "".join(f"{task_id}) {script}\n;;\n" for task_id, script in scripts.items())
    note = 'echo "$LANEWAY_REVIEW_ANGLE" >> "$FLAGS/reviews-of-$LANEWAY_TASK_ID"'
    path = project.folder / "reviewer.sh"
    path.write_text(project.shell(f'{note}\ncase "$LANEWAY_TASK_ID" in\n{cases}*) {CLEAN}\n;;\nesac\n'))
    return "--reviewer-command", f"sh {shlex.quote(str(path))}"


def reviews(project, task_id):
    """The angles from which a task has been reviewed, with repeats."""
    tally = project.flags / f"reviews-of-{task_id}"
    return sorted(tally.read_text().split()) if tally.exists() else []


def floors(**tiers):
    return {".imm/risk-floor.json": json.dumps({"contract": FLOORS, **tiers})}


def no_touch(*paths):
    return {"docs/agents/no-touch.json": json.dumps({"contract": "immune_brain/no_touch/v1", "paths": paths})}
