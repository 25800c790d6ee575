"""Any agent program that streams JSON lines, as a host."""

import math
import re
import time
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

import trio

from kernel.usage import Session, Usage
from lanes.hosts import events
from lanes.hosts.faults import MAX_MESSAGE, ending_of, stated_wait
from lanes.hosts.own_state import with_own_state
from lanes.hosts.program import Program
from lanes.hosts.protocol import Assignment, Ending, HostChoice, HostResult
from lanes.processes.supervisor import Exit, Job, Supervisor
from lanes.text import listed, one_line

MAX_LINE_BYTES = 4_000_000
EXIT_GRACE_SECONDS = 5.0
_MAX_REFUSALS = 100
SESSION_ID = re.compile(r"\w[\w.-]{0,127}", re.ASCII)  # It comes back as an argument.


class Stream:
    """Run the program inside `scope`, which is cancelled once there is nothing more to wait for."""

    def __init__(self, program: Program, choice: HostChoice, assignment: Assignment) -> None:
        self.scope = trio.CancelScope()
        self._program = program
        self._choice = choice
        self._effort = choice.effort
        self._on_session = assignment.on_session
        self._resumed = assignment.session
        self._show = assignment.on_activity
        self._is_late = False
        self._line: bytearray | None = bytearray()  # None while a line that is too long goes by.
        self._session_id: str | None = None
        self._worked = False
        self._last_text = ""
        self._refused: list[str] = []
        self._replies: dict[str | int, Usage] = {}
        self._total: Usage | None = None
        self._is_counted_anew = False
        self._result: events.Concluded | None = None
        self._stuck: events.Stuck | None = None
        self._diagnosis: Ending | None = None
        self._limited_until: float | None = None
        self._settled = False

    def feed(self, chunk: bytes) -> bytes:
        """Take output as it comes, and b"" at its end. Return what is to be logged."""
        logged = bytearray()
        for index, piece in enumerate(chunk.split(b"\n")):
            if index:
                logged += self._end_line(b"\n")
            if self._line is None:
                logged += piece
                continue
            self._line += piece
            if len(self._line) > MAX_LINE_BYTES:
                logged += self._line
                self._line = None
        return bytes(logged) if chunk else self._end_line()

    def time_out(self) -> None:
        """A result that comes after this only answers TERM."""
        self._is_late = True

    def result(self, ended: Exit | None) -> HostResult:
        """`ended` is None if `scope` ended the program."""
        self._end_line()
        ending, detail = self._ending(ended)
        if self._limited_until is not None and ending not in (Ending.DONE, Ending.FAILED):
            # Without a time, the event does not tell a limit from a spending cap.
            ending = Ending.BUSY if self._limited_until or ending is Ending.UNEXPLAINED else ending
        if ending is Ending.UNEXPLAINED and self._worked:
            ending = Ending.FAILED
        retry_after = self._retry_after(detail) if ending is Ending.BUSY else None
        if self._refused:
            detail += f"\nIts permissions denied: {listed(self._refused, 5)}"
        usage = self._usage()
        session = self._resumed
        if self._session_id is not None:
            session = self._session(self._session_id, usage)
        answer = (self._result.text or self._last_text) if self._result and ending is Ending.DONE else ""
        return HostResult(ending, detail.strip(), answer, usage, session, retry_after)

    @property
    def failed_to_start(self) -> bool:
        """The model did nothing, and no fault of the API's explains it."""
        verdict = self._stuck or self._result
        is_unexplained = verdict is None or verdict.ending in (Ending.FAILED, Ending.UNEXPLAINED)
        return is_unexplained and not self._worked and self._limited_until is None

    def _end_line(self, end: bytes = b"") -> bytes:
        """Return the line for the log, unless it is a delta: a secret cannot be masked in those."""
        line, self._line = bytes(self._line or b""), bytearray()
        record = events.decode(line.decode(errors="replace")) if line else None
        for event in self._program.read(record):
            self._on_event(event)
        is_delta = isinstance(record, dict) and record.get("type") in self._program.delta_types
        return b"" if is_delta else line + end

    def _on_event(self, event: events.Event) -> None:
        match event:
            case events.Began(session_id) if SESSION_ID.fullmatch(session_id):
                self._session_id = session_id
                self._on_session(self._session(session_id, Usage()))
            case events.Said(text):
                self._on_work(text)
                self._last_text = text
            case events.Called():
                self._on_work(str(event))
                self._last_text = ""
            case events.Noted(text):
                self._show(one_line(text[:2000]))
            case events.Refused(call) if len(self._refused) < _MAX_REFUSALS:
                self._refused.append(one_line(str(call)[:2000]))
            case events.Spent(usage, reply_id, effort):
                self._replies[reply_id or len(self._replies)] = usage
                self._worked |= usage.output_tokens > 0  # It may only have thought.
                if effort and self._effort not in (None, effort):
                    text = f"The model has no effort {self._effort}, and {effort} was used in its place."
                    self._on_event(events.Stuck(Ending.DENIED, text))
            case events.CountedAnew():
                self._is_counted_anew = True
            case events.Totalled(usage):
                self._total = self._earlier() + usage if self._is_counted_anew else usage
            case events.Diagnosed(ending):
                self._diagnosis = ending
            case events.Limited(until):
                self._limited_until = until
            case events.Concluded(Ending.DONE):
                self._result = event
            case events.Concluded(ending):
                self._result = replace(event, ending=self._diagnosis or ending)
            case events.Settled():
                self._settled = not self._is_late
                self.scope.deadline = min(self.scope.deadline, trio.current_time() + EXIT_GRACE_SECONDS)
            case events.Stuck():
                self._stuck = self._stuck or event
                self.scope.cancel()

    def _on_work(self, activity: str) -> None:
        # A background task can wake the agent after its result, which then no longer counts.
        self._worked, self._result, self._settled = True, None, False
        self._diagnosis = self._limited_until = None
        self.scope.deadline = math.inf
        if line := one_line(activity[:2000]):
            self._show(line)

    def _ending(self, ended: Exit | None) -> tuple[Ending, str]:
        name = self._program.name
        verdict = self._stuck or self._result
        if ended and ended.status is None and not (self._stuck or self._settled):
            return Ending.TIMED_OUT, f"{name} {ended}."
        if verdict and verdict.ending is not Ending.DONE:
            return verdict.ending, f"{name}: {one_line(verdict.text[:20_000], 2000)}"
        if verdict and not (ended and ended.status):
            return Ending.DONE, one_line(self._last_text[:20_000], 2000)
        if ended is None:
            return Ending.UNEXPLAINED, f"{name} gave no result."
        said = own_words(ended.tail)
        detail = f"{name} {ended}{'' if verdict else ' and gave no result'}.\n{said}"
        # Once tools have run, what is printed may be theirs.
        return Ending.UNEXPLAINED if self._worked else self._diagnosis or ending_of(said), detail

    def _retry_after(self, detail: str) -> float | None:
        if self._limited_until:
            return self._limited_until - time.time()
        return (self._stuck and self._stuck.retry_after) or stated_wait(detail[:MAX_MESSAGE])

    def _session(self, session_id: str, usage: Usage) -> Session:
        command = (self._program.executable, *self._program.conversation_args(self._choice, session_id))
        return Session(self._program.name, session_id, self._earlier() + usage, command)

    def _earlier(self) -> Usage:
        resumed = self._resumed
        return resumed.usage if resumed and resumed.id == self._session_id else Usage()

    def _usage(self) -> Usage:
        """What a run that was cut short left unreported is in the session's next total, and counts then."""
        seen = sum(self._replies.values(), Usage())
        if self._total is None:
            return seen
        total, earlier = self._total, self._earlier()
        return Usage(
            None if total.cost_usd is None else max(total.cost_usd - (earlier.cost_usd or 0), 0),
            max(total.input_tokens - earlier.input_tokens, seen.input_tokens),
            max(total.output_tokens - earlier.output_tokens, seen.output_tokens),
        )


