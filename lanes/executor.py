"""One start of the executor in a lane."""

from dataclasses import replace
from pathlib import Path

import trio

from kernel import events
from kernel.failure import Cause, Failure
from lanes.crew import Crew
from lanes.hosts.protocol import Assignment, Ending
from lanes.lane import Lane
from lanes.notices import AgentActive, Spent, Step, StepEntered
from lanes.prompts import executor_prompt
from lanes.text import printable

MAX_QUESTION_BYTES = 16_000
_CAUSES = {Ending.FAILED: Cause.HOST_FAILED, Ending.TIMED_OUT: Cause.HOST_TIMEOUT}


def attempt_folder(folder: Path, attempt: int) -> Path:
    """Where the prompts and logs of one attempt are. Attempt 0 is what comes before the first."""
    return folder / f"attempt-{attempt}"


async def execute(lane: Lane, crew: Crew, folder: Path, to_mend: Failure | None) -> Failure | None:
    """Run the executor and take the snapshot. The task is then JUDGING, unless the host failed or was busy.

    Raises `HostUnavailable`.
    """
    store, workspace = lane.store, lane.workspace
    store.apply(events.AttemptStarted())
    record, task_id = store.record, store.record.intent.task_id
    logs = attempt_folder(folder, record.attempts)
    logs.mkdir(parents=True, exist_ok=True)
    prompt, log = logs / "prompt.md", logs / "executor.log"
    text = executor_prompt(replace(record, failure=to_mend), lane.policy, lane.place.path, crew.guard_checks)
    prompt.write_bytes(text.encode(errors="replace"))
    # In TMPDIR, since an agent's own sandbox may let it write nowhere else outside the lane.
    question_file = workspace.berth.tmp / f"laneway-question-{record.attempts}.txt"
    question_file.parent.mkdir(parents=True, exist_ok=True)
    env = await workspace.agent_environment(record.attempts, prompt)
    env |= {"LANEWAY_TASK_ID": task_id, "LANEWAY_QUESTION_FILE": str(question_file)}

    def on_activity(activity: str) -> None:
        crew.notify(AgentActive(task_id, activity))

    step = Step.REPAIR if record.repairs else Step.AGENT
    crew.notify(StepEntered(task_id, step, record.attempts, str(log)))
    assignment = Assignment(prompt, lane.place.path, env, log, crew.host_timeout, on_activity, record.session)
    try:
        outcome = await crew.executor.execute(workspace.site.supervisor, assignment)
        question = _read_question(question_file)
        finished = outcome.ending is Ending.DONE and not question
        store.apply(events.AttemptEnded(finished, outcome.session, outcome.detail if finished else ""))
        crew.notify(Spent(task_id, outcome.usage))
    finally:
        # Also when the batch is stopped, so that the lane's branch has the half-done work.
        with trio.CancelScope(shield=True):
            await lane.snapshot()
    crew.pause.heed(outcome)
    if question:
        return Failure(Cause.QUESTION, question, str(log))
    if cause := _CAUSES.get(outcome.ending):
        return Failure(cause, outcome.detail, str(log))
    return None


def _read_question(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return printable(file.read(MAX_QUESTION_BYTES).decode("utf-8-sig", errors="replace")).strip()
