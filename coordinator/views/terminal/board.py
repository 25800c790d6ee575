"""One frame of the live view: a running batch, fitted to the screen whatever its size."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from coordinator.batch.report import next_step
from coordinator.batch.state import BatchTask, ChildState
from coordinator.scheduler import shown_schedule
from coordinator.views.history import History, describe_base_check
from coordinator.views.styles import Line, Styled, Tone
from coordinator.views.wording import TaskOutcome, clock_time, count, dollars, step_name, stopwatch
from kernel.usage import Usage
from lanes.events import EXECUTOR, Step
from lanes.text import listed, one_line

_MOST_WAITING = 8
_NAME_WIDTH = 24
_BAR = (
    (TaskOutcome.LANDED, Styled("█", Tone.GOOD)),
    (TaskOutcome.SKIPPED, Styled("█", Tone.FAINT)),
    (TaskOutcome.PARKED, Styled("▓", Tone.BAD)),
    (TaskOutcome.BLOCKED, Styled("▓", Tone.WARNING)),
    (TaskOutcome.UNFINISHED, Styled("▒", Tone.BUSY)),
    (TaskOutcome.WAITING, Styled("░", Tone.FAINT)),
)
_STEP_TONES = {
    Step.AGENT: Tone.BUSY,
    Step.REPAIR: Tone.WARNING,
    Step.CHECK: Tone.GOOD,
    Step.REVIEW: Tone.GOOD,
}


@dataclass(frozen=True)
class _Section:
    title: Styled
    total: int
    items: Sequence[Sequence[Line]]
    """The first few, or all. Each is one line or more."""

    def lines(self, shown: int) -> Iterator[Line]:
        hidden = f", {shown} shown" if 0 < shown < self.total else ""
        yield [self.title, Styled(f" {self.total:,}{hidden}", Tone.FAINT)]
        for item in self.items[:shown]:
            yield from item


class Board:
    def __init__(self, history: History) -> None:
        self._history = history
        self.update()

    def update(self) -> None:
        """Call this after new events. It does the work that grows with the plan, so that frames need not."""
        state = self._history.state
        schedule = shown_schedule(state)
        shown_states = schedule.states
        self._groups: dict[ChildState, list[BatchTask]] = {state: [] for state in ChildState}
        for task_id, task in state.tasks.items():
            self._groups[shown_states[task_id]].append(task)
        self._counts = Counter(
            TaskOutcome.of(shown_states[name]) for name, task in state.tasks.items() if not task.continued_in
        )
        self._reasons = schedule.waits(_MOST_WAITING)
        self._cost = sum((task.usage for task in state.tasks.values() if task.attempts), Usage()).cost_usd
        self._name_width = min(max(map(len, state.tasks), default=0), _NAME_WIDTH)

    def frame(self, now: float, width: int, height: int) -> list[Line]:
        """At most `height` lines. Whoever draws them cuts them to `width`."""
        self._history.advance(now)
        top: list[Line] = [[], self._headline(width), *self._notices(now)]
        sections = [*self._activity(now), self._parked(height)]
        return [*top, *_fitted(sections, height - len(top))][:height]

    def activity(self, now: float, height: int) -> list[Line]:
        """The running and waiting tasks, with no headline."""
        return [*self._notices(now), *_fitted(self._activity(now), height)]

    def _headline(self, width: int) -> Line:
        history, counts = self._history, self._counts
        seconds = history.seconds - (history.run_starts[-1] if history.run_starts else 0)
        parked, blocked = counts[TaskOutcome.PARKED], counts[TaskOutcome.BLOCKED]
        figures = [
            Styled(f"{counts[TaskOutcome.LANDED]:,}/{counts.total():,} landed", Tone.STRONG),
            Styled(f"{parked:,} parked" if parked else "", Tone.BAD),
            Styled(f"{blocked:,} blocked" if blocked else "", Tone.WARNING),
            Styled(stopwatch(seconds)),
            Styled(dollars(self._cost)),
        ]
        figures = [Styled(f"  {text}", tone) for text, tone in figures if text]
        room = width - sum(len(piece.text) for piece in figures)
        name = _cut(history.state.plan.slug, max(room - 12, 8))
        return [Styled(f"{name}  ", Tone.STRONG), *self._bar(min(room - len(name) - 2, 40)), *figures]

    def _bar(self, cells: int) -> Iterator[Styled]:
        """One parked task among a thousand still gets a cell."""
        parts = [(self._counts[outcome], piece) for outcome, piece in _BAR if self._counts[outcome]]
        spare, reached, drawn = cells - len(parts), 0, 0
        for number, (glyph, tone) in parts if spare > 0 else ():
            reached += number
            share = spare * reached // self._counts.total() - drawn
            drawn += share
            yield Styled(glyph * (share + 1), tone)

    def _notices(self, now: float) -> Iterator[Line]:
        state = self._history.state
        limits = state.agents.limits(now)
        for name, limit in limits.items():
            until = f"until {clock_time(limit.until, now)}, in {stopwatch(limit.until - now)}"
            stand_in = limit.paused.stand_in
            meanwhile = f"; {stand_in.agent} stands in" if stand_in and stand_in not in limits else ""
            text = one_line(f"{name} is paused {until}{meanwhile}", 400)
            yield [Styled(f"{text}: ", Tone.WARNING), one_line(limit.paused.detail)]
        if base_check := self._history.base_check:
            passed = f", {number} passed" if (number := self._history.base_checks_passed) else ""
            yield [Styled("Trying the base: ", Tone.BUSY), describe_base_check(base_check), passed]
        if self._history.is_sweeping:
            yield [Styled("Final sweep: ", Tone.BUSY), f"every check on {state.head[:12]}"]

    def _activity(self, now: float) -> list[_Section]:
        running = self._groups[ChildState.ENROLLED]
        queue = sorted(self._groups[ChildState.SETTLED], key=lambda task: task.step_since)
        waiting: list[Line] = [[self._name(i), Styled(why, Tone.FAINT)] for i, why in self._reasons.items()]
        sections = (
            ("Running", len(running), [self._running_row(task, now) for task in running]),
            ("Queue", len(queue), [self._queue_row(task, now) for task in queue]),
            ("Waiting", self._counts[TaskOutcome.WAITING], waiting),
        )
        return [
            _Section(Styled(title, Tone.STRONG), total, [[row] for row in rows])
            for title, total, rows in sections
        ]

    def _running_row(self, task: BatchTask, now: float) -> Line:
        step = task.step.step if task.step else Step.PROVISION
        attempt = f" {task.attempts}" if task.attempts > 1 else ""
        doing = task.activity
        if step is Step.WAITING and task.step and task.step.by:
            doing = f"for {task.step.by}"
        if step is Step.CHECK and (spans := self._history.timelines[task.id].spans):
            checks = task.intent.descriptors
            doing = str(checks[min(spans[-1].checks_ended, len(checks) - 1)])
        return self._row(
            task, Styled(f"{step_name(step)}{attempt}", _STEP_TONES.get(step, Tone.FAINT)), now, doing
        )

    def _queue_row(self, task: BatchTask, now: float) -> Line:
        doing = "waits for its turn"
        if candidate := task.candidate:
            ended = [c for c in self._history.timelines[task.id].checks if c.commit == candidate.commit]
            passed = sum(other.passed for other in ended)
            doing = f"{passed} of {count(candidate.checks, 'check')} passed"
            doing += ", 1 failed" if passed < len(ended) else ""
        if task.step and task.step.step is Step.WAITING:
            own = map(str, task.intent.descriptors)
            if broken := next(
                (command for command in own if command in self._history.state.warnings.suspended), None
            ):
                doing = f"waits for a fix of {broken}"
        return self._row(task, Styled(step_name(Step.QUEUE), Tone.BUSY), now, doing)

    def _row(self, task: BatchTask, step: Styled, now: float, doing: str) -> Line:
        clock = stopwatch(now - task.step_since) if task.step else ""
        cost = "" if self._cost is None else f"{dollars(task.usage.cost_usd):>7}"
        figures = Styled(f"{clock:>6}{cost}  ", Tone.FAINT)
        name, notes = self._name(task.id), Styled("".join(self._notes(task)), Tone.WARNING)
        return [name, Styled(f"{step.text:9}", step.tone), figures, notes, one_line(doing)]

    def _notes(self, task: BatchTask) -> Iterator[str]:
        """They are short, to leave room for what the task is doing."""
        by = task.step.by if task.step and task.step.step is not Step.WAITING else None
        if by and by.agent != EXECUTOR.agent:
            yield f"{by.agent}  "
        if needs := self._history.state.bets.ahead_of(task.id):
            yield f"ahead of {_cut(listed(needs, 2), _NAME_WIDTH)}  "
        failed = self._history.timelines[task.id].failed_attempts
        if paths := next((attempt.failure.paths for attempt in reversed(failed) if attempt.by_queue), ()):
            yield f"conflict in {_cut(one_line(listed(paths, 1)), _NAME_WIDTH)}  "
        if task.grown:
            yield f"grew by {count(len(task.grown), 'file')}  "

    def _parked(self, limit: int) -> _Section:
        parked, slug = self._groups[ChildState.NEEDS_HUMAN], self._history.state.plan.slug
        items: list[list[Line]] = []
        for task in parked[:limit]:
            if failure := task.failure:
                why: Line = [Styled(f"{failure.cause}: ", Tone.BAD), one_line(failure.summary)]
                action: Line = [
                    Styled("    next: ", Tone.FAINT),
                    next_step(slug, task.id, failure.cause, is_manual=task.intent.manual),
                ]
                items.append([[self._name(task.id), *why], action])
        return _Section(Styled("Parked", Tone.BAD), len(parked), items)

    def _name(self, task_id: str) -> str:
        return f"  {_cut(task_id, self._name_width):{self._name_width}}  "


def _cut(name: str, width: int) -> str:
    """Shorten `name` in the middle: the names in one plan often differ only at their ends."""
    return name if len(name) <= width else f"{name[: width // 2]}…{name[-((width - 1) // 2) :]}"


def _fitted(sections: Iterable[_Section], height: int) -> Iterator[Line]:
    """The sections take turns at the lines that are left, so that a long one hides no other."""
    filled = [section for section in sections if section.total]
    shown, left = [0] * len(filled), height - len(filled)
    for turn in range(height):
        for index, section in enumerate(filled):
            # The first section, usually the running tasks, gets three items a turn.
            for _ in range(3 if index == 0 and turn else 1):
                if shown[index] < len(section.items) and len(section.items[shown[index]]) <= left:
                    left -= len(section.items[shown[index]])
                    shown[index] += 1
    for section, number in zip(filled, shown, strict=True):
        yield from section.lines(number)
