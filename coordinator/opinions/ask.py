"""`laneway ask`: a question about one task, answered without a word to its executor."""

import json
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import closing

from trio.to_thread import run_sync

from coordinator.actions.read_only_agent import Material, Question, check_request
from coordinator.batch.lookup import task_named
from coordinator.batch.opinions import Answer, store_opinion
from coordinator.batch.state import BatchTask, ChildState
from coordinator.opinions.batch_under_review import TEMPLATES, BatchUnderReview, reviewer_variables
from coordinator.readers.validation import Table
from coordinator.views.terminal.logs import LogReader, logs_of
from kernel.events import AttemptEnded, Moved, Snapshotted
from kernel.store import open_log
from lanes.hosts.command import CommandHost
from lanes.hosts.events import decode
from lanes.text import one_line, printable, shortened

MAX_REMEMBERED = 20
_MAX_NOTE = 2000
_LOG_END = 30_000
_NOTE_LINE = re.compile(r"^Retry note:(.*)\Z", re.MULTILINE | re.IGNORECASE)


class _Answer(Table):
    answer: str
    retry_note: str | None


SCHEMA = json.dumps(_Answer.model_json_schema())


async def ask(batch: BatchUnderReview, task_id: str, text: str, say: Callable[[str], None]) -> Answer:
    """Raises what `errors.explain` knows."""
    task = task_named(batch.state, task_id)
    check_request(text, "question", "Ask it in a sentence or two, between quotes.")
    async with batch.open_reviewer(task.planned, batch.new_logs_folder("ask"), say) as reviewer:
        say(f"Asking {reviewer.host.name} about {task_id}")
        text, as_text = reviewer.secrets.mask(text), isinstance(reviewer.host, CommandHost)
        question, files_are_older = await run_sync(_question, batch, task, text, as_text)
        reply = await reviewer.ask(question)
    said, note = _read(reply.text)
    command = None
    if said and note and task.shown_state is ChildState.NEEDS_HUMAN:
        command = shlex.join(["laneway", "retry", batch.layout.slug, task_id, "--note", note])
    fault = reply.fault or (None if said else "Its answer was empty.")
    cost = reviewer.usage.cost_usd
    answer = Answer(
        task_id, text, said or None, fault, question.commit, files_are_older, command, reply.log, cost
    )
    await run_sync(store_opinion, batch.layout, answer)
    return answer


def _question(batch: BatchUnderReview, task: BatchTask, text: str, as_text: bool) -> tuple[Question, bool]:
    """With whether the files are older than the log. Blocking."""
    task_id, recorded_at = task.id, _files_recorded_at(batch, task)
    record = batch.record(task)
    base, commit = batch.files_of(record)
    diff, logs = batch.diff(base, commit), Material("logs.txt", "\n".join(_log_lines(batch, task_id)))
    written = (log.path.stat().st_mtime for log in logs_of(batch.layout, task_id) if log.kind == "executor")
    files_are_older = not task.commit and max(written, default=0) > recorded_at
    earlier = [answer for answer in batch.earlier if isinstance(answer, Answer) and answer.answer]
    prompt = TEMPLATES.get_template("ask.md").render(
        question=text,
        task=next(task for task in batch.report.children if task.task_id == task_id),
        record=record,
        diff=diff,
        logs=logs,
        end_of_logs=logs.text[-_LOG_END:],
        files_are_older=files_are_older,
        earlier=[answer for answer in earlier if answer.task_id == task_id][-MAX_REMEMBERED:],
        as_text=as_text,
    )
    env = reviewer_variables("ask", task_id)
    return Question("ask", commit, prompt, SCHEMA, (diff, logs), env, task.attempts), files_are_older


def _files_recorded_at(batch: BatchUnderReview, task: BatchTask) -> float:
    """A lane's files are recorded after each attempt, and never while its agent runs."""
    if not (path := batch.layout.store(task.id)).exists():
        return 0
    with closing(open_log(path)) as log:
        times = [
            entry.at for entry in log.read() if isinstance(entry.event, AttemptEnded | Snapshotted | Moved)
        ]
    return max(times, default=0)


def _log_lines(batch: BatchUnderReview, task_id: str) -> Iterator[str]:
    for log in logs_of(batch.layout, task_id):
        yield f"==> {log.title(batch.history.timelines[task_id])}"
        yield from (shortened(line, 2000) for line in LogReader().lines(log))


def _read(reply: str) -> tuple[str, str]:
    """The answer, and the note for a retry. Any text is an answer."""
    match decode(reply):
        case {"answer": str(answer), **rest}:
            return printable(answer).strip(), one_line(str(rest.get("retry_note") or ""), _MAX_NOTE)
    text = printable(reply).strip()
    if found := _NOTE_LINE.search(text):
        return text[: found.start()].strip(), one_line(found[1], _MAX_NOTE)
    return text, one_line(f"A reviewer who read your work says: {text}", _MAX_NOTE)
