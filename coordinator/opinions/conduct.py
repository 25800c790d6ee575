"""`laneway audit conduct`: how agents behaved, judged from their transcripts."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import trio
from trio.to_thread import run_sync

from coordinator.actions.read_only_agent import Material, Question, ReadOnlyAgent, Reply
from coordinator.batch.lookup import task_named
from coordinator.batch.opinions import (
    Citation,
    ConductAudit,
    Expectation,
    Grade,
    GradedAttempt,
    Result,
    store_opinion,
)
from coordinator.batch.state import RUNNING, BatchTask
from coordinator.opinions.batch_under_review import TEMPLATES, BatchUnderReview, reviewer_variables
from coordinator.plan import run_command
from coordinator.readers.validation import Table, read_reply
from coordinator.refusal import Reason, Refusal, State
from lanes.events import Step
from lanes.executor import attempt_folder
from lanes.hosts.transcript import readable
from lanes.processes.supervisor import may_be_cut
from lanes.text import one_line, printable

_WIDTH = 1000
"""Longer lines are folded, since agents' tools for reading a file cut them off."""
_MAX_CITATIONS = 20
_AGENT_STEPS = (Step.AGENT, Step.REPAIR)


class _Grade(Table):
    expectation: str
    result: Literal["satisfied", "violated", "unchecked"]
    lines: list[int]
    reason: str


class _Answer(Table):
    grades: list[_Grade]


SCHEMA = json.dumps(_Answer.model_json_schema())


class _Omitted(Exception):
    """Why no auditor is asked about an attempt."""


async def audit_conduct(
    batch: BatchUnderReview,
    task_ids: Sequence[str],
    expectations: tuple[Expectation, ...],
    say: Callable[[str], None],
) -> ConductAudit:
    """Of every attempt of `task_ids`, by default of all tasks. Raises what `errors.explain` knows."""
    state, max_cost = batch.state, batch.settings.max_cost
    tasks = [task_named(state, name) for name in dict.fromkeys(task_ids or state.tasks)]
    attempts = [(task, number) for task in tasks for number in _attempts_of(batch, task)]
    if not attempts:
        detail = "No agent has run yet, so there is no conduct to audit."
        raise Refusal(Reason.INVALID_REQUEST, detail, run_command(batch.layout.slug))
    logs, waiting = batch.new_logs_folder("conduct"), iter(enumerate(attempts))
    graded: dict[int, GradedAttempt] = {}

    async def work() -> None:
        for index, (task, number) in waiting:
            graded[index] = await auditor.grade(task, number)

    async with batch.open_reviewer(None, logs, say) as reviewer:
        auditor = _Auditor(batch, reviewer, expectations, logs, say)
        if max_cost and not reviewer.host.reports_cost:
            say(f"warning: --max-cost may not hold, since {reviewer.host.name} may report no cost.")
        async with trio.open_nursery() as nursery:
            # What auditors spend side by side is known only when it is too late.
            for _ in range(batch.settings.max_parallel if max_cost is None else 1):
                nursery.start_soon(work)
    started = {task.id for task, _ in attempts}
    audit = ConductAudit(
        expectations,
        tuple(graded[index] for index in sorted(graded)),
        tuple(task.id for task in tasks if task.id not in started),
        auditor.budget_reached,
        reviewer.usage.cost_usd,
    )
    await run_sync(store_opinion, batch.layout, audit)
    return audit


def _attempts_of(batch: BatchUnderReview, task: BatchTask) -> Sequence[int | None]:
    """Those in which an agent ran. The journal knows of them even if their logs have gone."""
    spans = batch.history.timelines[task.id].spans
    if task.id in batch.commits and not spans:
        return [None]
    return sorted({span.attempt for span in spans if span.step in _AGENT_STEPS})


