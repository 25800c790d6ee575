"""`laneway pr`: pushing the batch, and opening or updating its pull request or its stack."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from coordinator.actions.pushing import FormerHeads, Lease, Push
from coordinator.batch.lookup import lacks_commits
from coordinator.batch.report import Report
from coordinator.batch.state import BatchState, ChildState
from coordinator.github.client import GitHubError
from coordinator.github.pulls import MAX_TITLE, PullRequest, Pulls
from coordinator.plan import run_command
from coordinator.pull_request.base_branch import base_warnings, default_base, fork_warnings
from coordinator.pull_request.body import Body
from coordinator.pull_request.failed_sweep import FailedSweep, FailedSweeps
from coordinator.pull_request.layers import Descriptions, layers_of
from coordinator.pull_request.notes import HandledFeedback
from coordinator.pull_request.session import Session, open_session
from coordinator.pull_request.stack import Outcome, Stack, StackedPull, has_open_layer, pushed_layers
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
    pull_request: Outcome | None = None
    """None if the remote is not on GitHub."""
    number: int | None = None
    url: str | None = None
    title: str
    body: str = ""
    warnings: tuple[str, ...] = ()
    stack: tuple[StackedPull, ...] = ()
    """From the bottom up, and then those that were closed."""


def publish(
    slug: str,
    remote: str,
    *,
    stack: bool | None,
    base: str | None,
    draft: bool,
    overwrite: Sequence[str],
    allow_failed_sweep: bool,
) -> Published:
    """Raises `Refusal`. With `stack` None, it keeps to the form that is under review."""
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
        lease = Lease(layout, session.remote, former.commits)
        has_stack = bool(pushed_layers(lease))
        # With every task dropped or merged, a stack may still have pull requests to close.
        _check_pushable(session, report, may_be_empty=has_stack and stack is not False)
        if (failed := sweeps.against(state.head)) and not allow_failed_sweep:
            raise _sweep_failed(failed, state)
        warnings = [_in_words(failed, state.head)] if failed else []
        # The report tells only of the last run, which may have ended before its sweep.
        alert = "".join(f"> [!WARNING]\n> {warning}\n\n" for warning in warnings)
        data = report_data_of(layout, report, history)

        def describe(limit: int) -> str:
            return alert + markdown(data, limit - len(alert))

        if report.state is not State.COMPLETED:
            warnings.append(f"The batch is not complete: see `laneway status {slug}`.")
        closes = _closing_lines(state, report, pulls.into.full_name) if pulls else {}
        texts = Descriptions(data, alert, closes, handled.ids)
        whole = latest if latest and latest.state == "open" and Body.has_report(latest.body) else None
        if stack is None:
            stack = has_stack and not (pulls and whole and not has_open_layer(pulls, lease))
        layers = layers_of(session.remote.repository, data) if stack else []
        # A stack with no layers closes the pull requests that it had.
        stacked = Stack(session, lease, layers, texts, base) if stack or (has_stack and pulls) else None
        if stacked and stack:
            pushed = stacked.push(overwrite)
        else:
            pushed = Push.prepare([(lease, state.head)], overwrite).send()
        result = replace(result, pushed=tuple(pushed), warnings=tuple(warnings))
        try:
            if stacked:
                result = _with_stack(result, stacked.update(pushed, draft=draft), stacked.warnings)
            if not pulls:
                return replace(result, body=describe(MAX_MARKDOWN_BYTES))
            if stack and not whole:
                return result
            if stack and whole:
                both = f"The whole batch is in {whole.html_url} too. Close that to review only the stack."
                result = replace(result, warnings=(*result.warnings, both))
            elif stacked and not whole:
                base = stacked.trunk
            lines = list(closes.values())
            return _open_or_update(
                session, pulls, result, lines, describe, handled.ids, base=base, draft=draft
            )
        except GitHubError as error:
            raise GitHubError(f"{layout.branch} is pushed, but {error}", error.recovery_action) from None


def _check_pushable(session: Session, report: Report, *, may_be_empty: bool) -> None:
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
    elif state.head == state.base_head and not may_be_empty:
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
    closes: Sequence[str],
    describe: Callable[[int], str],
    handled: Collection[str],
    *,
    base: str | None,
    draft: bool,
) -> Published:
    warnings = list(result.warnings)
    latest = pulls.latest()  # Again, since a person may have edited the body during the push.
    pull = latest if latest and latest.state == "open" else None
    body = Body.parse(pull.body or "" if pull else "").around(describe, closes, handled)
    if body is None:
        warnings.append("The body is left as it was: what people wrote there leaves no room for the report.")
    if pull is None:
        base = base or default_base(session)
        pull = pulls.open(result.title, body or "", base, draft=draft)
        result = _with_pull(result, "opened", pull)
        warnings += fork_warnings(pulls)
        if latest and not latest.merged_at:
            warnings.append(f"An earlier pull request of this branch was closed: {latest.html_url}")
        elif latest and _is_unsynced(session, latest):
            warnings.append(
                f"Part of it was merged in {latest.html_url}. `laneway sync` takes that part out."
            )
    else:
        amended = pulls.amend(pull, body, base)
        pull = amended or pull
        result = _with_pull(result, "updated" if amended or result.pushed else "unchanged", pull)
        if draft and not pull.draft:
            warnings.append("--draft is only for a new pull request. Convert this one on its page.")
    warnings += base_warnings(session, pulls, pull.base.ref, closes_issues=bool(closes))
    return replace(result, warnings=tuple(dict.fromkeys(warnings)))


def _is_unsynced(session: Session, merged: PullRequest) -> bool:
    """Whether the batch is still on the base that `merged` had, however it was revised since."""
    base = session.journal.state.base_head
    return base != merged.head.sha and session.remote.repository.is_ancestor(base, merged.head.sha)


def _closing_lines(state: BatchState, report: Report, into: str) -> dict[str, str]:
    """Return, by task, the line with which a merge closes its issue."""
    home = state.plan.github_repository or ""
    return {
        task.task_id: f"Closes {'' if home.lower() == into.lower() else home}#{issue}"
        for task in report.children
        if task.state is ChildState.COMMITTED and (issue := state.tasks[task.task_id].planned.issue)
    }


def _with_stack(result: Published, stack: Sequence[StackedPull], warnings: Sequence[str]) -> Published:
    """The result's own pull request is the one to merge next."""
    result = replace(result, stack=tuple(stack), warnings=(*result.warnings, *warnings))
    if not (first := min(stack, key=lambda pull: pull.pull_request in ("merged", "closed"), default=None)):
        return result
    return replace(result, pull_request=first.pull_request, number=first.number, url=first.url)


def _with_pull(result: Published, what: Outcome, pull: PullRequest) -> Published:
    return replace(
        result,
        pull_request=what,
        number=pull.number,
        url=pull.html_url,
        title=pull.title,
        body=pull.body or "",
    )
