"""`laneway review`: what the lanes made together, read from every angle. It blocks nothing."""

import posixpath
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

import trio
from trio.to_thread import run_sync

from coordinator.actions.read_only_agent import Material, Question
from coordinator.batch.lookup import task_named
from coordinator.batch.opinions import AngleResult, BranchReview, ReviewFinding, store_opinion
from coordinator.opinions.batch_under_review import TEMPLATES, BatchUnderReview, reviewer_variables
from coordinator.plan import run_command
from coordinator.refusal import Reason, Refusal
from kernel.finding import Claim, Severity
from lanes.git.authors import blame, changes_to
from lanes.review import SCHEMA, UnreadableVerdict, read_verdict
from lanes.text import one_line

_CONFIDENCES = ("high", "medium", "low")


async def review(batch: BatchUnderReview, task_id: str | None, say: Callable[[str], None]) -> BranchReview:
    """Of the whole branch, or of the commit of `task_id`. Raises what `errors.explain` knows."""
    task = None if task_id is None else task_named(batch.state, task_id).planned
    base, commit = await run_sync(_range, batch, task_id)
    questions = await run_sync(_questions, batch, task_id, base, commit)
    results: dict[str, AngleResult] = {}
    claims: dict[str, list[Claim]] = defaultdict(list)

    async def review_from(angle: str) -> None:
        reply = await reviewer.ask(questions[angle])
        fault = reply.fault
        try:
            if not fault:
                found = read_verdict(reply.text, angle, ())
                claims[angle] = [_relative(claim, reply.checkout) for claim in found]
        except UnreadableVerdict as error:
            fault = str(error)
        results[angle] = AngleResult(angle, fault, reply.log)

    async with batch.open_reviewer(task, batch.new_logs_folder("review"), say) as reviewer:
        say(f"Asking {reviewer.host.name} for a review: {', '.join(questions)}")
        async with trio.open_nursery() as nursery:
            for angle in questions:
                nursery.start_soon(review_from, angle)
    ordered = [claim for angle in questions for claim in claims[angle]]
    findings = await run_sync(_findings, batch, ordered, task_id, commit)
    angles = tuple(results[angle] for angle in questions)
    done = BranchReview(task_id, base, commit, batch.head, angles, findings, reviewer.usage.cost_usd)
    await run_sync(store_opinion, batch.layout, done)
    return done


def _range(batch: BatchUnderReview, task_id: str | None) -> tuple[str, str]:
    slug = batch.layout.slug
    if task_id is None:
        if batch.head == batch.state.base_head:
            detail = f"Nothing has landed on {batch.layout.branch}, so there is nothing to review."
            raise Refusal(Reason.INVALID_REQUEST, detail, run_command(slug))
        return batch.state.base_head, batch.head
    if commit := batch.commits.get(task_id):
        return commit.parents[0], commit.id
    detail = f"{task_id} has no commit on {batch.layout.branch} to review."
    raise Refusal(Reason.INVALID_REQUEST, detail, f"laneway ask {slug} {task_id} 'What is wrong with it?'")


def _questions(batch: BatchUnderReview, task_id: str | None, base: str, commit: str) -> dict[str, Question]:
    batch_tasks = batch.state.tasks
    landed = [task_id] if task_id else list(batch.commits)
    records = [batch.record(batch_tasks[landed_id]) for landed_id in landed]
    others = [] if task_id else [task.planned for task in batch_tasks.values() if not task.commit]
    tasks = Material("tasks.md", TEMPLATES.get_template("tasks.md").render(records=records, others=others))
    diff, questions = batch.diff(base, commit), {}
    for angle in batch.settings.angles:
        prompt = TEMPLATES.get_template("review.md").render(
            task_id=task_id,
            title=batch.state.plan.title,
            context=batch.state.plan.context,
            is_alone=len(batch.settings.angles) == 1,
            angle=angle,
            directive=batch.settings.review_directive,
            tasks=tasks,
            diff=diff,
        )
        env = reviewer_variables("review", task_id, angle)
        questions[angle] = Question(angle, commit, prompt, SCHEMA, (tasks, diff), env)
    return questions


def _relative(claim: Claim, checkout: str) -> Claim:
    """Agents often name a file by its full path."""
    path, body = (claim.path or "").removeprefix(f"{checkout}/"), claim.body.replace(f"{checkout}/", "")
    return replace(claim, path=path and posixpath.normpath(path), body=body)


def _findings(
    batch: BatchUnderReview, claims: Iterable[Claim], reviewed: str | None, commit: str
) -> tuple[ReviewFinding, ...]:
    """The worst and surest first. What several angles said in the same words is one finding."""
    alike: dict[object, list[Claim]] = defaultdict(list)
    for claim in sorted(claims, key=_rank):
        alike[claim.path, claim.line, claim.body].append(claim)
    return tuple(_finding(batch, group, reviewed, commit) for group in alike.values())


def _rank(claim: Claim) -> tuple[int, int, str, int]:
    severity, confidence = list(Severity).index(claim.severity), _CONFIDENCES.index(claim.confidence)
    return severity, confidence, claim.path or "", claim.line or 0


def _finding(batch: BatchUnderReview, alike: list[Claim], reviewed: str | None, commit: str) -> ReviewFinding:
    claim, git, path = alike[0], batch.repository.git, alike[0].path or ""
    tasks: dict[str | None, str] = {commit.id: task_id for task_id, commit in batch.commits.items()}
    revisions = f"{batch.state.base_head}..{commit}"
    changed_by = next((task_id for task_id in changes_to(git, revisions, path) if task_id in tasks), None)
    written_by = blame(git, path, revisions).get(claim.line or 0, changed_by)
    # A task can cause a fault at a line that it did not write, for example by deleting the one before.
    to_revise = tasks.get(written_by) or reviewed or tasks.get(changed_by)
    note = f"A review found this in {claim}" + (f" It shows with: {claim.trigger}" if claim.trigger else "")
    command = ["laneway", "revise", batch.layout.slug, to_revise or "", "--note", one_line(note, 2000)]
    return ReviewFinding(
        tasks.get(written_by),
        path,
        claim.line,
        claim.severity,
        claim.confidence,
        tuple(dict.fromkeys(claim.angle for claim in alike)),
        claim.body,
        claim.trigger,
        claim.caller_chain,
        claim.violated,
        shlex.join(command) if to_revise else None,
    )
