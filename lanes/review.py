"""The review: every angle at once, each in a throw-away checkout of its own."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, Self

import trio
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from trio.to_thread import run_sync

from kernel.events import Reviewed
from kernel.evidence import ReviewEvidence
from kernel.failure import Cause, Failure
from kernel.finding import Claim, Severity
from kernel.record import TaskRecord
from kernel.usage import Usage
from lanes.asking import Answerers, require_every_key
from lanes.events import AgentActive, Spent, Step, StepEntered
from lanes.git.errors import GitError
from lanes.git.repository import Repository
from lanes.hosts.protocol import Assignment, Ending, HostResult
from lanes.pause import Caller, NoAgent
from lanes.prompts import read_specs, reviewer_prompt
from lanes.roster import Agent
from lanes.task_hosts import TaskHosts
from lanes.text import one_line, printable
from lanes.verdict import FILE_PATCH
from lanes.workspaces.context import Context
from lanes.workspaces.workspace import scratch_checkout


class UnreadableVerdict(ValueError):
    pass


class _Finding(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, json_schema_extra=require_every_key)

    path: str
    line: int | None = None
    severity: Literal["critical", "major", "minor"]
    confidence: Literal["high", "medium", "low"]
    body: str
    trigger: str | None = None
    caller_chain: list[str] | None = None
    violated: str | None = None
    acceptance_id: str | None = None

    @model_validator(mode="after")
    def _has_evidence(self) -> Self:
        evidence = (self.trigger, "".join(self.caller_chain or ()), self.violated)
        if self.severity != "minor" and not all(part and part.strip() for part in evidence):
            raise ValueError("a blocking finding needs trigger, caller_chain and violated")
        return self


class _Verdict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    findings: list[_Finding]


SCHEMA = json.dumps(_Verdict.model_json_schema())


def _refuse_repeats(pairs: list[tuple[str, object]]) -> None:
    """Of two equal keys the last would win, and an empty `findings` would erase a full one."""
    if len(dict(pairs)) < len(pairs):
        raise UnreadableVerdict("Its answer is no verdict: it has one key twice.")


def read_verdict(answer: str, angle: str, acceptance_ids: Collection[str]) -> list[Claim]:
    """The findings in a reviewer's `answer`. Raises `UnreadableVerdict`."""
    try:
        verdict = _Verdict.model_validate_json(answer)
    except ValidationError as error:
        first = error.errors()[0]
        fault = f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
        raise UnreadableVerdict(f"Its answer is no verdict ({fault}): {one_line(answer, 400)!r}") from error
    json.loads(answer, object_pairs_hook=_refuse_repeats)
    return [
        Claim(
            angle,
            Severity(finding.severity),
            printable(finding.body),
            one_line(finding.path, 1024),
            finding.line,
            printable(finding.trigger or ""),
            tuple(map(printable, finding.caller_chain or ())),
            printable(finding.violated or ""),
            # An item that the task does not have cannot refute the finding, which blocks all the same.
            finding.acceptance_id if finding.acceptance_id in acceptance_ids else None,
            finding.confidence,
        )
        for finding in verdict.findings
    ]


MAX_INLINE_DIFF = 100_000