_FENCED = re.compile(r"(`{3,})[\w-]*[ \t]*\r?\n(.*)\n[ \t]*\1", re.DOTALL)


class ProgramHost:
    def __init__(self, program: Program, path: Path, choice: HostChoice, inherited: Set[str]) -> None:
        """`inherited` has the names of the user's own variables."""
        self.name = program.name
        self.reports_cost = program.reports_cost
        self._program = program
        self._path = path
        self._choice = choice
        self._inherited = inherited

    async def execute(self, supervisor: Supervisor, assignment: Assignment) -> HostResult:
        with _staged(assignment) as staged:
            if (session := assignment.session) and session.host == self.name:
                args = self._program.executor_args(self._choice, session.id, assignment)
                result, stream = await self._run(supervisor, staged, args)
                if not stream.failed_to_start or result.ending in (Ending.DONE, Ending.TIMED_OUT):
                    return result
            # A session may be lost, damaged, or another account's. The prompt does not depend on it.
            args = self._program.executor_args(self._choice, None, assignment)
            result, _ = await self._run(supervisor, replace(staged, session=None), args)
            # If a new session fails too, the old one was not at fault, and is kept.
            return replace(result, session=session) if result.ending is Ending.UNEXPLAINED else result

    async def answer(self, supervisor: Supervisor, assignment: Assignment, schema: str) -> HostResult:
        appendix = "" if self._program.takes_schema else answer_format(schema)
        with _staged(assignment, appendix) as staged:
            schema_file = staged.prompt.with_name("schema.json")
            schema_file.write_text(schema, "utf-8")
            args = self._program.answerer_args(self._choice, schema_file, assignment)
            result, _ = await self._run(supervisor, replace(staged, session=None), args)
        return replace(result, answer=unfenced(result.answer), session=None)

    async def _run(
        self, supervisor: Supervisor, assignment: Assignment, args: list[str]
    ) -> tuple[HostResult, Stream]:
        stream = Stream(self._program, self._choice, assignment)
        confinement = await trio.to_thread.run_sync(
            with_own_state, assignment.confinement, [self._program.executable], assignment.env
        )
        mark = supervisor.new_mark()
        # Other users can read arguments, so no variable that may hold a value of the user's goes there.
        added = {name: value for name, value in assignment.env.items() if name not in self._inherited}
        added |= {**(confinement.variables if confinement else {}), **mark.environment}
        job = Job(
            [str(self._path), *self._program.passing_on(added, assignment.env, args)],
            assignment.cwd,
            self._program.environment(self._choice, assignment.env),
            assignment.log,
            assignment.timeout,
            stdin=assignment.prompt,
            on_stdout=stream.feed,
            on_timeout=stream.time_out,
            idle_timeout=assignment.idle_timeout,
            confinement=confinement,
            mark=mark,
        )
        ended = None
        with stream.scope:
            ended = await supervisor.run(job)
        return stream.result(ended), stream


