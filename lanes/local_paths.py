"""Finding a change that passes only because it names a folder of this machine, such as its own lane."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trio.to_thread import run_sync

from kernel.evidence import TreeEntry
from kernel.failure import Cause, Failure
from kernel.intent import Check
from lanes.git.objects import edit, is_regular
from lanes.lane import Lane
from lanes.text import listed
from lanes.verdict import Checkers


@dataclass(frozen=True)
class LocalPathsRun:
    lane: Lane
    checkers: Checkers
    logs: Path
    on_check: Callable[[Path], None]

    async def run(self, commit: str, checks: Sequence[Check]) -> Failure | None:
        """Return the failure of a check that passes on `commit`, but not once those folders are not there."""
        if not (files := await run_sync(self._with_wrong_paths)):
            return None
        elsewhere, log = await run_sync(self._commit_with, files), self.logs / "local-paths.log"
        for check in checks:
            self.on_check(log)
            if (await self.checkers.clean.check(elsewhere, check, log)).passed:
                continue
            if (await self.checkers.clean.check(commit, check, log)).passed:
                verdict = await self.checkers.cold.check(elsewhere, check, log)
                if not verdict.passed:
                    summary = f"Only this machine has the folder that it names in {listed(files)}."
                    detail = f"{summary} Use a relative path. Without that folder:\n{verdict.detail}"
                    return Failure(Cause.QA_FAILED, detail, verdict.log)
        return None

    def _with_wrong_paths(self) -> dict[str, TreeEntry]:
        """Return the files that newly name the lane, its `TMPDIR` or a checkout, misspelled. Blocking."""
        workspace = self.lane.workspace
        repository, objects = workspace.context.repository, workspace.context.repository.objects
        folders = (workspace.worktree.path, workspace.reservation.tmp, *repository.checkouts)
        # A path as short as `/app` may well be a route, or the folder in a container's image.
        names = {name for folder in folders for name in (folder, folder.resolve()) if len(name.parts) > 2}
        any_name = b"|".join(re.escape(os.fsencode(name)) for name in names)
        local, found = re.compile(rb"(?:%s)(?![\w-]|\.\w)" % any_name), {}
        for change in self.lane.store.record.files.changes:
            if change.new and is_regular(change.new):
                # With the same length, so that a binary file stays sound.
                data, count = local.subn(lambda name: name[0][:-1] + b"~", objects.read_blob(change.new.id))
                old = change.old if is_regular(change.old) else None
                if count and not (old and local.search(objects.read_blob(old.id))):
                    found[change.path] = replace(change.new, id=objects.write_blob(data))
        return found

    def _commit_with(self, entries: dict[str, TreeEntry]) -> str:
        repository, files = self.lane.workspace.context.repository, self.lane.store.record.files
        tree = edit(repository.objects, files.tree, entries)
        commit = repository.commit_unchecked(tree, files.base, "lane: the files without local paths\n")
        self.lane.place.pin(repository, commit, "local-paths")
        return commit
