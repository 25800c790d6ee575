"""Holding landings to what they say of the checks that did not run on them. Pure."""

from collections.abc import Sequence

from integration_guard.audit import Audited
from kernel.coverage import touches
from kernel.scope import InvalidScope
from lanes.text import listed


def coverage_faults(landings: Sequence[Audited]) -> dict[str, str]:
    """For each of `landings` whose coverage does not hold, in order, what is wrong."""
    inside = {audited.commit: audited for audited in landings if audited.receipt.coverage.is_inside_rollup}
    last_of: dict[str, Audited] = {}
    for last in landings:
        commit = last.receipt.parent
        while last.commit not in inside and commit in inside and commit in last.receipt.coverage.covers:
            last_of[commit], commit = last, inside[commit].receipt.parent
    faults = (
        (audited, _rollup_fault(audited, last_of.get(audited.commit)) or _inputs_fault(audited))
        for audited in landings
    )
    return {landing.commit: fault for landing, fault in faults if fault}


def describe_coverage(landing: Audited) -> list[str]:
    """For `audit verify`, beside the landing's other evidence."""
    coverage = landing.receipt.coverage
    parts = []
    if coverage.is_inside_rollup:
        parts.append(f"left to its rollup: {len(coverage.deferred)}")
    if coverage.covers:
        parts.append(f"ends a rollup of {len(coverage.covers) + 1}, passing {len(landing.receipt.rechecked)}")
    if coverage.excused:
        parts.append(f"superseded or suspended: {len(coverage.excused)}")
    if coverage.suspended:
        parts.append(f"suspended: {len(coverage.suspended)}")
    if warm := landing.receipt.caveats.warm:
        parts.append(f"passed in a warm checkout: {len(warm)}")
    if second_try := landing.receipt.caveats.second_try:
        parts.append(f"passed at the second try: {len(second_try)}")
    if coverage.unchanged:
        parts.append(f"inputs unchanged: {len(coverage.unchanged)}")
    return parts


def _rollup_fault(landing: Audited, last: Audited | None) -> str | None:
    coverage = landing.receipt.coverage
    if coverage.covers and (coverage.is_inside_rollup or coverage.covers[-1] != landing.receipt.parent):
        return "it claims to end a rollup that it does not end"
    if not (coverage.is_inside_rollup or coverage.deferred):
        return None
    if last is None:
        return "it left checks to the last commit of its rollup, which is cut off"
    if set(coverage.deferred).difference(last.receipt.rechecked, last.receipt.coverage.excused):
        return f"it left checks to {last.commit[:12]}, which did not run them all"
    return None


def _inputs_fault(landing: Audited) -> str | None:
    paths = [change.path for change in landing.receipt.changes(landing.record)]
    try:
        for unchanged in landing.receipt.coverage.unchanged:
            if touched := [path for path in paths if touches(unchanged.inputs, [path])]:
                return f"it changes {listed(touched)}, and did not run a check that has that as an input"
    except InvalidScope as error:
        return f"its audit record is unreadable: {error}"
    return None