@dataclass(frozen=True)
class Review:
    context: Context
    hosts: TaskHosts
    record: TaskRecord
    grown: tuple[str, ...]
    scratch: Path
    logs: Path

    async def run(self) -> tuple[Reviewed, Failure | None] | NoAgent:
        """What the reviewers found, and why that is no evidence, if it is none.

        Raises `HostUnavailable`.
        """
        files = self.record.files
        diff = await run_sync(legible_diff, self.context.repository, files.base, files.commit)
        verdicts: dict[str, list[Claim]] = {}
        failures: dict[str, Failure] = {}

        async def review(angle: str) -> None:
            if isinstance(result := await self._review(angle, diff), Failure):
                failures[angle] = result
            elif result is not None:
                verdicts[angle] = result

        while left := [angle for angle in self.hosts.angles if angle not in (*verdicts, *failures)]:
            async with trio.open_nursery() as nursery:
                for angle in left:
                    nursery.start_soon(review, angle)
            if not (verdicts or failures):
                self.hosts.notify(StepEntered(self.record.intent.task_id, Step.WAITING, self.record.attempts))
                return NoAgent()
        angles = tuple(angle for angle in self.hosts.angles if angle in verdicts)
        claims = tuple(claim for angle in angles for claim in verdicts[angle])
        failure = next((failures[angle] for angle in self.hosts.angles if angle in failures), None)
        return Reviewed(ReviewEvidence(self.record.binding, angles), claims, failure is None), failure

    async def _review(self, angle: str, diff: str) -> list[Claim] | Failure | None:
        """None if the reviewer is paused, or did not get going and nobody can be blamed for that yet."""
        summary = f"The review from the angle {angle} gave no verdict."
        try:
            outcome, log = await self._ask(angle, diff)
            # Only silence is asked about again. Words that are no verdict may have been an objection.
            if outcome.ending in (Ending.DONE, Ending.FAILED) and not outcome.answer.strip():
                outcome, log = await self._ask(angle, diff)
        except GitError as error:
            return Failure(Cause.REVIEW_INCOMPLETE, f"{summary}\nThe change cannot be checked out: {error}")
        if outcome.ending is Ending.UNEXPLAINED:
            return None
        fault = outcome.detail
        if outcome.ending is Ending.DONE:
            try:
                item_ids = {item.id for item in self.record.intent.acceptance}
                return read_verdict(outcome.answer, angle, item_ids)
            except UnreadableVerdict as error:
                fault = str(error)
        return Failure(Cause.REVIEW_INCOMPLETE, f"{summary}\n{fault}", str(log))

    async def _ask(self, angle: str, diff: str) -> tuple[HostResult, Path]:
        hosts, record, task_id = self.hosts, self.record, self.record.intent.task_id
        inline = diff if len(diff) <= MAX_INLINE_DIFF else None
        self.logs.mkdir(parents=True, exist_ok=True)
        prompt = self.logs / f"review-{angle}.md"
        # Named after the tree, it is no file of that tree.
        diff_file = f"laneway-review-{record.files.tree[:12]}.diff"
        specs = await run_sync(read_specs, self.context.repository, record, self.context.setup_spec.copies)
        text = reviewer_prompt(
            record,
            angle,
            hosts.directive,
            diff=inline,
            diff_file=diff_file,
            specs=specs,
            grown=self.grown,
            briefing=await hosts.briefing(),
            is_alone=len(hosts.angles) == 1,
        )
        prompt.write_bytes(text.encode(errors="replace"))
        path = self.scratch / f"review-{task_id}" / angle
        async with scratch_checkout(self.context, path, record.files.commit) as checkout:
            if inline is None:
                (path / diff_file).write_bytes(diff.encode())
            env = await run_sync(checkout.agent_environment, record.attempts, prompt)
            env |= {"LANEWAY_TASK_ID": task_id, "LANEWAY_REVIEW_ANGLE": angle}

            def on_activity(text: str) -> None:
                hosts.notify(AgentActive(task_id, f"{angle}: {text}"))

            def on_spent(agent: Agent, usage: Usage) -> None:
                hosts.notify(Spent(task_id, usage, agent.name))

            log = self.logs / f"review-{angle}"
            assignment = Assignment(
                prompt, path, env, log, hosts.host_timeout, on_activity, idle_timeout=hosts.idle_timeout
            )
            restore = partial(checkout.restore, record.files.commit, [diff_file])
            answerers = Answerers(hosts.roster, hosts.reviewers, on_spent, holds_slot=True)
            return await answerers.ask(checkout, assignment, SCHEMA, Caller("", task_id, angle), restore)


def legible_diff(repository: Repository, old: str, new: str, *pathspecs: str) -> str:
    """Blocking."""
    return "".join(map(_legible, FILE_PATCH.split(repository.patch(old, new, *pathspecs, as_text=True))))


def _legible(file_diff: str) -> str:
    """Only a file's bytes decide that it is binary. One NUL in a comment does not hide a source file."""
    if "\0" in file_diff and "\N{REPLACEMENT CHARACTER}" in file_diff:
        return file_diff.partition("\n@@ ")[0] + "\nThis file is binary, or was, and is not shown.\n"
    return file_diff.replace("\0", "\N{SYMBOL FOR NULL}")
