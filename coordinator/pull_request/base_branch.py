"""The branch that a batch is to be merged into, and what a person should know about it."""

from collections.abc import Iterator

from coordinator.github.pulls import Pulls
from coordinator.pull_request.session import Session


def default_base(session: Session) -> str:
    """Return the branch that the batch follows, without the name of its remote, or else the default one."""
    repository, name = session.remote.repository, session.journal.state.base_ref
    if name and not repository.resolve(f"refs/heads/{name}"):
        name = name.partition("/")[2] if repository.resolve(f"refs/remotes/{name}") else None
    return name or (session.pulls.into.default_branch if session.pulls else "the default branch")


def fork_warnings(pulls: Pulls) -> Iterator[str]:
    if pulls.into.parent and pulls.into == pulls.source:
        yield (
            f"It is inside the fork {pulls.into.full_name}. For one in {pulls.into.parent}, run this"
            f" again with GITHUB_REPOSITORY={pulls.into.parent}."
        )


def base_warnings(session: Session, pulls: Pulls, base: str, *, closes_issues: bool) -> Iterator[str]:
    repository, began = session.remote.repository, session.journal.state.base_head
    if closes_issues and base != pulls.into.default_branch:
        yield f"GitHub closes the tasks' issues only with a merge into {pulls.into.default_branch}."
    # Not the pull request's `base.sha`, which GitHub may not have brought up to date.
    fetched = repository.refs(f"refs/remotes/*/{base}")
    if pulls.source != pulls.into and len(fetched) > 1:
        fetched.pop(f"refs/remotes/{session.remote.name}/{base}", None)  # The fork's own.
    if fetched and not any(repository.is_ancestor(began, tip) for tip in fetched.values()):
        yield (
            f"The batch began from {began[:12]}, which {base} on GitHub lacks."
            " The pull request shows those commits too."
        )
