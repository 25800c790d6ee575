"""Running the executor once in a lane, and taking what it writes for Laneway."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from secrets import token_hex

import trio
from trio.to_thread import run_sync

from kernel import events
from kernel.failure import Cause, Failure
from kernel.record import TaskRecord
from kernel.usage import Session
from lanes.events import EXECUTOR, AgentActive, Spent, Step, StepEntered
from lanes.git.files import delete_tree
from lanes.hosts.protocol import Assignment, Ending, HostResult
from lanes.lane import Lane, Recorder
from lanes.pause import Caller, NoAgent
from lanes.processes.ports import temporary_root
from lanes.processes.supervisor import Supervisor
from lanes.prompts import conflicting_work, executor_prompt, recent_subjects
from lanes.roster import Agent
from lanes.secrets import Secrets
from lanes.task_hosts import TaskHosts
from lanes.templating import templates_in
from lanes.text import listed, printable, shortened
from lanes.workspaces.confining import expanded
from lanes.workspaces.workspace import Role

MAX_QUESTION_BYTES = 16_000
MAX_NOTES_LENGTH = 4000
"""Notes go into prompts, audit records and reports."""
_UNREAD_REST = "More remains than could be read here. Compare the files with the goal to find it."
_TEMPLATES = templates_in("lanes")
_QUESTION_FILE = "question.txt"
_MESSAGE_FILE = "message.txt"
_NOTES_FILE = "notes.txt"
_REST_FILE = "rest.txt"
_FILES = {
    "LANEWAY_QUESTION_FILE": _QUESTION_FILE,
    "LANEWAY_MESSAGE_FILE": _MESSAGE_FILE,
    "LANEWAY_NOTES_FILE": _NOTES_FILE,
    "LANEWAY_REST_FILE": _REST_FILE,
}
_CAUSES = {Ending.FAILED: Cause.HOST_FAILED, Ending.TIMED_OUT: Cause.HOST_TIMEOUT}


def attempt_folder(folder: Path, attempt: int) -> Path:
    """Where the prompts and logs of one attempt are. Attempt 0 is what comes before the first."""
    return folder / f"attempt-{attempt}"


async def execute(
    lane: Lane, hosts: TaskHosts, agent: Agent, folder: Path, to_fix: Failure | None
) -> Failure | NoAgent | None:
    """Run `agent` and take the snapshot.

    The task is then JUDGING, or PARKED with a question, unless the host failed or was busy.
    Raises `HostUnavailable`.
    """
    store, workspace, secrets = lane.store, lane.workspace, lane.workspace.context.secrets
    if await _park_with_question(store, folder, secrets):  # It was asked in a run that was stopped or killed.
        return None
    record = store.record
    if record.lacks_only_proof and not (lane.policy.tests_for(record.intent) or record.has_new_conflicts):
        await store.apply(events.AttemptEnded(finished=True))  # It needs no proof now, so its files stand.
        return None
    briefing = await hosts.briefing()
    await store.apply(events.AttemptStarted())
    record, task_id = store.record, store.record.intent.task_id
    logs = attempt_folder(folder, record.attempts)
    prompt, log, outbox = logs / "prompt.md", logs / "executor.log", Outbox(logs, secrets)

    def prepare() -> dict[str, str]:
        logs.mkdir(parents=True, exist_ok=True)
        workspace.reservation.tmp.mkdir(parents=True, exist_ok=True)
        conflicts = record.conflicts if record.has_new_conflicts else tuple(lane.unresolved())
        shown = replace(record, failure=to_fix, conflicts=conflicts)
        context, repository = workspace.context, workspace.context.repository
        others = conflicting_work(repository, shown) if conflicts else ()
        subjects = recent_subjects(repository, briefing.base or record.files.base, lane.policy)
        text = executor_prompt(
            shown, lane.policy, lane.place.path, hosts.guard_checks, others, subjects, briefing
        )
        if folders := expanded(context.confinement_spec.writable, context.env, repository.root):
            text += _TEMPLATES.get_template("writable.md").render(folders=folders)
        prompt.write_bytes(text.encode(errors="replace"))
        workspace.caches.command_starts()
        env, writable = workspace.agent_environment(record.attempts, prompt), outbox.open(record)
        env["LANEWAY_TASK_ID"] = task_id
        return env | {variable: str(writable / name) for variable, name in _FILES.items()}

    env = await run_sync(prepare)

    def on_activity(activity: str) -> None:
        hosts.notify(AgentActive(task_id, secrets.mask(activity)))

    step = Step.REPAIR if record.repairs or record.exclusive else Step.AGENT
    hosts.notify(StepEntered(task_id, step, record.attempts, str(log), agent.name))
    assignment = Assignment(
        prompt, lane.place.path, env, log, hosts.host_timeout, on_activity, idle_timeout=hosts.idle_timeout
    )
    try:
        async with workspace.hosting(Role.EXECUTOR, *filter(None, [assignment.outbox])) as setting:
            assignment = setting.given_to(assignment)
            outcome = await _in_own_session(agent, workspace.context.supervisor, assignment, store)
        hosts.notify(Spent(task_id, outcome.usage, agent.name))
        if workspace.caches.are_kept and outcome.ending is not Ending.TIMED_OUT:
            await run_sync(workspace.caches.command_has_succeeded)
        outcome = replace(outcome, detail=secrets.mask(outcome.detail))  # It may have come in pieces.
        finished = outcome.ending is Ending.DONE and not await outbox.collect()
        await _keep_words(store, outbox)
        if briefing.continued_in and record.rest and not store.record.rest:
            # Its commit must not tick what a later part, which is still to follow it, has done.
            await store.apply(events.Described(store.record.message, store.record.agents_notes, record.rest))
        await store.apply(events.AttemptEnded(finished, outcome.session, outcome.detail if finished else ""))
    finally:
        # Also when the batch is stopped, so that the lane's branch has the half-done work.
        await outbox.collect()
        with trio.CancelScope(shield=True):
            conflicts = await lane.snapshot()
    has_asked = await _park_with_question(store, folder, secrets)
    agents = hosts.executors if agent in hosts.executors else ()
    outcome = hosts.roster.on_result(agents, agent, outcome, Caller(agent.host.name, task_id))
    if has_asked:
        return None
    if outcome.ending is Ending.UNEXPLAINED:
        hosts.notify(StepEntered(task_id, Step.WAITING, record.attempts))
        return NoAgent()
    if cause := _CAUSES.get(outcome.ending):
        return Failure(cause, outcome.detail, str(log))
    if conflicts:
        detail = f"It worked on another branch, and conflicts with the batch's files in {listed(conflicts)}"
        return Failure(Cause.INTEGRATION_CONFLICT, detail, paths=conflicts)
    return None


async def _in_own_session(
    agent: Agent, supervisor: Supervisor, assignment: Assignment, store: Recorder
) -> HostResult:
    """Run `agent`, which resumes only its own session. A new one is stored as soon as it has an id."""
    owner = "" if agent.name.agent == EXECUTOR.agent else agent.key
    resumed = session if (session := store.record.session) and session.owner == owner else None
    send, receive = trio.open_memory_channel[Session](math.inf)

    async def store_sessions() -> None:
        with trio.CancelScope(shield=True):
            async for began in receive:
                if (owned := replace(began, owner=owner)) != store.record.session:
                    await store.apply(events.SessionBegan(owned))

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(store_sessions)
            with send:
                assignment = replace(assignment, session=resumed, on_session=send.send_nowait)
                outcome = await agent.host.execute(supervisor, assignment)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None  # Callers tell errors apart by their type.
    return replace(outcome, session=outcome.session and replace(outcome.session, owner=owner))


async def _keep_words(store: Recorder, outbox: "Outbox") -> None:
    await outbox.collect()
    if described := outbox.words(store.record):
        await store.apply(described)
    outbox.forget(_NOTES_FILE, _REST_FILE)


async def _park_with_question(store: Recorder, folder: Path, secrets: Secrets) -> bool:
    """Park the task if its last attempt asked something that nobody has been shown."""
    logs = attempt_folder(folder, store.record.attempts)
    outbox = Outbox(logs, secrets)
    await _keep_words(store, outbox)
    failure = Failure(Cause.QUESTION, await outbox.collect(), str(logs / "executor.log"))
    # The record has it already if a kill came between the next two steps.
    if is_new := bool(failure.detail) and failure != store.record.failure:
        await store.apply(events.Parked(failure))
    outbox.forget(*_FILES.values())
    return is_new


@dataclass(frozen=True)
class Outbox:
    """The folder in which an executor leaves its commit message, notes, rest or question.

    An agent may not write in the batch's state, so this is among the system's
    temporary files. That is outside the run's folder, which the next run clears. A link leads to it.
    """

    folder: Path
    """The attempt's folder."""
    secrets: Secrets

    def open(self, record: TaskRecord) -> Path:
        """Return the folder for the agent to write in, which has the notes and the rest so far. Blocking."""
        self._close()
        self.forget(*_FILES.values())  # A task that began again from nothing numbers its attempts again.
        outbox = temporary_root() / f"laneway-outbox-{token_hex(8)}"
        outbox.mkdir(mode=0o700)
        for name, text in ((_NOTES_FILE, record.agents_notes), (_REST_FILE, record.rest)):
            if text:
                (outbox / name).write_text(f"{text}\n", "utf-8")
        self._link.symlink_to(outbox)  # Last, or a kill would look as if the agent had removed those.
        return outbox

    def words(self, record: TaskRecord) -> events.Described | None:
        """Return the message, the notes and the rest that were collected, if the record has others."""

        notes, rest = self.folder / _NOTES_FILE, self.folder / _REST_FILE
        texts = (
            _read(self.folder / _MESSAGE_FILE) or record.message,
            shortened(_read(notes), MAX_NOTES_LENGTH) if notes.exists() else record.agents_notes,
            _read(rest, -1) if rest.exists() else record.rest,
        )
        return (
            None if texts == (record.message, record.agents_notes, record.rest) else events.Described(*texts)
        )

    async def collect(self) -> str:
        """Return the question, or "". It moves into `folder`, and the outbox is removed."""
        if self._link.is_symlink():
            with trio.CancelScope(shield=True):
                await run_sync(self._close)
        return _read(self.folder / _QUESTION_FILE)

    def _close(self) -> None:
        if not self._link.is_symlink():
            return
        outbox = self._link.readlink()
        # Once the system has cleared the outbox away, anyone can make another of its name.
        if outbox.exists() and outbox.lstat().st_uid == os.getuid():
            for name in _FILES.values():
                text = _read_rest(outbox / name) if name == _REST_FILE else _read(outbox / name)
                (self.folder / name).write_text(self.secrets.mask(text), "utf-8")
            with suppress(OSError):
                delete_tree(outbox)
        self._link.unlink()

    def forget(self, *names: str) -> None:
        for name in names:
            (self.folder / name).unlink(missing_ok=True)

    @property
    def _link(self) -> Path:
        return self.folder / "outbox"


def _read_rest(path: Path) -> str:
    """Return the remaining work. It says so if a part is unread, or the goal would count as done too soon."""
    is_whole = not os.path.lexists(path) or (
        path.is_file() and not path.is_symlink() and path.stat().st_size <= MAX_QUESTION_BYTES
    )
    return _read(path) if is_whole else f"{_read(path)}\n{_UNREAD_REST}".strip()


def _read(path: Path, limit: int = MAX_QUESTION_BYTES) -> str:
    if path.is_symlink() or not path.is_file():  # A link may lead to what the agent itself may not read.
        return ""
    with path.open("rb") as file:
        return printable(file.read(limit).decode("utf-8-sig", errors="replace")).strip()
