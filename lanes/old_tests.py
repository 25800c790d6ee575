"""Running the old tests on the new code, so that no task passes by editing them or how they run."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from trio.to_thread import run_sync

from kernel.digest import digest
from kernel.evidence import OldTests
from kernel.intent import Check, Intent
from lanes.check_tools import LINTERS
from lanes.git.objects import edit
from lanes.steward import Place
from lanes.suite import Files, SuiteEdits, script_of
from lanes.text import one_line
from lanes.verdict import Checkers, Verdict

_WORD = re.compile(r"\w+(?:[-:]\w+)*")
_TASK_NAME = re.compile(r"""(?:^\s*|")([\w:.-]+?)"?\s*:(?:\s|"|$)""", re.MULTILINE)
"""A target of a Makefile, or a package script."""
_SEVERAL_COMMANDS = re.compile(r"&&|\|\||;|\n")
_AND = re.compile(r"""((?:'[^']*'|"[^"]*"|\([^()]*\)|(?!&&).)+)(?:&&|$)""", re.DOTALL)
"""The steps of `a && b`."""
_FILTER = re.compile(
    r"""\s(?:-[ktg]|-run|--grep|--filter|--test-name-pattern|--testNamePattern)[ =]('[^']+'|"[^"]+"|\S+)"""
)
"""The option by which a test runner picks tests by a part of their names."""
_STATIC = re.compile(
    r"(?:[\w./-]+ +){0,4}?(?:\S*/)?"
    rf"(?:{LINTERS}|e?grep)(?::\S+)?(?: [^;|&\n]*)?"
)
"""A command that reads files and runs no test. A task may well have to edit a test to pass it."""
_READS = re.compile(r"(?:! +)?(?:test|\[|e?grep|jq) ")
_MARKER = re.compile(r"""pytest\b.*\s-m[ =]?["']?(\w+)""")
_RUNS_TESTS = re.compile(r"(?<!\S)(?:\S*/)?(?:(?:py|vi|unit)?test|jest|mocha)(?!\S)")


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
        edits = self.edits
        paths = await run_sync(
            lambda: tuple(
                sorted({*edits.old_files, *edits.settings_files, *edits.unsilenced, *edits.acting_tests})
            )
        )
        for check in edits.checks if paths else ():
            if failure := await self._silenced_failure(check) or await self._hidden_failure(check):
                return OldTests(paths, (digest(check),)), failure.detail
        return OldTests(paths), ""

    async def _silenced_failure(self, check: Check) -> Verdict | None:
        """Return the failure of `check` that a new comment such as `# noqa` hides, if there is one."""
        failure = await self._failure({}, check) if self.edits.unsilenced else None
        if failure and (await self._check(self.edits.files.commit, check)).passed:
            summary = "It adds comments or attributes that silence a tool. Without them:"
            return replace(failure, detail=f"{summary}\n{failure.detail}")
        return None

    async def _hidden_failure(self, check: Check) -> Verdict | None:
        """Return the failure of `check` that the edits hide, if there is one."""
        edits = self.edits
        steps = [step.strip() for step in _AND.findall(script_of(check.command))]
        plain = {path: entry for path, entry in edits.old_runner_files.items() if not edits.is_test(path)}
        tests = plain if all(map(_is_static, steps)) else await self._tests_to_put_back(check, steps)
        parts: list[Files] = [{}, plain, tests]
        settings, runners, old_files = await run_sync(
            lambda: [edits.with_old_settings(part, check) for part in parts]
        )
        if not old_files:
            return None
        if not (failure := await self._failure(old_files, check)):
            return await self._cannot_fail_any_more(check, runners)
        if await self._failure({}, check):
            return None  # The guard or the final sweep will meet this failure as it is.
        if await run_sync(self._are_the_product, old_files) and await self._is_new(check):
            return None
        old_steps = await run_sync(lambda: [s for s in steps if not self._names_something_new(s, old_files)])
        old_steps = [step for step in old_steps if runners or not _is_static(step)]
        if old_steps != steps and await self._is_new(check):
            steps, check = old_steps, _with_steps(check, old_steps)
            if not (steps and (failure := await self._failure(old_files, check))):
                return None
        if not edits.new_tests or (settings and await self._failure(settings, check)):
            return failure
        # The failure may be a new test's, which needs a helper, a marker or an option that the task added.
        old_steps = await run_sync(self._for_old_tests, steps)
        is_narrowed = old_steps != steps and await self._is_new(check)
        narrow = _with_steps(check, old_steps or ["true"]) if is_narrowed else check
        failure = await self._failure({**old_files, **dict.fromkeys(edits.new_tests)}, narrow)
        return failure or await self._cannot_fail_any_more(check, runners)

    async def _tests_to_put_back(self, check: Check, steps: list[str]) -> Files:
        """Return `old_files`, and with them the acting tests, unless `check` passes without any new test."""
        edits = self.edits
        if edits.acting_tests:
            rest = await run_sync(self._for_old_tests, [step for step in steps if not _is_static(step)])
            commit = await run_sync(self._commit_with, {**edits.old_files, **dict.fromkeys(edits.new_tests)})
            if (
                rest
                and not (
                    await self._check(commit, check if rest == steps else _with_steps(check, rest))
                ).passed
            ):
                return {**edits.acting_tests, **edits.old_files}
        return edits.old_files

    async def _cannot_fail_any_more(self, check: Check, runners: Files) -> Verdict | None:
        """Spoil every test. Returns the failure of `check` with the old `runners`, if the new ones pass.

        Otherwise one task could add `|| true` while the tests pass, and the next could break them.
        """
        spoiled = await run_sync(self.edits.spoiled_tests) if runners else {}
        if not spoiled or not (await self._check(await run_sync(self._commit_with, spoiled), check)).passed:
            return None
        if failure := await self._failure({**spoiled, **runners}, check):
            summary = f"The check `{one_line(str(check), 400)}` now passes even with every test spoiled."
            return replace(failure, detail=f"{summary} With those files as they were, it fails.")
        return None

    async def _is_new(self, check: Check) -> bool:
        """Return whether it fails on the base, as a check does that looks for what the task brings."""
        return not (await self._check(self.edits.files.base, check)).passed

    def _are_the_product(self, paths: Iterable[str]) -> bool:
        """Return whether all are scripts or new settings that the task's scope names one by one. Blocking."""
        named = {entry.path for entry in self.intent.paths.entries}
        new = self.edits.settings_files.intersection(c.path for c in self.edits.files.changes if not c.old)
        return all(path in named and (path in new or self.edits.may_be_the_product(path)) for path in paths)

    def _for_old_tests(self, steps: list[str]) -> list[str]:
        """Return `steps` without the new tests that they name. Blocking."""
        return list(filter(None, map(self._without_new_tests, steps)))

    def _without_new_tests(self, step: str) -> str:
        """Return the command `step` without the new tests that it names. Empty if it names no others."""
        names = "|".join(self.edits.names_of_new_tests)
        rest = re.sub(rf"\S*(?:{names})\S*", "", step)
        if rest == step or _SEVERAL_COMMANDS.search(step):
            return step
        arguments = (word.strip("'\"").partition("::")[0] for word in rest.split()[1:])
        return (
            rest if any(self.edits.is_test(word) for word in arguments if "/" in word or "." in word) else ""
        )

    def _names_something_new(self, script: str, old_files: Files) -> bool:
        """Return whether `script` picks a test, a target, an option or a setting that is new. Blocking."""
        if _SEVERAL_COMMANDS.search(script):
            return False
        words = set(_WORD.findall(script))
        filters = [text.strip("'\"").lower() for text in (*_FILTER.findall(script), *_MARKER.findall(script))]
        filters += (f'addoption("{option}"' for option in re.findall(r"--[\w-]+", script))
        for change in self.edits.files.changes:
            if change.path not in old_files or (
                change.path in script and change.path in self.edits.new_tests
            ):
                continue
            is_named = change.path in script and change.path in self.edits.settings_files
            if is_named and (not change.old or _READS.match(script)):
                return True
            old, new = self.edits.text(change.old), self.edits.text(change.new)
            picked = {word for word in words if word.lower().startswith("test") and len(word) > len("tests")}
            picked.update(_WORD.findall(re.sub(r"\s-\S*", "", script.partition(change.path)[2])))
            if picked.intersection(_WORD.findall(new)).difference(_WORD.findall(old)):
                return True
            before, after = (re.sub(r"""\(\s*["']""", '("', text.lower()) for text in (old, new))
            if any(name in after and name not in before for name in filters):
                return True
            targets = set(_TASK_NAME.findall(new)).difference(_TASK_NAME.findall(old))
            if not self.edits.is_test(change.path) and targets & set(script.split()[1:]):
                return True
        return False

    async def _failure(self, files: Files, check: Check) -> Verdict | None:
        """Run `check` on the task's change with `files` in place of its own. Returns its second failure."""
        commit = await run_sync(self._commit_with, files)
        if (await self._check(commit, check)).passed:
            return None
        second = await self._check(commit, check, cold=True)
        return None if second.passed else second

    async def _check(self, commit: str, check: Check, *, cold: bool = False) -> Verdict:
        self._runs += 1
        self.on_check(log := self.logs / f"old-tests-{self._runs}.log")
        return await (self.checkers.cold if cold else self.checkers.clean).check(commit, check, log)

    def _commit_with(self, files: Files) -> str:
        """Return the task's change with `files` in place of its own, and with no tool silenced. Blocking."""
        repository, change = self.edits.repository, self.edits.files
        files = {**self.edits.unsilenced, **files}
        if (tree := edit(repository.objects, change.tree, files, force=True)) == change.tree:
            return change.commit
        if tree not in self._commits:
            message = "lane: the new code with the old tests\n"
            self._commits[tree] = repository.commit_unchecked(tree, change.base, message)
            self.place.pin(repository, self._commits[tree], "with-old-tests")
        return self._commits[tree]


def runs_whole_suite(check: Check, *, is_shared: bool) -> bool:
    """Return whether `check` may run old and new tests together. One of the whole batch need not say so."""
    steps = (step.strip() for step in _AND.findall(script_of(check.command)))
    others = (step for step in steps if not (_is_static(step) or _READS.match(step) or _FILTER.search(step)))
    return any(is_shared or _RUNS_TESTS.search(step) for step in others)


def _is_static(step: str) -> bool:
    return bool(_STATIC.fullmatch(step)) and not _RUNS_TESTS.search(step)


def _with_steps(check: Check, steps: list[str]) -> Check:
    return replace(check, command=replace(check.command, argv=("sh", "-c", " && ".join(steps))))
