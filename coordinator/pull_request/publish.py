"""`laneway pr`: pushing the batch, and opening or updating its one pull request."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from coordinator.actions.pushing import FormerHeads, Lease, push
from coordinator.batch.lookup import lacks_commits
from coordinator.batch.report import Report
from coordinator.batch.state import BatchState, ChildState
from coordinator.github.client import GitHubError
from coordinator.github.pulls import MAX_TITLE, PullRequest, Pulls
from coordinator.plan import run_command
from coordinator.pull_request.body import Body
from coordinator.pull_request.failed_sweep import FailedSweep, FailedSweeps
from coordinator.pull_request.notes import HandledFeedback
from coordinator.pull_request.session import Session, open_session
from coordinator.refusal import Reason, Refusal, State
from coordinator.views.documents.render import MAX_MARKDOWN_BYTES, markdown
from coordinator.views.documents.report_data import report_data_of
from coordinator.views.history import History
from coordinator.views.terminal.summary import report_now
from lanes.text import one_line, printable


@dataclass(frozen=True, kw_only=True)
class Published:
    initiative: str
    remote: str
    head: str
    pushed: tuple[str, ...] = ()
    """The branches that moved on the remote."""
    pull_request: Literal["opened", "updated", "unchanged", "merged"] | None = None
    """None if the remote is not on GitHub."""
    number: int | None = None
    url: str | None = None
    title: str
    body: str = ""
    warnings: tuple[str, ...] = ()


def publish(
    slug: str, remote: str, *, base: str | None, draft: bool, overwrite: str | None, allow_failed_sweep: bool
) -> Published:
    """Raises `Refusal`."""
    history, former, handled, sweeps = History(), FormerHeads(), HandledFeedback(), FailedSweeps()
    listeners = history.on_event, former.on_event, handled.on_event, sweeps.on_event
    with open_session(slug, remote, *listeners) as session:
        journal, pulls = session.journal, session.pulls
        layout, state = journal.layout, journal.state
        latest = pulls.latest() if pulls else None
        # From here on the journal is not read again, so the body describes the very commit that is pushed.
        report = report_now(journal, history)
        title = one_line(state.plan.title, MAX_TITLE) or slug
        result = Published(initiative=slug, remote=remote, head=state.head, title=title)
        if latest and latest.merged_at and latest.head.sha == state.head:
            return _with_pull(result, "merged", latest)
        _check_pushable(session, report)
        if (failed := sweeps.against(state.head)) and not allow_failed_sweep:
            raise _sweep_failed(failed, state)
        warnings = [_in_words(failed, state.head)] if failed else []
        # The report tells only of the last run, which may have ended before its sweep.
        alert = "".join(f"> [!WARNING]\n> {warning}\n\n" for warning in warnings)
        data = report_data_of(layout, report, history)

        def describe(limit: int) -> str:
            return alert + markdown(data, limit - len(alert))

        pushed = push(Lease(layout, session.remote, former.commits), state.head, overwrite)
        if report.state is not State.COMPLETED:
            warnings.append(f"The batch is not complete: see `laneway status {slug}`.")
        result = replace(result, pushed=tuple(pushed), warnings=tuple(warnings))
        if not pulls:
            return replace(result, body=describe(MAX_MARKDOWN_BYTES))
        try:
            return _open_or_update(
                session, pulls, result, report, describe, handled.ids, base=base, draft=draft
            )
        except GitHubError as error:
            raise GitHubError(f"{layout.branch} is pushed, but {error}", error.recovery_action) from None


def _check_pushable(session: Session, report: Report) -> None:
    layout, state, repository = session.journal.layout, session.journal.state, session.remote.repository
    is_running, finish = report.state is State.RUNNING, f"Run `{run_command(layout.slug)}`"
    action = f"{'Wait for the running batch' if is_running else finish}, then run this again."
    if lacks_commits(layout, state):
        detail = f"{layout.branch} has a sync, drop or revision that is not finished."
        if report.state is State.NEEDS_HUMAN:
            detail, action = f"{detail} {report.detail}", report.recovery_action or action
    elif report.reason is Reason.LINEAGE_BROKEN:
        detail, action = report.detail or "", report.recovery_action or action
    elif not (tip := repository.resolve(layout.ref)):
        detail, action = f"{layout.branch} has been deleted.", f"laneway status {layout.slug}"
    elif tip != state.head and not is_running:
        detail = f"{layout.branch} has commits that no run has checked, up to {tip[:12]}."
    elif state.head == state.base_head:
        detail = f"{layout.branch} has no commit that its base lacks, so there is nothing to push."
        action = f"laneway status {layout.slug}"
    else:
        return
    raise Refusal(Reason.INVALID_REQUEST, detail, action)


def _in_words(failed: FailedSweep, head: str) -> str:
    since = "" if failed.commit == head else ", and none has passed since"
    return f"The final sweep failed on {failed.commit[:12]}{since}."


def _sweep_failed(failed: FailedSweep, state: BatchState) -> Refusal:
    detail = f"{_in_words(failed, state.head)} Nothing was pushed.\n{failed.detail}"
    fix = failed.recovery_action if failed.commit == state.head else None
    fix = fix or f"Let `{run_command(state.plan.slug)}` finish its sweep."
    action = f"{fix} Then run this again. To push the branch as it is, pass --allow-failed-sweep."
    return Refusal(Reason.FINAL_CHECK_FAILED, printable(detail), action, state=State.NEEDS_HUMAN)


def _open_or_update(
    session: Session,
    pulls: Pulls,
    result: Published,
    report: Report,
    describe: Callable[[int], str],
    handled: Collection[str],
    *,
    base: str | None,
    draft: bool,
) -> Published:
    state, warnings = session.journal.state, list(result.warnings)
    repository = session.remote.repository
    closes = list(_closing_lines(state, report, pulls.into.full_name))
    latest = pulls.latest()  # Again, since a person may have edited the body during the push.
    pull = latest if latest and latest.state == "open" else None
    body = Body.parse(pull.body or "" if pull else "").around(describe, closes, handled)
    if body is None:
        warnings.append("The body is left as it was: what people wrote there leaves no room for the report.")
    if pull is None:
        base = base or _base_branch(session) or pulls.into.default_branch
        pull = pulls.open(result.title, body or "", base, draft=draft)
        result = _with_pull(result, "opened", pull)
        if pulls.into.parent and pulls.into == pulls.source:
            warnings.append(
                f"It is inside the fork {pulls.into.full_name}. For one in {pulls.into.parent}, run this"
                f" again with GITHUB_REPOSITORY={pulls.into.parent}."
            )
        if latest and not latest.merged_at:
            warnings.append(f"An earlier pull request of this branch was closed: {latest.html_url}")
        elif latest and _is_unsynced(session, latest):
            warnings.append(
                f"Part of it was merged in {latest.html_url}. `laneway sync` takes that part out."
            )
    else:
        wanted = {"body": (body, (pull.body or "").replace("\r\n", "\n")), "base": (base, pull.base.ref)}
        changes = {key: new for key, (new, old) in wanted.items() if new and new != old}
        pull = pulls.update(pull, **changes) if changes else pull
        result = _with_pull(result, "updated" if changes or result.pushed else "unchanged", pull)
        if draft and not pull.draft:
            warnings.append("--draft is only for a new pull request. Convert this one on its page.")
    if closes and pull.base.ref != pulls.into.default_branch:
        warnings.append(
            f"GitHub closes the tasks' issues only with a merge into {pulls.into.default_branch}."
        )
    # Not `pull.base.sha`, which GitHub may not have brought up to date.
    fetched = repository.refs(f"refs/remotes/*/{pull.base.ref}")
    if pulls.source != pulls.into and len(fetched) > 1:
        fetched.pop(f"refs/remotes/{session.remote.name}/{pull.base.ref}", None)  # The fork's own.
    if fetched and not any(repository.is_ancestor(state.base_head, each) for each in fetched.values()):
        warnings.append(
            f"The batch began from {state.base_head[:12]}, which {pull.base.ref} on GitHub lacks."
            " The pull request shows those commits too."
        )
    return replace(result, warnings=tuple(warnings))


def _is_unsynced(session: Session, merged: PullRequest) -> bool:
    """Whether the batch is still on the base that `merged` had, however it was revised since."""
    base = session.journal.state.base_head
    return base != merged.head.sha and session.remote.repository.is_ancestor(base, merged.head.sha)


def _base_branch(session: Session) -> str | None:
    """The branch that the batch follows, without the name of its remote."""
    repository, name = session.remote.repository, session.journal.state.base_ref
    if not name or repository.resolve(f"refs/heads/{name}"):
        return name
    return name.partition("/")[2] if repository.resolve(f"refs/remotes/{name}") else None


def _closing_lines(state: BatchState, report: Report, into: str) -> Iterator[str]:
    home = state.plan.github_repository or ""
    for child in report.children:
        if child.state is ChildState.COMMITTED and (issue := state.children[child.task_id].task.issue):
            yield f"Closes {'' if home.lower() == into.lower() else home}#{issue}"


def _with_pull(
    result: Published, what: Literal["opened", "updated", "unchanged", "merged"], pull: PullRequest
) -> Published:
    return replace(
        result,
        pull_request=what,
        number=pull.number,
        url=pull.html_url,
        title=pull.title,
        body=pull.body or "",
    )
