"""A report as plain text."""

import textwrap

from coordinator.report import ChildReport, Report
from coordinator.state import ChildState

_DETAIL_LINES = 12


def headline(report: Report) -> str:
    landed = sum(child.state is ChildState.COMMITTED for child in report.children)
    state = f"{report.state} ({report.reason})" if report.reason else report.state
    progress = f", {landed} of {len(report.children)} landed on {report.branch}" if report.branch else ""
    return f"{report.initiative}: {state}{progress}"


def summary(report: Report) -> str:
    width = max((len(child.task_id) for child in report.children), default=0)
    lines = [headline(report)]
    lines += [f"  {c.task_id:{width}}  {c.state}  {(c.commit or '')[:12]}".rstrip() for c in report.children]
    lines += [f"\n{_parked(child)}" for child in report.children if child.state is ChildState.NEEDS_HUMAN]
    lines += [f"\n{report.detail}"] if report.detail else []
    lines += [f"Next: {report.recovery_action}"] if report.recovery_action else []
    return "\n".join(lines)


def _parked(child: ChildReport) -> str:
    first, *output = (child.detail or "").splitlines() or [""]
    facts = {"lane": child.lane, "log": child.log, "next": child.recovery_action}
    body = [first, *output[-_DETAIL_LINES:], *(f"{name}: {value}" for name, value in facts.items() if value)]
    return f"{child.task_id} is parked ({child.reason})\n" + textwrap.indent("\n".join(body), "  ")
