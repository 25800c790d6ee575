"""Running the old tests on the new code, so that no task passes by editing them or how they run."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trio.to_thread import run_sync

from kernel.digest import digest
from kernel.evidence import OldTests, TreeEntry
from kernel.intent import Descriptor, Intent
from lanes.git.objects import edit
from lanes.steward import Place
from lanes.suite import SuiteEdits, script_of
from lanes.verdict import Checkers, Verdict

_WORD = re.compile(r"\w+(?:[-:]\w+)*")
_TASK_NAME = re.compile(r"""^\s*"?([\w:.-]+?)"?\s*:(?:\s|"|$)""", re.MULTILINE)
"""A target of a Makefile, or a package script."""
_SEVERAL_COMMANDS = re.compile(r"&&|\|\||;|\n")


@dataclass
class OldTestsRun:
    edits: SuiteEdits
    intent: Intent
    checkers: Checkers
    place: Place
    logs: Path
    on_check: Callable[[Path], None]
    _runs: int = 0
    _commits: dict[str, str] = field(default_factory=dict)
    """By tree."""

    async def run(self) -> tuple[OldTests, str]:
        """Run the checks with the edited files as they were. Returns the evidence, and the first failure."""
        old_files = await run_sync(lambda: self.edits.old_files)
        for check in self.edits.checks if old_files else ():
            verdict = await self._verdict(old_files, check)
            if not verdict.passed and await self._is_hidden(check):
                return OldTests(tuple(sorted(old_files)), (digest(check),)), verdict.detail
        return OldTests(tuple(sorted(old_files))), ""

    async def _is_hidden(self, check: Descriptor) -> bool:
        """Return whether the edits hide a failure of `check`, which fails with the files as they were."""
        edits, script = self.edits, script_of(check.command)
        if not (await self._verdict({}, check)).passed:
            return False  # The guard or the final sweep will meet this failure as it is.
        if await run_sync(self._edits_only_the_product) and await self._is_new(check):
            return False
        is_single = not _SEVERAL_COMMANDS.search(script)
        if is_single and await run_sync(self._names_something_new, script) and await self._is_new(check):
            return False
        # The failure may be a new test's, which needs a helper that the task added to an old file.
        runners = {path: entry for path, entry in edits.old_runner_files.items() if not edits.is_test(path)}
        if not edits.new_tests or (runners and not (await self._verdict(runners, check)).passed):
            return True
        if is_single and self._names_only_new_tests(script) and await self._is_new(check):
            return False
        return not (await self._verdict(dict.fromkeys(edits.new_tests) | edits.old_files, check)).passed

    async def _is_new(self, check: Descriptor) -> bool:
        """Return whether it fails on the base, as a check does that looks for what the task brings."""
        return not (await self._check(self.edits.files.base, check)).passed

    def _edits_only_the_product(self) -> bool:
        """Return whether the edited files are scripts that the task's scope names one by one. Blocking."""
        named = {entry.path for entry in self.intent.paths.entries}
        return all(path in named and self.edits.may_be_the_product(path) for path in self.edits.old_files)

    def _names_only_new_tests(self, script: str) -> bool:
        names_old = any(path in script for path in self.edits.old_files)
        return not names_old and any(path in script for path in self.edits.new_tests)

    def _names_something_new(self, script: str) -> bool:
        """Return whether `script` picks a test, a package script or a target that the edits add. Blocking."""
        words = set(_WORD.findall(script))
        for change in self.edits.files.changes:
            if change.path not in self.edits.old_files:
                continue
            old, new = self.edits.text(change.old), self.edits.text(change.new)
            picked = {word for word in words if word.lower().startswith("test") and len(word) > len("tests")}
            picked.update(_WORD.findall(script.partition(change.path)[2]))
            if picked.intersection(_WORD.findall(new)).difference(_WORD.findall(old)):
                return True
            targets = set(_TASK_NAME.findall(new)).difference(_TASK_NAME.findall(old))
            if not self.edits.is_test(change.path) and targets & set(script.split()[1:]):
                return True
        return False

    async def _verdict(self, files: Mapping[str, TreeEntry | None], check: Descriptor) -> Verdict:
        """Run `check` on the task's change with `files` in place of its own."""
        commit = await run_sync(self._commit_with, files)
        first = await self._check(commit, check)
        return first if first.passed else await self._check(commit, check, cold=True)

    async def _check(self, commit: str, check: Descriptor, *, cold: bool = False) -> Verdict:
        self._runs += 1
        self.on_check(log := self.logs / f"old-tests-{self._runs}.log")
        return await (self.checkers.cold if cold else self.checkers.clean).check(commit, check, log)

    def _commit_with(self, files: Mapping[str, TreeEntry | None]) -> str:
        repository, change = self.edits.repository, self.edits.files
        if (tree := edit(repository.objects, change.tree, files, force=True)) == change.tree:
            return change.commit
        if tree not in self._commits:
            message = "lane: the new code with the old tests\n"
            self._commits[tree] = repository.commit_unchecked(tree, change.base, message)
            self.place.pin(repository, self._commits[tree], "with-old-tests")
        return self._commits[tree]
