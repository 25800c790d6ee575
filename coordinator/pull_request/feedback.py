"""`laneway pr --feedback`: turning review threads and failed CI into revisions. It only reads from GitHub."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import trio
from trio.to_thread import run_sync

from coordinator.actions.pushing import FormerHeads, Lease
from coordinator.actions.rebuild import revise
from coordinator.actions.retry import MAX_NOTE_LENGTH
from coordinator.actions.scratch_checks import open_scratch_checks
from coordinator.batch.lookup import open_batch, read_states, task_named
from coordinator.batch.state import BatchState, ChildState
from coordinator.github.ci import Ci, CiResult
from coordinator.github.client import TOKEN_VARIABLES
from coordinator.github.pulls import PullRequest, Pulls
from coordinator.github.reviews import Comment, Thread, requests_for_changes, unresolved_threads
from coordinator.preparation.prepared_run import prepare_run
from coordinator.pull_request.authorship import Authorship
from coordinator.pull_request.body import Body
from coordinator.pull_request.notes import Feedback, HandledFeedback, Kind, feedback_id, note_for
from coordinator.pull_request.session import Session, open_session
from coordinator.pull_request.stack import pushed_layers
from coordinator.refusal import Reason, Refusal
from integration_guard.check_runner import CheckRunner
from integration_guard.events import TaskLanded
from kernel.digest import digest
from kernel.intent import Check, Command
from kernel.locks import file_lock
from lanes.text import one_line, printable, shortened

_MAX_TEXT = 6000
_HUNK_LINES = 12


@dataclass(frozen=True, kw_only=True)
class FeedbackList:
    initiative: str
    number: int
    url: str
    digest: str
    """Of the notes, for `--approve-digest`."""
    feedback: tuple[Feedback, ...]
    """What has not been handled yet."""
    notes: dict[str, str]
    """For each task that is to be revised."""
    checks_running: int
    revised: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    urls: tuple[str, ...] = ()
    """Of every pull request that was read. `number` and `url` are those of the first."""


def read_feedback(
    slug: str, remote: str, *, assign: Mapping[str, str], bisect: Mapping[str, str]
) -> FeedbackList:
    """Changes no task. For an id, `assign` has a task, and `bisect` a command. Raises `Refusal`."""
    handled, former = HandledFeedback(), FormerHeads()
    with open_session(slug, remote, handled.on_event, former.on_event) as session:
        lease = Lease(session.journal.layout, session.remote, former.commits)
        pulls, open_pulls = _open_pulls(session, lease)
        ci, found, running = Ci(pulls.github, pulls.into.full_name), list[Feedback](), 0
        for its_lease, pull in open_pulls:
            reader = _Reader(
                session, pulls, pull, handled.ids | Body.parse(pull.body or "").handled, its_lease
            )
            results = ci.results_of(pull.head.sha)
            running += sum(result.outcome == "running" for result in results)
            its = [*reader.threads(), *reader.reviews(), *reader.failures(ci, results)]
            found += (replace(item, number=pull.number) for item in its)
        # The top of a stack and the batch's own pull request have one commit, and so the same failures.
        found = list({item.id: item for item in found}.values())
        items, notes = _distribute(session, _assigned(found, assign, bisect, session.journal.state))
    pull = open_pulls[0][1]
    return FeedbackList(
        initiative=slug,
        number=pull.number,
        url=pull.html_url,
        digest=digest((slug, list(notes.items()))),
        feedback=tuple(items),
        notes=notes,
        checks_running=running,
        warnings=ci.warnings,
        urls=tuple(request.html_url for _, request in open_pulls),
    )


def revise_with(listed: FeedbackList) -> FeedbackList:
    """Record one revision for each task of the list. Raises `Refusal`."""
    handled, slug = HandledFeedback(), listed.initiative
    with (
        open_batch(slug, None, handled.on_event) as journal,
        file_lock(journal.layout.state / "feedback.lock"),
    ):
        journal.catch_up()
        if any(item.id in handled.ids for item in listed.feedback if item.task_ids):
            detail = "Another command has handled some of this feedback meanwhile."
            raise Refusal(Reason.INVALID_REQUEST, detail, "Run the same command again.")
        for task_id, note in listed.notes.items():
            revise(slug, task_id, note=note)
    return replace(listed, revised=tuple(listed.notes))


def _open_pulls(session: Session, lease: Lease) -> tuple[Pulls, list[tuple[Lease, PullRequest]]]:
    """Return the open pull request of the batch branch, and those of its stack."""
    layout = session.journal.layout
    if not session.pulls:
        detail = f"{session.remote.name} is not on GitHub, and Laneway reads feedback only from there."
        action = f"Pass each comment on with `laneway revise {layout.slug} TASK --note TEXT`."
        raise Refusal(Reason.INVALID_REQUEST, detail, action)
    leases = [lease, *(replace(lease, layer=name) for name in pushed_layers(lease))]
    latest = ((lease, replace(session.pulls, branch=lease.branch).latest()) for lease in leases)
    found = [(lease, pull) for lease, pull in latest if pull and pull.state == "open"]
    if not found:
        detail = f"{layout.branch} has no open pull request in {session.pulls.into.full_name}."
        raise Refusal(Reason.INVALID_REQUEST, detail, f"laneway pr {layout.slug}")
    return session.pulls, sorted(found, key=lambda pair: (pair[0].layer is not None, pair[1].number))


class _Reader:
    """Finds the feedback that is not among `handled`, and the tasks that it is about."""

    def __init__(
        self, session: Session, pulls: Pulls, pull: PullRequest, handled: Collection[str], lease: Lease
    ) -> None:
        self._session, self._pull, self._handled = session, pull, handled
        self._github, self._lease = pulls.github, lease
        self._owner = lease.layer if lease.layer in session.journal.state.tasks else None
        """In a stack, the task whose pull request this is."""
        self._has = cache(session.remote.obtain)  # Another clone may have pushed it, and replaced it since.
        self._authorship = cache(self._read_authorship)

    def threads(self) -> Iterator[Feedback]:
        for thread, comments in unresolved_threads(self._github, self._pull.node_id):
            shown = [comment for comment in comments if comment.is_shown]
            trusted = [comment for comment in shown if comment.is_by_writer]
            line = thread.original_line or thread.line
            where = f"{thread.path}:{line}" if line else thread.path
            if shown and not trusted:
                yield _ignored("thread", where, shown[-1])
            elif new := self._new(trusted):
                first = comments[0]
                hunk = first.diff_hunk.splitlines()[-_HUNK_LINES:]
                parts = [
                    f"{where} in commit {(first.commit or 'unknown')[:12]}",
                    *(shortened(h, 200) for h in hunk),
                ]
                said = (self._said(comment, is_new=comment in new) for comment in shown)
                task_id = self._owner or self._task_of(thread, first)
                yield replace(
                    _from_comment("thread", where, new[-1]),
                    text=self._quoted("\n".join(parts), "\n\n".join(said)),
                    task_ids=(task_id,) if task_id else (),
                    why_not=None if task_id else "no single task wrote this",
                )

    def reviews(self) -> Iterator[Feedback]:
        for review in requests_for_changes(self._github, self._pull.node_id):
            if review.is_shown and not review.is_by_writer:
                yield _ignored("review", "review", review)
            elif review.is_shown and self._new([review]):
                text = self._quoted("Changes requested", self._said(review, is_new=True))
                item = _from_comment("review", "review", review)
                if self._owner:
                    yield replace(item, text=text, task_ids=(self._owner,))
                else:
                    yield replace(item, text=text, why_not="it is about the whole pull request")

    def failures(self, ci: Ci, results: Sequence[CiResult]) -> Iterator[Feedback]:
        head, base, lease = self._pull.head.sha, self._pull.base, self._lease
        # By name, so that a check that is run again on the same commit is no news.
        by_id: dict[str, list[CiResult]] = {}
        for result in results:
            if result.outcome == "failed" and (key := feedback_id(head, result.name)) not in self._handled:
                by_id.setdefault(key, []).append(result)
        on_base = ci.results_of(base.sha) if by_id else []
        ours = lease.remote.repository.resolve(lease.layout.ref)
        is_foreign = by_id and ours and self._has(head) and not lease.is_known(head, ours)
        for key, same_name in by_id.items():
            name, url = same_name[0].name, same_name[0].url
            output = printable("\n".join(map(ci.output_of, same_name)))
            task_ids, why_not = list[str](), "its output points to no task's change"
            if any(result.name == name and result.outcome == "failed" for result in on_base):
                why_not = f"it fails on {base.ref} too"
            elif is_foreign:
                why_not = "it ran on someone else's push: `laneway pr` says how to take that in"
            elif lease.layer and any(
                result.name == name and result.outcome == "running" for result in on_base
            ):
                # The fault may lie in any commit below, whose own pull request is still being checked.
                why_not = f"it is still running on {base.ref}"
            elif self._owner:
                task_ids = [self._owner]
            elif authorship := self._authorship(head):
                task_ids = authorship.of_output(output)
            yield Feedback(
                id=key,
                kind="ci",
                where=one_line(name),
                url=url,
                summary=_last_line(output),
                text=self._quoted(f"{one_line(name)} on commit {head[:12]}", output),
                task_ids=tuple(task_ids),
                why_not=None if task_ids else why_not,
            )

    def _new(self, comments: Sequence[Comment]) -> Sequence[Comment]:
        """Those after the last that was handled."""
        done = (
            place for place, comment in enumerate(comments, 1) if feedback_id(comment.id) in self._handled
        )
        return comments[max(done, default=0) :]

    def _said(self, comment: Comment, *, is_new: bool) -> str:
        if not comment.is_by_writer:
            return "[A comment by someone who may not write to the repository is left out.]"
        return f"{comment.login} wrote{'' if is_new else ' earlier, and you have seen it'}:\n{comment.body}"

    def _quoted(self, heading: str, text: str) -> str:
        text = self._github.without_token(printable(text)).strip()
        lines = "\n".join(shortened(line, _MAX_TEXT // 3) for line in text.split("\n"))
        if len(lines) > _MAX_TEXT:
            # The newest reply and a log's verdict are at the end.
            lines = f"{lines[: _MAX_TEXT // 4]}\n[…some is left out…]\n{lines[-_MAX_TEXT * 3 // 4 :]}"
        return f"{printable(heading)}\n\n{lines}"

    def _task_of(self, thread: Thread, first: Comment) -> str | None:
        """In the commit that the reviewer saw, if that can be had, or else in the pull request's head."""
        authorship = self._authorship(first.commit) if first.commit else None
        start, end = thread.original_start_line, thread.original_line
        if authorship is None:
            authorship, start, end = self._authorship(self._pull.head.sha), thread.start_line, thread.line
        if authorship is None:
            return None
        if thread.diff_side == "LEFT" and (last := first.diff_hunk.rstrip("\r\n").rpartition("\n")[2]):
            return authorship.of_removed_line(thread.path, last[1:])
        if end is None:
            return authorship.of_file(thread.path)
        return authorship.of_lines(thread.path, min(start or end, end), end)

    def _read_authorship(self, commit: str) -> Authorship | None:
        if not self._has(commit):
            return None
        state = self._session.journal.state
        bases = filter(self._has, (state.base_head, self._pull.base.sha))
        return Authorship(self._session.remote.repository, commit, bases, state.tasks)


