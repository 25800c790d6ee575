"""Any program as a host: the prompt on standard input, and the exit status as its result."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from lanes.hosts.protocol import Assignment, Ending, HostResult
from lanes.processes.supervisor import Job, Supervisor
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

        return await self._run(supervisor, assignment, show_last_line)

    async def answer(self, supervisor: Supervisor, assignment: Assignment, schema: str) -> HostResult:
        printed = bytearray()

        def collect(chunk: bytes) -> None:
            if len(printed) <= MAX_ANSWER_BYTES:
                printed.extend(chunk)

        result = await self._run(supervisor, assignment, collect)
        if len(printed) > MAX_ANSWER_BYTES:
            return HostResult(Ending.FAILED, f"The command printed more than {MAX_ANSWER_BYTES} bytes.")
        return replace(result, answer=printed.decode("utf-8-sig", errors="replace"))

    async def _run(
        self, supervisor: Supervisor, assignment: Assignment, on_stdout: Callable[[bytes], None]
    ) -> HostResult:
        job = Job(
            ["sh", "-c", self.command],
            assignment.cwd,
            assignment.env,
            assignment.log,
            assignment.timeout,
            stdin=assignment.prompt,
            on_stdout=on_stdout,
            idle_timeout=assignment.idle_timeout,
        )
        ended = await supervisor.run(job)
        ending = _ENDINGS.get(ended.status, Ending.FAILED)
        stated = _RETRY_AFTER.findall(ended.tail) if ending is Ending.BUSY else []
        detail = f"The command {ended}.\n{ended.tail}".strip()
        return HostResult(ending, detail, retry_after=float(stated[-1]) if stated else None)
