"""The files for a plan's templates: as the batch first listed them, or else from its base. Blocking."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from coordinator.input_faults import Fault, shown
from coordinator.plan import Template
from integration_guard.audit import Mismatch, read_claimed
from integration_guard.audit_branch import AuditBranches
from integration_guard.candidate import Batch
from integration_guard.lineage import with_trailer
from kernel.digest import digest
from kernel.intent import Listing
from kernel.policy import Policy
from kernel.scope import Scope
from lanes.git.objects import is_regular, list_tree
from lanes.git.repository import Repository

SECONDS_FOR_A_FILE = 2.0
SECONDS_FOR_A_SHARE = 10.0
_SHARE = 2000
"""The files that are read and searched at once."""
_SEARCH = Path(__file__).with_name("search_files.py")


@dataclass(frozen=True)
class Listings:
    repository: Repository
    base: str
    forbidden: tuple[str, ...] = ()
    recorded: tuple[Template, ...] = ()
    """From the journal."""
    resumed: tuple[Batch, str] | None = None
    """The batch and its tip, if its branch is all that is known of it."""

    def __call__(
        self, for_each: tuple[str, ...], matching: str | None, own: tuple[str, ...]
    ) -> tuple[Listing, tuple[str, ...]]:
        """Raises `Fault`."""
        key = digest((sorted(for_each), matching))
        if known := next((template for template in self.recorded if template.listing.key == key), None):
            return known.listing, known.paths
        commit, scope = self._on_branch.get(key, self.base), Scope(for_each)
        files = {path: blob for path, blob in self._files(commit) if scope.covers(path)}
        rules = Policy(forbidden=(*own, *self.forbidden))
        paths = [path for path in files if not rules.is_forbidden(path)]
        if not paths:
            entries = ", ".join(map(shown, for_each))
            raise Fault(f"for_each: {entries} matches no file of {commit[:12]} that a task may change")
        if matching is not None:
            shares = (paths[start : start + _SHARE] for start in range(0, len(paths), _SHARE))
            found = [path for share in shares for path in self._having(matching, share, files)]
            if not found:
                where = f"the {len(paths):,} that {', '.join(map(shown, for_each))} matches in {commit[:12]}"
                raise Fault(f"matching: {shown(matching)} is in no file of {where}")
            paths = found
        return Listing(key, commit), tuple(paths)

    def _files(self, commit: str) -> Iterator[tuple[str, str]]:
        """Links and submodules are no files to work on."""
        entries = list_tree(self.repository.git, "-r", commit)
        return ((path, entry.id) for path, entry in entries.items() if is_regular(entry))

    def _having(self, matching: str, paths: list[str], blobs: dict[str, str]) -> list[str]:
        """Python cannot stop a search that runs in a thread, so a process of its own does it."""
        names = "".join(f"{blobs[path]}\n" for path in paths).encode()
        contents = self.repository.git.run("cat-file", "--batch", stdin=names).stdout
        job = json.dumps([matching, SECONDS_FOR_A_FILE, SECONDS_FOR_A_SHARE]).encode()
        search = [sys.executable, "-I", "-S", os.fspath(_SEARCH)]
        done = subprocess.run(search, input=job + b"\n" + contents, capture_output=True, check=False)
        if done.returncode in (-signal.SIGVTALRM, -signal.SIGPROF):
            path = paths[min(len(done.stdout), len(paths) - 1)]
            raise Fault(
                f"matching: {shown(matching)} takes too long, and was stopped in {shown(path)}; write it"
                " without a repeat inside a repeat, such as (a+)+, and without a leading .*"
            )
        if done.returncode:
            raise Fault(f"matching: the search failed: {done.stderr.decode(errors='replace')[-300:]}")
        return [path for path, answer in zip(paths, done.stdout.decode(), strict=True) if answer == "1"]

    @cached_property
    def _on_branch(self) -> dict[str, str]:
        """The commit for each key, as the audit records have it. A clone may lack one that was rebased."""
        commits: dict[str, str] = {}
        if self.resumed:
            (batch, tip), branches = self.resumed, AuditBranches(self.repository)
            for commit in with_trailer(self.repository, tip, batch.id):
                with suppress(Mismatch):
                    record = read_claimed(self.repository, commit, branches).record
                    commits |= {listing.key: listing.commit for listing in record.listings}
        return {key: found for key, name in commits.items() if (found := self.repository.resolve(name))}
