"""Running the base's tests once without the batch's new ones, which could hide their failures.

A new test can leave state on which an old one passes, or keep the others from running. No reading of it shows
that for certain, and a run for each task would cost too much.
"""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import trio
from trio.to_thread import run_sync

from integration_guard.check_runner import FailedCheck
from integration_guard.merge_queue import MergeQueue
from integration_guard.old_commits import changes_between
from integration_guard.sweep import Breakage
from kernel.intent import Check
from kernel.scope import Scope
from lanes.git.objects import find_file, is_regular
from lanes.old_tests import runs_whole_suite
from lanes.suite import TEST_DATA, TESTS, Files
from lanes.text import listed, one_line, printable
from lanes.verdict import Verdict

_SOURCE_LINE = re.compile(r"""(?<![\w.-])([\w.-]+)(?::|: |: line |:line |", line )(\d+)""")
"""How test runners and stack traces say where something failed."""
_CODE = re.compile(
    r".*\.(?:py|[cm]?[jt]sx?|go|rs|rb|java|kts?|scala|groovy|clj|[cf]s|php|swift|dart|exs?|erl|hs|ml|lua|jl"
    r"|[rR]|zig|c|cc|cpp|cxx|mm?|pl|t|(?:ba|z)?sh|bats)"
)
"""Any other new file among the tests is data. An old test may well need that for the new code."""
_MISSING = re.compile(r"(?im)^.*(?:no module|no such|not found|cannot (?:find|import|load|open)).*")


@dataclass(frozen=True)
class OldTestsAlone:
    commit: str
    """A commit's files without `new`."""
    new: list[str]
    unchanged: set[str]
    """The file names of the tests that are as on the base."""
    edited: Files = field(default_factory=dict)
    """The base's other tests, as it has them."""

    def are_named_in(self, text: str) -> bool:
        """Return whether `text` names one of the new files, as a path, a module or a target."""
        words = set(re.findall(r"[\w-]+", text))
        return any(posixpath.basename(path).partition(".")[0] in words for path in self.new)

    def lines_in(self, verdict: Verdict) -> set[tuple[str, str]]:
        """Return the lines of those tests that a run points at, unless it fails for a new file. Blocking."""
        output = printable(Path(verdict.log).read_text(errors="replace") if verdict.log else verdict.detail)
        if not verdict.passed and self.are_named_in(" ".join(_MISSING.findall(output))):
            return set()
        return {(name, line) for name, line in _SOURCE_LINE.findall(output) if name in self.unchanged}


class HiddenFailures:
    def __init__(self, queue: MergeQueue) -> None:
        self._queue, self._runner, self._selector = queue, queue.check_runner, queue.selector
        self._found: dict[tuple[str, Check], Verdict | None] = {}

    async def on(self, commit: str, checks: Iterable[Check]) -> list[FailedCheck]:
        """Return those of `checks` that pass on `commit`, but whose old tests fail by themselves."""
        shared = (*self._selector.guard_checks, *self._selector.final_checks)
        suites = [check for check in checks if runs_whole_suite(check, is_shared=check in shared)]
        due = [check for check in suites if (commit, check) not in self._found]

        async def run(check: Check, tests: OldTestsAlone) -> None:
            self._found[commit, check] = await self._failure(commit, check, tests)

        if due and (tests := await run_sync(self._old_tests, commit)):
            async with trio.open_nursery() as nursery:
                for check in due:
                    if check in shared or not tests.are_named_in(str(check)):
                        nursery.start_soon(run, check, tests)
        found = ((check, self._found.get((commit, check))) for check in suites)
        return [FailedCheck(check, verdict) for check, verdict in found if verdict]

    async def bisect(self, failed: FailedCheck) -> Breakage:
        """Return the first commit that hides a failure, given that the head does."""
        heads = self._selector.heads
        good, bad = 0, len(heads) - 1
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (good, middle) if await self.on(heads[middle], [failed.descriptor]) else (middle, bad)
        return Breakage(failed, heads[bad], is_culprits_fault=True)

    async def _failure(self, commit: str, check: Check, tests: OldTestsAlone) -> Verdict | None:
        # It may well fail for lack of coverage or of a new helper. So it must point into an old test.
        runner = self._runner
        first = await runner.probe(tests.commit, check)
        if first.passed or runner.is_flaky(check) or not (lines := await run_sync(tests.lines_in, first)):
            return None
        # That test may only ask that each module has its test file. So it must fail with empty ones too.
        # Or a helper has moved out of an edited test. So those are as they were.
        second = await runner.repeat(await run_sync(self._emptied, commit, tests), check, 0)
        if second.passed or not (lines := lines & await run_sync(tests.lines_in, second)):
            return None
        whole = await runner.repeat(commit, check, 0)
        if not whole.passed or lines <= await run_sync(tests.lines_in, whole):
            return None
        detail = (
            f"Without the new tests, `{one_line(str(check), 400)}` fails.\n"
            f"So one of these hides the failure of an old test: {listed(tests.new, 5)}\n{first.detail}"
        )
        return replace(first, detail=detail)

    def _old_tests(self, commit: str) -> OldTestsAlone | None:
        """Return None unless `commit` has both new and unchanged tests. Blocking."""
        branch, base = self._queue.branch, self._selector.base
        tests, data = Scope(branch.policy.tests or TESTS), Scope(TEST_DATA)
        changes = changes_between(branch.repository, base, commit)
        edited = {c.path: c.old for c in changes if c.old and (tests.covers(c.path) or data.covers(c.path))}
        added = (change.path for change in changes if not change.old and _CODE.fullmatch(change.path))
        new = [path for path in added if tests.covers(path) and not data.covers(path)]
        old = (path for path in (branch.repository.tracked_files(base) if new else ()) if path not in edited)
        if not (unchanged := {posixpath.basename(path) for path in old if tests.covers(path)}):
            return None
        return OldTestsAlone(branch.edited(commit, dict.fromkeys(new)), new, unchanged, edited)

    def _emptied(self, commit: str, tests: OldTestsAlone) -> str:
        """Return `commit` with the base's tests, and only Go's `package` line in the new ones. Blocking."""
        objects, files = self._queue.branch.repository.objects, dict(tests.edited)
        for path in tests.new:
            if (entry := find_file(objects, objects.tree_of(commit), path)) and is_regular(entry):
                kept = re.findall(rb"(?m)^package .*\n", objects.read_blob(entry.id))[:1]
                files[path] = replace(entry, id=objects.write_blob(b"".join(kept)))
        return self._queue.branch.edited(commit, files)
