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
from lanes.git.remotes import origin_urls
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
        remote = _remote(Repository(journal.layout.location, os.environ), remote_name)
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
    """They go into origin's repository, as a plan's issues come from it. Another remote is a fork of it."""
    env = os.environ
    given, source = given_repository(env), repository_at(remote.urls, env)
    if not (source := source or given):
        return None
    into = given or repository_at(origin_urls(remote.repository.git), env) or source
    github = stack.enter_context(connect(env))
    github.require_token()
    return Pulls.of(github, into, source, branch)
