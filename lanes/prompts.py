"""The prompts for executors and reviewers. Their words are in `templates/`."""

import re
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from kernel.policy import Policy
from kernel.record import TaskRecord


def fenced(text: str) -> str:
    """`text` in a code fence that nothing in it can close."""
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}\n{text.rstrip()}\n{fence}"


def templates_in(package: str) -> Environment:
    """The plain-text templates in the folder `templates/` of `package`."""
    templates = Environment(
        loader=PackageLoader(package),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    templates.filters["fenced"] = fenced
    return templates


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
