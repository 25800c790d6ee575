"""Second opinions as text. An agent's words are indented, so that they cannot pass for Laneway's."""

import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator

from coordinator.batch.opinions import Answer, BranchReview, ConductAudit, GradedAttempt, Result
from coordinator.batch.report import Report
from coordinator.batch.state import ChildState
from coordinator.views.wording import count, dollars
from kernel.finding import Severity
from lanes.text import listed, one_line


def answer_lines(answer: Answer, report: Report) -> Iterator[str]:
    if answer.answer:
        yield from (_quoted(answer.answer, 2), "")
    else:
        yield from _no_answer("The reviewer gave no answer.", answer.fault, answer.log)
    if answer.answer and answer.files_are_older:
        yield "The files that it saw are older than the log: they lack the edits of the latest attempt."
    task = next(task for task in report.children if task.task_id == answer.task_id)
    if answer.retry_command:
        yield f"If you agree, run: {answer.retry_command}"
    elif answer.answer and task.state is ChildState.NEEDS_HUMAN:
        yield f"It proposes no note. Next: {task.recovery_action}"
    yield _cost(answer.cost_usd)


def review_lines(review: BranchReview, is_stale: bool) -> Iterator[str]:
    for finding in review.findings:
        author = f"by {finding.task_id}" if finding.task_id else "which no task wrote"
        yield f"{finding.severity}, {finding.confidence} confidence: {finding.place}, {author}"
        yield _quoted(finding.body)
        details = {
            "When": finding.trigger,
            "Through": " > ".join(finding.caller_chain),
            "Against": finding.violated,
        }
        yield from (_quoted(f"{label}: {text}") for label, text in details.items() if text)
        yield f"  {finding.revise_command or 'No task changed this file. To fix it, add one to the plan.'}\n"
    for angle in review.unanswered:
        yield from _no_answer(f"The angle {angle.angle} gave no verdict.", angle.fault, angle.log)
    answered = (
        f"{len(review.angles) - len(review.unanswered)} of {count(len(review.angles), 'angle')} answered"
    )
    what = f"{review.task_id or 'The branch'} at {review.commit[:12]}"
    yield f"{what}: {answered}, with {describe_findings(review)}."
    if is_stale:
        yield "This review is stale: the branch has moved since."
    yield _cost(review.cost_usd)


def describe_findings(review: BranchReview) -> str:
    """`3 findings (1 major, 2 minor)`."""
    if len(review.unanswered) == len(review.angles):
        return "no verdict"
    counts = Counter(finding.severity for finding in review.findings)
    kinds = ", ".join(f"{counts[severity]} {severity}" for severity in Severity if counts[severity])
    return f"{count(len(review.findings), 'finding')} ({kinds})" if kinds else "no finding"


def conduct_lines(audit: ConductAudit) -> Iterator[str]:
    texts = {expectation.id: expectation.text for expectation in audit.expectations}
    for attempt in sorted(audit.attempts, key=lambda attempt: -list(Result).index(attempt.result)):
        yield f"{attempt.result:9}  {attempt.task_id}{f', attempt {attempt.attempt}' * bool(attempt.attempt)}"
        yield from _grades(attempt, texts)
    if audit.not_started:
        yield f"Not audited, since no agent has run for them: {listed(audit.not_started)}"
    yield f"Against {count(len(texts), 'expectation')}, {describe_grades(audit.attempts)}."
    yield _cost(audit.cost_usd)


def describe_grades(attempts: Iterable[GradedAttempt]) -> str:
    """`3 attempts: 1 violated, 2 satisfied`."""
    counts = Counter(attempt.result for attempt in attempts)
    kinds = ", ".join(f"{counts[result]:,} {result}" for result in Result if counts[result])
    return f"{count(counts.total(), 'attempt')}: {kinds}"


def _grades(attempt: GradedAttempt, texts: dict[str, str]) -> Iterator[str]:
    for grade in attempt.having(Result.VIOLATED):
        yield _quoted(f"Expected ({grade.expectation}): {one_line(texts[grade.expectation], 300)}", 2)
        yield _quoted(grade.reason)
        yield from (f"    {citation.line:>5}| {one_line(citation.text)}" for citation in grade.citations)
    by_reason: dict[str, list[str]] = {}
    for grade in attempt.having(Result.UNCHECKED):
        by_reason.setdefault(grade.reason, []).append(grade.expectation)
    for reason, names in by_reason.items():
        yield _quoted(reason if len(names) == len(texts) else f"{listed(names)} unchecked: {reason}", 2)
    if attempt.transcript and attempt.result is not Result.SATISFIED:
        yield f"  Transcript: {attempt.transcript}"


def _no_answer(headline: str, fault: str | None, log: str | None) -> Iterator[str]:
    yield from (headline, _quoted(fault or ""))
    if log:
        yield f"  Log: {log}"


def _quoted(text: str, indent: int = 4) -> str:
    """On a terminal, it is also folded between words."""
    lines = text.splitlines()
    if sys.stdout.isatty():
        width = max(min(shutil.get_terminal_size().columns, 110) - indent, 20)
        fold = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False).wrap
        lines = [part for line in lines for part in fold(line) or [""]]
    return textwrap.indent("\n".join(lines), " " * indent)


def _cost(cost: float | None) -> str:
    return f"Cost: {dollars(cost) or 'none was reported'}"
