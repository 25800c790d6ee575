"""`laneway finding`: listing, refuting and waiving reviewers' findings. Each raises `Refusal`."""

from collections.abc import Sequence
from dataclasses import dataclass

from trio.to_thread import run_sync

from coordinator.actions.decisions import decide, open_for_decisions
from coordinator.actions.scratch_checks import open_scratch_checks
from coordinator.batch.journal import Journal
from coordinator.batch.lookup import open_batch, task_named
from coordinator.batch.report import batch_report
from coordinator.batch.runner_lock import has_runner
from coordinator.batch.state import BatchTask, ChildState
from coordinator.batch.tasks import read_record
from coordinator.plan import run_command
from coordinator.preparation.prepared_run import prepare_run
from coordinator.refusal import Reason, Refusal
from kernel.events import Decision, Verb
from kernel.failure import Cause
from kernel.finding import Claim, Finding, Status
from kernel.intent import Check
from kernel.record import TaskRecord
from lanes.text import listed, one_line


@dataclass(frozen=True)
class FindingReport:
    id: str
    status: Status
    blocks: bool
    waived: bool
    review_round: int
    anchor: str | None
    claim: Claim
    refute_command: str | None
    waive_command: str | None


@dataclass(frozen=True)
class TaskFindings:
    task_id: str
    state: ChildState
    reason: Cause | None
    findings: tuple[FindingReport, ...]
    recovery_action: str | None
    """The command that lets it go on without answering a finding."""


def list_findings(slug: str, task_id: str | None) -> list[TaskFindings]:
    """Returns the findings of one task, or of every task that has any."""
    with open_batch(slug, None) as journal:
        if task_id is not None:
            return _reports(journal, [task_named(journal.state, task_id)])
        return [
            findings
            for findings in _reports(journal, list(journal.state.tasks.values()))
            if findings.findings
        ]


def waive(slug: str, task_id: str, finding_ids: Sequence[str]) -> TaskFindings:
    """Let the task land in spite of these findings, also if a later review repeats them."""
    with open_for_decisions(slug, None) as journal:

        def waivers(record: TaskRecord) -> list[Decision]:
            _require_unfinished(journal, record)
            chosen = dict.fromkeys(
                _blocking_finding(slug, record, finding_id).id for finding_id in finding_ids
            )
            return [Decision(Verb.WAIVE, finding_id=finding_id) for finding_id in chosen]

        decide(journal, task_id, waivers)
        return _reports(journal, [journal.state.tasks[task_id]])[0]


async def refute(slug: str, task_id: str, finding_id: str) -> TaskFindings:
    """Run the check of the finding's item on the task's snapshot. A pass refutes it for these files."""
    with open_for_decisions(slug, None) as journal:
        record = read_record(journal.layout, task_named(journal.state, task_id))
        _require_unfinished(journal, record)
        finding = _blocking_finding(slug, record, finding_id)
        list_command = f"laneway finding list {slug} {task_id}"
        if (check := _check_for(record, finding)) is None:
            detail = f"{finding.id} is against no acceptance item of {task_id}, so no check can refute it."
            raise Refusal(Reason.INVALID_REQUEST, detail, list_command)
        prepared = await run_sync(prepare_run, slug)
        async with open_scratch_checks(prepared) as scratch:
            verdict = await scratch.check(record.files.commit, check)
        if not verdict.passed:
            raise Refusal(Reason.INVALID_REQUEST, f"{finding.id} stands. {verdict.detail}", list_command)

        def refutation(current: TaskRecord) -> list[Decision]:
            _require_unfinished(journal, current)
            if current.binding != record.binding:
                detail = f"{task_id} changed while the check ran, so the pass refutes nothing."
                raise Refusal(Reason.INVALID_REQUEST, detail, list_command)
            return [Decision(Verb.REFUTE, finding_id=finding.id, binding=record.binding)]

        decide(journal, task_id, refutation)
        return _reports(journal, [journal.state.tasks[task_id]])[0]


def _require_unfinished(journal: Journal, record: TaskRecord) -> None:
    task_id = record.intent.task_id
    task = journal.state.tasks[task_id]
    if task.commit or record.skipped:
        state = ChildState.COMMITTED if task.commit else ChildState.SKIPPED
        detail = f"{task_id} is {state}, so its findings hold nothing up."
        raise Refusal(Reason.INVALID_REQUEST, detail, f"laneway status {journal.layout.slug}")


def _blocking_finding(slug: str, record: TaskRecord, finding_id: str) -> Finding:
    task_id = record.intent.task_id
    finding = next((finding for finding in record.findings if finding.id == finding_id.upper()), None)
    if finding is None:
        detail = f"{task_id} has no finding {one_line(finding_id)!r}."
    elif not finding.claim.is_blocking:
        detail = f"{finding.id} is minor, and blocks nothing."
    elif finding.closed and all(
        blocker.claim.identity != finding.claim.identity for blocker in record.blockers
    ):
        detail = f"{finding.id} is resolved, and blocks nothing."
    else:
        return finding
    if blockers := [finding.id for finding in record.blockers]:
        detail += f" These block: {listed(blockers)}."
    raise Refusal(Reason.INVALID_REQUEST, detail, f"laneway finding list {slug} {task_id}")


def _check_for(record: TaskRecord, finding: Finding) -> Check | None:
    items = record.intent.acceptance
    return next((item.descriptor for item in items if item.id == finding.claim.acceptance_id), None)


def _reports(journal: Journal, tasks: Sequence[BatchTask]) -> list[TaskFindings]:
    slug, is_running = journal.layout.slug, has_runner(journal.layout)
    batch = batch_report(journal.layout, journal.state, is_running=is_running)
    by_id = {task.task_id: task for task in batch.children}
    reports = []
    for task in tasks:
        record = read_record(journal.layout, task)
        report = by_id[task.id]
        is_live = not (task.commit or record.skipped)
        findings = tuple(_report(slug, record, finding, is_live=is_live) for finding in record.findings)
        action = report.recovery_action
        if report.reason is Cause.REPLAN_REQUIRED:
            action = f"laneway retry {slug} {report.task_id} --note 'WHAT TO DO DIFFERENTLY'"
        elif is_live and action is None and not is_running:
            action = run_command(slug)
        reports.append(TaskFindings(report.task_id, report.state, report.reason, findings, action))
    return reports


def _report(slug: str, record: TaskRecord, finding: Finding, *, is_live: bool) -> FindingReport:
    claim, blocks = finding.claim, finding.blocks(record.binding)
    target = f"{slug} {record.intent.task_id} {finding.id}"
    can_answer = blocks and is_live
    can_refute = can_answer and _check_for(record, finding) is not None
    return FindingReport(
        id=finding.id,
        status=finding.status(record.binding),
        blocks=blocks,
        waived=finding.waived,
        review_round=finding.review_round,
        anchor=claim.anchor if claim.is_blocking else None,
        claim=claim,
        refute_command=f"laneway finding refute {target}" if can_refute else None,
        waive_command=f"laneway finding waive {target}" if can_answer else None,
    )
