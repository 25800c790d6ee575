"""Any program as a host: the prompt on standard input, and the exit status as its result."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from trio.to_thread import run_sync

from lanes.hosts.own_state import with_own_state
from lanes.hosts.protocol import Assignment, Ending, HostResult
from lanes.processes.supervisor import Exit, Job, Supervisor
from lanes.text import one_line

MAX_ANSWER_BYTES = 1_000_000
_ENDINGS = {0: Ending.DONE, os.EX_TEMPFAIL: Ending.BUSY, None: Ending.TIMED_OUT}
_RETRY_AFTER = re.compile(
    r"^[ \t]*Retry-After:[ \t]*(\d{1,10}(?:\.\d+)?)[ \t]*$", re.IGNORECASE | re.MULTILINE
)


@dataclass
class CommandHost:
    command: str
    name: str = "command"
    reports_cost: bool = False

    async def execute(self, supervisor: Supervisor, assignment: Assignment) -> HostResult:
        def show_last_line(chunk: bytes) -> None:
            if line := one_line(chunk[-400:].decode(errors="replace").rstrip().rpartition("\n")[2]):
                assignment.on_activity(line)

        return _result(await self._run(supervisor, assignment, show_last_line))

    async def answer(self, supervisor: Supervisor, assignment: Assignment, schema: str) -> HostResult:
        printed = bytearray()

        def collect(chunk: bytes) -> None:
            if len(printed) <= MAX_ANSWER_BYTES:
                printed.extend(chunk)

        ended = await self._run(supervisor, assignment, collect)
        result = _result(ended)
        # It has answered, and its status is only that of a write which a reader is refused.
        if ended.refusal and printed.strip() and result.ending is Ending.FAILED:
            result = replace(result, ending=Ending.DONE)
        if len(printed) > MAX_ANSWER_BYTES:
            return HostResult(Ending.FAILED, f"The command printed more than {MAX_ANSWER_BYTES} bytes.")
        return replace(result, answer=printed.decode("utf-8-sig", errors="replace"))

    async def _run(
        self, supervisor: Supervisor, assignment: Assignment, on_stdout: Callable[[bytes], None]
    ) -> Exit:
        job = Job(
            ["sh", "-c", self.command],
            assignment.cwd,
            assignment.env,
            assignment.log,
            assignment.timeout,
            stdin=assignment.prompt,
            on_stdout=on_stdout,
            idle_timeout=assignment.idle_timeout,
            confinement=await run_sync(
                with_own_state, assignment.confinement, [self.command], assignment.env
            ),
        )
        return await supervisor.run(job)


def _result(ended: Exit) -> HostResult:
    ending = _ENDINGS.get(ended.status, Ending.FAILED)
    stated = _RETRY_AFTER.findall(ended.tail) if ending is Ending.BUSY else []
    detail = f"The command {ended}.\n{ended.tail}".strip()
    return HostResult(ending, detail, retry_after=float(stated[-1]) if stated else None)