def _from_comment(kind: Kind, where: str, comment: Comment) -> Feedback:
    return Feedback(
        id=feedback_id(comment.id),
        kind=kind,
        where=one_line(where),
        author=comment.login,
        url=comment.url,
        summary=one_line(comment.body),
    )


def _ignored(kind: Kind, where: str, comment: Comment) -> Feedback:
    """Without its words: an agent may be reading this list too."""
    why_not = "only people who may write to the repository are heard"
    return replace(_from_comment(kind, where, comment), summary="", why_not=why_not)


def _last_line(output: str) -> str:
    """Other than those with which Actions ends every failure."""
    lines = (line for line in reversed(output.splitlines()) if "Process completed with exit code" not in line)
    return one_line(next(filter(str.strip, lines), ""))


def _assigned(
    items: list[Feedback], assign: Mapping[str, str], bisect: Mapping[str, str], state: BatchState
) -> list[Feedback]:
    by_id = {item.id: item for item in items}
    for key in (*assign, *bisect):
        if key not in by_id or not by_id[key].text:
            detail = f"No feedback that a task could get has the id {key!r}."
            raise Refusal(
                Reason.INVALID_REQUEST, detail, f"laneway pr {state.plan.slug} --feedback --dry-run"
            )
    for key, task_id in assign.items():
        by_id[key] = replace(by_id[key], task_ids=(task_named(state, task_id).id,), why_not=None)
    for key, command in bisect.items():
        by_id[key] = trio.run(_bisected, by_id[key], command, state)
    return list(by_id.values())


