"""Telling the user what changed during a run in their checkout, and in what it shares with the lanes."""

from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import trio
from trio.to_thread import run_sync

from coordinator.batch.events import Warned
from coordinator.batch.journal import Journal
from coordinator.batch.layout import Layout
from lanes.git import user_checkout
from lanes.git.errors import GitError
from lanes.git.location import HOW_BARE, UNDO_BARE
from lanes.git.repository import Repository
from lanes.text import listed, one_line

_DURING_RUN = "during the run, by you or by an agent"


@asynccontextmanager
async def watching_checkout(journal: Journal, repository: Repository, digest: str) -> AsyncIterator[None]:
    """Warns when the block ends, however it ends. If the repository has moved, raises `RepositoryMoved`.

    `digest` is that of the plan with which the run began. An edit that a person has applied since is no news.
    """
    before = await run_sync(_Baseline.take, repository, journal.layout)
    try:
        yield
    finally:
        repository.require_in_place()  # It is the cause of whatever else went wrong.
        with trio.CancelScope(shield=True):
            state = journal.state
            files = before.file_changes(but=state.plan.sources if state.digest != digest else ())
            try:
                for changes in (before.stash_changes(), before.setting_changes(), files):
                    journal.append(*map(Warned, await run_sync(list, changes)))
            except (GitError, OSError) as error:
                journal.append(
                    Warned(f"Your checkout could not be read after the run: {one_line(str(error))}")
                )


@dataclass(frozen=True)
class _Baseline:
    """Blocking."""

    repository: Repository
    layout: Layout
    stashed: dict[str, str]
    settings: dict[str, str]
    files: dict[str, user_checkout.Stamp]

    @classmethod
    def take(cls, repository: Repository, layout: Layout) -> "_Baseline":
        settings, files = user_checkout.settings(repository), user_checkout.stamps(repository)
        return cls(repository, layout, user_checkout.pin(repository, layout.stash_pins), settings, files)

    def stash_changes(self) -> Iterator[str]:
        present = user_checkout.entries(self.repository)
        for ref in user_checkout.unpin(self.repository, self.layout.stash_pins, present):
            yield (
                f"An entry was taken off your stash {_DURING_RUN}. It is kept:"
                f" `git stash store {ref}` puts it back."
            )
        new = (message for commit, message in present.items() if commit not in self.stashed)
        if left := [message for message in new if f" {self.layout.lane_branches}/" in message]:
            yield f"An agent left entries on your stash, which your `git stash pop` takes: {listed(left)}"

    def setting_changes(self) -> Iterator[str]:
        now = user_checkout.settings(self.repository)
        changed = user_checkout.changed_between(self.settings, now)
        if "core.bare" in changed and now.get("core.bare") == "true":
            changed.remove("core.bare")
            effect = "so git refuses to work in your checkout"
            yield f"core.bare was set {_DURING_RUN}, {effect}. {HOW_BARE} {UNDO_BARE}"
        if changed:
            yield f"The repository's git config was changed {_DURING_RUN}: {listed(changed)}"

    def file_changes(self, but: Collection[str]) -> Iterator[str]:
        found = user_checkout.changed_between(self.files, user_checkout.stamps(self.repository))
        if changed := [path for path in found if path not in but]:
            yield f"Files in your checkout changed {_DURING_RUN}: {listed(changed)}"
