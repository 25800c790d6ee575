"""The prompts for executors and reviewers. Their words are in `templates/`."""

from collections.abc import Sequence
from pathlib import Path

from kernel.policy import Policy
from kernel.record import TaskRecord
from lanes.templating import templates_in

_TEMPLATES = templates_in("lanes")


def executor_prompt(record: TaskRecord, policy: Policy, lane: Path, guard_checks: Sequence[str]) -> str:
    literal = [entry.path for entry in record.intent.paths.entries if not entry.is_glob]
    specs = [path for path in literal if path.startswith("docs/specs/") and (lane / path).is_file()]
    return _TEMPLATES.get_template("executor.md").render(
        record=record, intent=record.intent, policy=policy, lane=lane, specs=specs, guard_checks=guard_checks
    )


def reviewer_prompt(
    record: TaskRecord, angle: str, directive: str | None, *, diff: str | None, diff_file: str
) -> str:
    """Without `diff`, the reviewer is sent to `diff_file`."""
    return _TEMPLATES.get_template("reviewer.md").render(
        record=record, intent=record.intent, angle=angle, directive=directive, diff=diff, diff_file=diff_file
    )