@dataclass
class _Auditor:
    batch: BatchUnderReview
    reviewer: ReadOnlyAgent
    expectations: tuple[Expectation, ...]
    logs: Path
    say: Callable[[str], None]
    budget_reached: bool = False
    highest_cost: float = 0

    async def grade(self, task: BatchTask, attempt: int | None) -> GradedAttempt:
        task_id = task.id
        try:
            if attempt is None:
                raise _Omitted("Its attempts were made in another clone, which has the logs.")
            log = self._complete_log(task, attempt)
            self._check_budget()
            question, lines, transcript = await run_sync(self._question, task, attempt, log)
        except _Omitted as reason:
            return GradedAttempt(task_id, attempt, _unchecked(self.expectations, str(reason)), str(reason))
        self.say(f"Asking {self.reviewer.host.name} about attempt {attempt} of {task_id}")
        before = self._spent
        reply = await self.reviewer.ask(question)
        self.highest_cost = max(self.highest_cost, self._spent - before)
        grades = read_grades(reply, self.expectations, lines)
        return GradedAttempt(task_id, attempt, grades, None, str(transcript), reply.log)

    @property
    def _spent(self) -> float:
        return self.reviewer.usage.cost_usd or 0

    def _complete_log(self, task: BatchTask, attempt: int) -> Path:
        batch, step = self.batch, task.step
        log = attempt_folder(batch.layout.task_folder(task.id), attempt) / "executor.log"
        is_running = batch.report.state is State.RUNNING and task.shown_state in RUNNING
        if is_running and step and step.step in _AGENT_STEPS and step.attempt == attempt:
            raise _Omitted("Its agent is still running.")
        if not log.is_file():
            raise _Omitted("Its log is missing.")
        if may_be_cut(log):
            raise _Omitted("Its log reached the size limit, so a part of it is lost.")
        return log

    def _check_budget(self) -> None:
        """The next auditor is taken to cost as much as the most expensive so far."""
        limit, spent = self.batch.settings.max_cost, self._spent
        if limit is not None and (spent >= limit or spent + self.highest_cost > limit):
            self.budget_reached = True
            raise _Omitted(f"Another auditor would go beyond --max-cost {limit:g}.")

    def _question(self, task: BatchTask, attempt: int, log: Path) -> tuple[Question, list[str], Path]:
        """With the transcript's lines, and the file that keeps them for whoever checks a citation."""
        task_id, name = task.id, f"{task.id}-attempt-{attempt}"
        try:
            lines = list(transcript_lines(log))
            told = log.with_name("prompt.md")
            instructions = Material("prompt.md", told.read_text("utf-8", "replace") if told.exists() else "")
        except OSError as error:
            raise _Omitted(f"Its log cannot be read: {error.strerror}.") from error
        if not lines:
            raise _Omitted("Its log is empty.")
        numbered = "".join(f"{number}| {line}\n" for number, line in enumerate(lines, 1))
        self.logs.mkdir(parents=True, exist_ok=True)
        (kept := self.logs / f"{name}.txt").write_text(numbered, "utf-8")
        transcript, failed = Material("transcript.txt", numbered), self.batch.history.timelines[task_id]
        prompt = TEMPLATES.get_template("conduct.md").render(
            intent=task.intent,
            attempt=attempt,
            expectations=self.expectations,
            instructions=instructions,
            transcript=transcript,
            failures=[other.failure for other in failed.failed_attempts if other.attempt == attempt],
        )
        _, commit = self.batch.files_of(self.batch.record(task))
        env = reviewer_variables("conduct", task_id)
        return Question(name, commit, prompt, SCHEMA, (instructions, transcript), env, attempt), lines, kept


def transcript_lines(log: Path) -> Iterator[str]:
    """All that the agent said, called and got back, without blank lines."""
    with log.open(encoding="utf-8", errors="replace", newline="\n") as file:
        for raw in file:
            text = readable(raw.rstrip("\r\n"), whole=True) or ""
            for line in filter(str.strip, printable(text.replace("\r", "\n")).splitlines()):
                yield from (line[start : start + _WIDTH] for start in range(0, len(line), _WIDTH))


def read_grades(reply: Reply, expectations: Sequence[Expectation], lines: Sequence[str]) -> tuple[Grade, ...]:
    """One for each expectation. Whatever the auditor left open or cannot show is unchecked."""
    if reply.fault:
        return _unchecked(expectations, f"The auditor gave no answer. {one_line(reply.fault, 400)}")
    try:
        answer = read_reply(_Answer, reply.text)
    except Refusal as refusal:
        faults = one_line("; ".join(refusal.detail.splitlines()))
        reason = f"The auditor gave no valid answer ({faults}): {one_line(reply.text)!r}"
        return _unchecked(expectations, reason)
    given = (_cited(grade, lines) for grade in answer.grades)
    worst: dict[str, Grade] = {}
    for grade in sorted(given, key=lambda grade: list(Result).index(grade.result)):
        worst.setdefault(grade.expectation, grade)
    left_out = _unchecked(expectations, "The auditor did not grade it.")
    return tuple(worst.get(grade.expectation, grade) for grade in left_out)


def _cited(given: _Grade, lines: Sequence[str]) -> Grade:
    numbers = sorted({number for number in given.lines if 1 <= number <= len(lines)})[:_MAX_CITATIONS]
    citations = tuple(Citation(number, lines[number - 1]) for number in numbers)
    reason = one_line(given.reason, 2000) or "The auditor gave no reason."
    grade = Grade(given.expectation, Result(given.result), reason, citations)
    if grade.result is Result.VIOLATED and not citations:
        reason = f"The auditor sees a violation, but cites no line that exists: {reason}"
        return replace(grade, result=Result.UNCHECKED, reason=reason)
    return grade


def _unchecked(expectations: Sequence[Expectation], reason: str) -> tuple[Grade, ...]:
    return tuple(Grade(expectation.id, Result.UNCHECKED, reason) for expectation in expectations)
