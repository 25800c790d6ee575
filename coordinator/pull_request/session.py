"""What both forms of `laneway pr` start with: the batch, the remote, and the pull requests on GitHub."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from coordinator.batch.journal import Journal, Listener
from coordinator.batch.lookup import open_batch
from coordinator.github.client import GitHubError, connect
from coordinator.github.pulls import Pulls
from coordinator.github.repository_name import given_repository, repository_at
from coordinator.refusal import Reason, Refusal, State
from lanes.git.remotes import gh_default_urls, remote_urls
from lanes.git.repository import Repository
from lanes.git.transfer import Remote
from lanes.text import listed


@dataclass(frozen=True)
class Session:
    journal: Journal
    remote: Remote
    pulls: Pulls | None
    """None if the remote is not on GitHub."""


@contextmanager
def open_session(slug: str, remote_name: str, *listeners: Listener) -> Iterator[Session]:
    """Raises `Refusal`, for the block's errors too."""
    with open_batch(slug, None, *listeners) as journal, ExitStack() as stack:
        remote = _remote(journal.layout.open_repository(), remote_name)
        try:
            yield Session(journal, remote, _pulls(stack, remote, journal.layout.branch))
        except GitHubError as error:
            detail = f"{str(error)[0].upper()}{str(error)[1:]}"
            raise Refusal(Reason.IO_ERROR, detail, error.recovery_action, state=State.FAILED) from None


def _remote(repository: Repository, name: str) -> Remote:
    if name in (known := repository.git.text("remote").splitlines()):
        return Remote(repository, name)
    # What was given is not quoted: it may be a URL with a password.
    if known:
        raise Refusal(Reason.INVALID_REQUEST, "There is no such remote.", f"Pass --remote: {listed(known)}.")
    raise Refusal(Reason.INVALID_REQUEST, "The repository has no remote.", "git remote add origin URL")


def _pulls(stack: ExitStack, remote: Remote, branch: str) -> Pulls | None:
    """They go into the repository that the user chose, or else into origin's, or the one that it forks."""
    env, git = os.environ, remote.repository.git
    given, source = given_repository(env), repository_at(remote.urls, env)
    if not (source := source or given):
        return None
    chosen = given or repository_at(gh_default_urls(git), env)
    github = stack.enter_context(connect(env))
    github.require_token()
    into = chosen or repository_at(remote_urls(git, "origin"), env) or source
    pulls = Pulls.of(github, into, source, branch)
    if chosen or not (parent := pulls.into.parent):
        return pulls
    # A fork may be a project of its own, so its parent counts only if this clone follows that.
    if parent.lower() != (repository_at(remote_urls(git, "upstream"), env) or "").lower():
        return pulls
    # A review that is under way inside the fork stays there.
    if (inside := pulls.latest()) and inside.state == "open":
        return pulls
    return Pulls.of(github, parent, source, branch)
