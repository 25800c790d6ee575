"""Findings: reviewers' objections to a change, and when they block it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from kernel.digest import digest
from kernel.evidence import Binding


class Severity(StrEnum):
    CRITICAL = "critical"
    MAJOR = "major"
    MINOR = "minor"


class Status(StrEnum):
    OPEN = "open"
    RESOLVED = "resolved"
    REFUTED = "refuted"


@dataclass(frozen=True)
class Claim:
    """What a reviewer said."""

    angle: str
    severity: Severity
    body: str
    path: str | None = None
    line: int | None = None
    trigger: str = ""
    caller_chain: tuple[str, ...] = ()
    violated: str = ""
    acceptance_id: str | None = None
    confidence: str = ""
    """`high`, `medium` or `low`. It informs whoever answers the finding, and decides nothing."""

    @property
    def is_blocking(self) -> bool:
        return self.severity is not Severity.MINOR

    @property
    def anchor(self) -> str:
        """The same for the same objection, however it is worded or whichever line it points at."""
        return digest((self.violated, self.caller_chain))

    @property
    def identity(self) -> object:
        """A minor remark needs no anchor. A refutation holds for one item's check, and for no other."""
        if self.is_blocking:
            return self.violated, self.caller_chain, self.acceptance_id
        return self.path, self.line, self.body

    def __str__(self) -> str:
        place = self.path if self.line is None else f"{self.path}:{self.line}"
        return f"{place}: {self.body}" if self.path else self.body


@dataclass(frozen=True)
class Finding:
    id: str
    claim: Claim
    review_round: int
    raised_for: Binding
    refuted_for: Binding | None = None
    waived: bool = False
    closed: bool = False
    """A later review has replaced it: that one repeated it, or saw other files and did not."""

    def status(self, now: Binding) -> Status:
        if self.closed or self.waived:
            return Status.RESOLVED
        return Status.REFUTED if self.refuted_for == now else Status.OPEN

    def blocks(self, now: Binding) -> bool:
        return self.claim.is_blocking and self.status(now) is Status.OPEN


def after_review(
    earlier: tuple[Finding, ...], claims: Iterable[Claim], review_round: int, now: Binding, *, complete: bool
) -> tuple[Finding, ...]:
    """The findings after a review of `now`. Only a complete one closes findings about other files.

    An objection to these same files stays open even if this review omits it. Otherwise asking again
    and again would get anything through.
    """
    distinct: dict[object, Claim] = {}
    for claim in claims:
        distinct.setdefault(claim.identity, claim)
    findings = list(earlier)
    for identity, claim in distinct.items():
        same = [finding for finding in earlier if finding.claim.identity == identity]
        refuted_for = now if any(finding.refuted_for == now for finding in same) else None
        waived = any(finding.waived for finding in same)
        findings.append(Finding(f"F{len(findings) + 1}", claim, review_round, now, refuted_for, waived))
    latest = {finding.claim.identity: finding for finding in findings if finding.raised_for == now}
    return tuple(
        replace(finding, closed=newest is not finding if newest else complete or finding.closed)
        for finding in findings
        for newest in [latest.get(finding.claim.identity)]
    )


def after_waiver(findings: tuple[Finding, ...], finding_id: str | None) -> tuple[Finding, ...]:
    """A waiver is for the objection, in whichever review it is raised."""
    same = _same_as(findings, finding_id)
    return tuple(replace(finding, waived=True) if finding.id in same else finding for finding in findings)


def after_refutation(
    findings: tuple[Finding, ...], finding_id: str | None, passed_on: Binding | None
) -> tuple[Finding, ...]:
    """The check of the finding's item has passed. A finding against no item has no such check."""
    same = _same_as(findings, finding_id)
    return tuple(
        replace(finding, refuted_for=passed_on)
        if finding.id in same
        and finding.claim.acceptance_id
        and (finding.id == finding_id or not finding.closed)
        else finding
        for finding in findings
    )


def disputed_items(findings: tuple[Finding, ...], now: Binding, since_round: int) -> list[str]:
    """The acceptance items against which a second review after `since_round` has an unrefuted objection."""
    rounds: dict[str | None, set[int]] = {}
    for finding in findings:
        counts = (
            finding.claim.is_blocking and not finding.waived and finding.refuted_for != finding.raised_for
        )
        if counts and finding.review_round > since_round:
            rounds.setdefault(finding.claim.acceptance_id, set()).add(finding.review_round)
    items = {finding.claim.acceptance_id for finding in findings if finding.blocks(now)}
    return sorted(item for item in items if item and len(rounds.get(item, ())) > 1)


def _same_as(findings: tuple[Finding, ...], finding_id: str | None) -> set[str]:
    """A review may have repeated a finding under a new id since a person read it."""
    identities = [finding.claim.identity for finding in findings if finding.id == finding_id]
    return {finding.id for finding in findings if finding.claim.identity in identities}