def _distribute(session: Session, items: list[Feedback]) -> tuple[list[Feedback], dict[str, str]]:
    """Leaves out, for a later time, what a task cannot take now. Also returns each task's note."""
    journal = session.journal
    journal.catch_up()
    states, taken, result = read_states(journal.layout, journal.state), dict[str, list[Feedback]](), []

    def obstacle(task_id: str, item: Feedback) -> str | None:
        if states[task_id] is ChildState.SKIPPED:
            return f"{task_id} has been dropped"
        if journal.state.tasks[task_id].is_found:
            return f"the base has the change of {task_id} already"
        if states[task_id] is not ChildState.COMMITTED or task_id in journal.state.leaving:
            return f"it is for {task_id}, once the batch has run and that has landed again"
        if len(note_for([*taken.get(task_id, ()), item])) > MAX_NOTE_LENGTH and task_id in taken:
            return f"it is for {task_id}, in a further round: one note cannot hold more"
        return None

    for item in items:
        obstacles = {task_id: obstacle(task_id, item) for task_id in item.task_ids}
        able = tuple(task_id for task_id, why in obstacles.items() if why is None)
        for task_id in able:
            taken.setdefault(task_id, []).append(item)
        why_not = None if able else next(iter(obstacles.values()), item.why_not)
        result.append(replace(item, task_ids=able, why_not=why_not))
    return result, {task_id: note_for(its) for task_id, its in taken.items()}