@contextmanager
def _staged(assignment: Assignment, appendix: str = "") -> Iterator[Assignment]:
    """The assignment with its prompt as the program is to get it, in a folder of its own."""
    prompt = as_task(assignment.prompt.read_bytes())
    with TemporaryDirectory(dir=assignment.prompt.parent, ignore_cleanup_errors=True) as folder:
        path = Path(folder, "prompt.md")
        path.write_bytes(prompt + appendix.encode())
        yield replace(assignment, prompt=path)


def as_task(prompt: bytes) -> bytes:
    """A prompt that begins with a slash would be taken for a command."""
    return b"Task:\n\n" + prompt if prompt.lstrip().startswith(b"/") else prompt


def answer_format(schema: str) -> str:
    """The end of the prompt, for an agent that cannot be given a schema."""
    form = Template(files("lanes.hosts").joinpath("answer_format.md").read_text("utf-8"))
    return form.substitute(schema=schema)


def unfenced(answer: str) -> str:
    fenced = _FENCED.fullmatch(answer.strip())
    return (fenced[2] if fenced else answer).strip()


def own_words(tail: str) -> str:
    """The end of a log without the lines of the stream, the first of which may be cut."""
    return "\n".join(line for line in tail.splitlines() if not line.startswith(('{"', "…")))
