"""The review wave: every angle at once, each in a throw-away checkout of its own."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import trio
from trio.to_thread import run_sync

from kernel.events import Reviewed
from kernel.evidence import ReviewEvidence
from kernel.failure import Cause, Failure
from kernel.finding import Claim
from kernel.record import TaskRecord
from lanes.crew import Crew
from lanes.hosts.protocol import Assignment, Ending, Host, Outcome
from lanes.notices import AgentActive, Spent
from lanes.prompts import reviewer_prompt
from lanes.review_verdict import SCHEMA, UnreadableVerdict, read_verdict
from lanes.scratch import scratch_checkout
from lanes.site import Site

MAX_INLINE_DIFF = 100_000
DIFF_FILE = "LANEWAY_REVIEW.diff"
_TRIES = 2


@dataclass(frozen=True)
class Wave:
    site: Site
    crew: Crew
    reviewer: Host
    record: TaskRecord
    scratch: Path
    logs: Path

    async def run(self) -> Reviewed | Failure:
        """A verdict from every angle, or else no evidence at all. Raises `HostUnavailable`."""
        files = self.record.files
        diff = await run_sync(self.site.repository.patch, files.base, files.commit)
        results: dict[str, list[Claim] | Failure] = {}

        async def review(angle: str) -> None:
            results[angle] = await self._review(angle, diff)

        async with trio.open_nursery() as nursery:
            for angle in self.crew.angles:
                nursery.start_soon(review, angle)
        claims: list[Claim] = []
        for angle in self.crew.angles:
            if isinstance(result := results[angle], Failure):
                return result
            claims += result
        return Reviewed(ReviewEvidence(self.record.binding, self.crew.angles), tuple(claims))

    async def _review(self, angle: str, diff: str) -> list[Claim] | Failure:
        items = {item.id for item in self.record.intent.acceptance}
        for _ in range(_TRIES):
            outcome, log = await self._ask(angle, diff)
            fault = outcome.detail
            if outcome.ending is Ending.DONE:
                try:
                    return read_verdict(outcome.answer, angle, items)
                except UnreadableVerdict as error:
                    fault = str(error)
        return Failure(
            Cause.REVIEW_INCOMPLETE, f"The review from the angle {angle} gave no verdict.\n{fault}", str(log)
        )

    async def _ask(self, angle: str, diff: str) -> tuple[Outcome, Path]:
        crew, record, task_id = self.crew, self.record, self.record.intent.task_id
        inline = diff if len(diff) <= MAX_INLINE_DIFF else None
        self.logs.mkdir(parents=True, exist_ok=True)
        prompt = self.logs / f"review-{angle}.md"
        text = reviewer_prompt(record, angle, crew.directive, diff=inline, diff_file=DIFF_FILE)
        prompt.write_bytes(text.encode(errors="replace"))
        path = self.scratch / f"review-{task_id}" / angle
        async with scratch_checkout(self.site, path, record.files.commit) as checkout:
            if inline is None:
                (path / DIFF_FILE).unlink(missing_ok=True)
                (path / DIFF_FILE).write_bytes(diff.encode())
            env = checkout.environment | self.site.repository.agent_identity
            env |= {"LANEWAY_TASK_ID": task_id, "LANEWAY_ATTEMPT": str(record.attempts)}
            env |= {"LANEWAY_PROMPT_FILE": str(prompt), "LANEWAY_REVIEW_ANGLE": angle}

            def on_activity(text: str) -> None:
                crew.notify(AgentActive(task_id, f"{angle}: {text}"))

            while True:
                await crew.pause.wait()
                names = (self.logs / f"review-{angle}-{number}.log" for number in itertools.count(1))
                log = next(name for name in names if not name.exists())
                assignment = Assignment(prompt, path, env, log, crew.host_timeout, on_activity)
                outcome = await self.reviewer.answer(self.site.supervisor, assignment, SCHEMA)
                crew.notify(Spent(task_id, outcome.usage))
                crew.pause.heed(outcome)
                if outcome.ending is not Ending.BUSY:
                    return outcome, log