async def _bisected(item: Feedback, command: str, state: BatchState) -> Feedback:
    """`item`, for the task on whose commit `command` starts to fail. A person names it, never a log."""
    prepared = await run_sync(prepare_run, state.plan.slug)
    heads = list(dict.fromkeys([state.base_head, *(step.commit for step in state.line)]))
    check, item = Check(Command.shell(command)), replace(item, task_ids=())
    env = {name: value for name, value in prepared.env.items() if name not in TOKEN_VARIABLES}
    async with open_scratch_checks(replace(prepared, env=env)) as scratch:
        runner = CheckRunner(scratch.checker, scratch.logs, lambda _: None)
        if (verdict := await runner.run_check(state.head, check)).passed:
            return replace(item, why_not="the command to bisect passes here")
        culprit = heads[await runner.first_failure(heads, check)]
    if culprit == state.base_head:
        return replace(
            item, why_not=f"the command to bisect fails on the base too: {one_line(verdict.detail)}"
        )
    landings = {step.commit: step.task_id for step in state.line if isinstance(step, TaskLanded)}
    if culprit not in landings:
        return replace(item, why_not=f"a person's commit broke it, at or before {culprit[:12]}")
    text = f"{item.text}\n\nThis command passes without your change, and fails with it: {command}"
    return replace(item, task_ids=(landings[culprit],), why_not=None, text=text)
