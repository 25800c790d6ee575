"""`laneway import --refine`: an agent gives the imported tasks their order, scopes and checks.

Its answer is keyed by the tasks' ids and has no place for a goal or an item, so it can change neither.
"""

import json
import os
import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, Field
from trio.to_thread import run_sync

from coordinator.actions.missing_programs import (
    missing_dependency,
    names_in,
    probe,
    programs_of,
    syntax_error,
)
from coordinator.actions.proposals import Proposer, Rejected, Request
from coordinator.actions.read_only_agent import Material
from coordinator.actions.scratch_checks import open_scratch_checks
from coordinator.batch.layout import Layout
from coordinator.drafting import answer as drafts
from coordinator.drafting.guidance import TEMPLATES as DRAFTING
from coordinator.importing.merging import Merged
from coordinator.importing.plan_file import OldTask
from coordinator.importing.settings_file import Needs
from coordinator.importing.source import Source
from coordinator.importing.tasks import ImportedTask
from coordinator.input_faults import Faults, shown
from coordinator.plan import Plan
from coordinator.preparation.prepared_run import PreparedRun, policy_of
from coordinator.readers.dependencies import repeated
from coordinator.readers.initiative import FOLDER
from coordinator.readers.rules import read_no_touch
from coordinator.readers.validation import Table, read_reply
from coordinator.refusal import Reason, Refusal
from coordinator.settings import Settings
from kernel.intent import Check, Command
from kernel.scope import Scope
from lanes.asking import require_every_key
from lanes.templating import templates_in
from lanes.text import listed, one_line, printable
from lanes.verdict import Verdict

Flag = Literal["none", "vague", "too_big", "for_a_person"]

_TEMPLATES = templates_in("coordinator.importing")
_FLAGS = {"vague": "vague", "too_big": "too big", "for_a_person": "a person's work"}
_SETTINGS_TOLD = {
    "setup",
    "guard_checks",
    "grow_into",
    "max_growth",
    "overlap",
    "shared_paths",
    "union_paths",
    "prove",
}


@dataclass(frozen=True)
class Refinement:
    """How the agent is to be asked."""

    flags: Settings
    tries: int
    say: Callable[[str], None]


@dataclass(frozen=True)
class RefinedTask:
    task_id: str
    changes: tuple[str, ...]
    """The keys that the agent changed."""
    flag: str | None
    """`vague`, `too_big` or `for_a_person`."""
    why: str


@dataclass(frozen=True)
class Refined:
    tasks: tuple[RefinedTask, ...] = ()
    notes: tuple[str, ...] = ()
    tries: int = 0
    cost_usd: float | None = None


class _Part(Table):
    model_config = ConfigDict(json_schema_extra=require_every_key)


class _Check(_Part):
    run: str
    assertion: str = ""


class _Entry(_Part):
    id: str
    blocked_by: list[str]
    scope: list[str] = Field(default_factory=list)
    checks: list[_Check] = Field(default_factory=list)
    prove: bool = True
    flag: Flag = "none"
    why: str = ""


class _Answer(_Part):
    tasks: list[_Entry]
    notes: list[str] = Field(default_factory=list)


class Refiner:
    """The agent's commands are tried as checks run: confined, in a new checkout of HEAD."""

    def __init__(
        self, refinement: Refinement, layout: Layout, needs: Needs, plan_of: Callable[[Merged], Plan]
    ) -> None:
        """`plan_of` raises `Refusal` with the faults of a plan."""
        proposer = Proposer(layout, refinement.flags, os.environ, refinement.tries, refinement.say)
        needed = {key: tuple(ids) for key, ids in needs.values.items()}
        self._settings = proposer.settings.model_copy(update=needed)
        self._proposer, self._layout, self._plan_of = proposer, layout, plan_of
        self._read_at_head = partial(proposer.repository.read_file, proposer.head)

    def refine(
        self, merged: Merged, source: Source, landed: Collection[str | None]
    ) -> tuple[Merged, Refined]:
        """Return the tasks with the new ones refined, and what the agent did. Raises `Refusal`."""
        new = [task for task in merged.tasks if isinstance(task, ImportedTask)]
        if not new:
            return merged, Refined()
        # A fault in what a person wrote is not one that the agent can correct.
        checkable = [replace(t, checks=["true"]) if isinstance(t, ImportedTask) else t for t in merged.tasks]
        self._plan_of(replace(merged, tasks=checkable))
        tasks = Material("tasks.json", _described(merged, source, landed))
        request = Request(
            "refined plan",
            json.dumps(_Answer.model_json_schema()),
            partial(self._prompt, tasks),
            partial(self._read, merged),
            (tasks,),
            (f"{FOLDER}/{self._layout.slug}.toml", source.task_list or "", *source.files.values()),
        )
        proposal = self._proposer.propose(request)
        refined, account = proposal.value
        return refined, replace(account, tries=proposal.tries, cost_usd=proposal.usage.cost_usd)

    def _prompt(self, tasks: Material, rejected: Rejected | None) -> str:
        settings = self._settings
        told = settings.model_dump(mode="json", include=_SETTINGS_TOLD)
        told["no task may change"] = list(read_no_touch(self._read_at_head))
        return _TEMPLATES.get_template("refine.md").render(
            tasks=tasks,
            settings="\n".join(
                f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in told.items()
            ),
            guidance=DRAFTING.get_template("planning.md").render(
                grows=[bool(settings.grow_into and settings.max_growth)], overlaps=[settings.overlap]
            ),
            rejection=DRAFTING.get_template("rejected.md").render(rejected=rejected),
        )

    async def _read(self, merged: Merged, reply: str, _: Path) -> tuple[Merged, Refined]:
        answer, faults = read_reply(_Answer, reply), Faults()
        old = {task.id: task for task in merged.tasks if isinstance(task, ImportedTask)}
        _check_ids([entry.id for entry in answer.tasks], old, merged, faults)
        faults.raise_any(Reason.PLAN_INVALID)
        entries = {entry.id: entry for entry in answer.tasks}
        applied = {name: _applied(task, entries[name]) for name, task in old.items()}
        plan = await run_sync(self._plan_of, _with_tasks(merged, applied))
        policy = await run_sync(policy_of, self._settings, plan, self._read_at_head)
        # What the list or the person gave is not the agent's to answer for.
        commands = {
            name: [c for c in _commands(applied[name][0]) if c not in _commands(old[name])] for name in old
        }
        for name, (task, account) in applied.items():
            scope = [entry for entry in task.scope if entry not in old[name].scope]
            checks = [drafts.CheckTable(run=command) for command in commands[name]]
            proposed = drafts.Task(id=name, goal=task.goal, scope=scope, checks=checks)
            drafts.check_agent_rules(proposed, f"task {shown(name)}", policy, faults)
            if (account.changes or account.flag) and not account.why:
                faults.add(f"task {shown(name)}", "why: is empty; say why you changed or flagged it")
        prepared = self._proposer.prepared(self._settings, plan, policy)
        faults.raise_any(Reason.PLAN_INVALID)
        objections = await _objections(prepared, commands, self._proposer.say)
        for (name, command), why in objections.items():
            faults.add(f"task {shown(name)}", f"checks: {shown(command)} cannot run: {why}")
        notes = [line for note in answer.notes if (line := one_line(note, 2000))]
        if objections and self._proposer.is_last_try:
            # The rest of the last answer is worth keeping, if each task still has a check.
            for (name, command), why in objections.items():
                kept = [check for check in entries[name].checks if printable(check.run).strip() != command]
                entries[name] = entries[name].model_copy(update={"checks": kept})
                notes.append(f"{name} does not get the check {shown(command)}: {one_line(why, 400)}")
            applied = {name: _applied(task, entries[name]) for name, task in old.items()}
            if all(_commands(task) for task, _ in applied.values()):
                faults = Faults()
        faults.raise_any(Reason.PLAN_INVALID)
        accounts = tuple(account for _, account in applied.values())
        return _with_tasks(merged, applied), Refined(accounts, tuple(notes))


def _with_tasks(merged: Merged, applied: Mapping[str, tuple[ImportedTask, RefinedTask]]) -> Merged:
    return replace(merged, tasks=[applied[t.id][0] if t.id in applied else t for t in merged.tasks])


def _described(merged: Merged, source: Source, landed: Collection[str | None]) -> str:
    def own(task: ImportedTask) -> dict[str, object]:
        keys = {"scope": task.scope, "checks": _commands(task), "prove": task.prove}
        flag = {"for_a_person": task.for_a_person} if task.for_a_person else {}
        return {"id": task.id, "goal": task.goal, "blocked_by": task.blocked_by, **keys, **flag}

    def other(task: OldTask) -> dict[str, object]:
        goal = one_line(str(task.table.get("goal", "")), 300)
        return {"id": task.id, "goal": goal, "blocked_by": task.blocked_by, "has_landed": task.id in landed}

    described = {
        "list": source.name,
        "context": source.context,
        "tasks": [own(task) for task in merged.tasks if isinstance(task, ImportedTask)],
        "other_tasks": [other(task) for task in merged.tasks if isinstance(task, OldTask)],
    }
    return json.dumps(described, indent=1, ensure_ascii=False)


def _commands(task: ImportedTask) -> list[str]:
    return [*task.checks, *task.named_checks, *task.proposed_checks]


def _check_ids(given: Sequence[str], wanted: Collection[str], merged: Merged, faults: Faults) -> None:
    for name in (task_id for task_id in wanted if task_id not in given):
        faults.add(f"task {shown(name)}", "is missing; no task may be dropped, so flag it if it has a fault")
    for name in (task_id for task_id in given if task_id not in wanted):
        is_other = any(task.id == name for task in merged.tasks)
        message = (
            "is one of other_tasks; leave it out" if is_other else "is not in the list; no task may be added"
        )
        faults.add(f"task {shown(name)}", message + ("" if is_other else faults.hint(name, wanted)))
    for name in repeated(given):
        faults.add(f"task {shown(name)}", "is given twice")


def _applied(task: ImportedTask, entry: _Entry) -> tuple[ImportedTask, RefinedTask]:
    """Return the task with the agent's values, and with comments on what they replace."""
    why, flag = one_line(entry.why, 1000), None if entry.flag == "none" else entry.flag
    new = replace(task, blocked_by=list(dict.fromkeys(entry.blocked_by)), prove=entry.prove)
    new.scope = list(dict.fromkeys(printable(path).strip() for path in entry.scope)) or task.scope
    checks = {printable(check.run).strip(): one_line(check.assertion, 2000) for check in entry.checks}
    if checks and list(checks) != _commands(task):
        new.checks, new.named_checks, new.proposed_checks = [], {}, checks
    if flag == "for_a_person" and not task.for_a_person:
        new.for_a_person = "the agent says so"
    changes = dict(_changes(task, new))
    new.comments = [
        *([f"Flagged as {_FLAGS[flag]}."] if flag else []),
        *([f"Refined: {why}"] if why else ["Refined: no change."]),
        *(f"Before, {key} = {value}" for key, value in changes.items()),
    ]
    return new, RefinedTask(task.id, tuple(changes), flag, why)


def _changes(old: ImportedTask, new: ImportedTask) -> Iterator[tuple[str, str]]:
    lists = {
        "blocked_by": (old.blocked_by, new.blocked_by),
        "scope": (old.scope, new.scope),
        "checks": (_commands(old), _commands(new)),
    }
    for key, (before, after) in lists.items():
        if set(before) != set(after):
            yield key, f"[{listed(before)}]"
    if old.prove != new.prove:
        yield "prove", str(old.prove).lower()


async def _objections(
    prepared: PreparedRun, commands: Mapping[str, list[str]], say: Callable[[str], None]
) -> dict[tuple[str, str], str]:
    """Try each task's commands on the base. Returns why they cannot run, by task and command.

    It is no objection that a command fails, or lacks a file which its task or an earlier one may write.
    """
    tasks = {task.id: task for task in prepared.plan.tasks}
    scopes: dict[str, set[str]] = {}
    for name in TopologicalSorter({name: task.blocked_by for name, task in tasks.items()}).static_order():
        scopes[name] = set(tasks[name].intent.scope).union(*map(scopes.__getitem__, tasks[name].blocked_by))
    tracked = names_in(await run_sync(prepared.repository.tracked_files, prepared.base))
    verdicts: dict[str, Verdict] = {}

    async def run(script: str) -> Verdict:
        if script not in verdicts:
            verdicts[script] = await scratch.check(prepared.base, Check(Command.shell(script)))
        return verdicts[script]

    async def objection(command: str, scope: set[str]) -> str | None:
        def is_made(word: str) -> bool:
            return not word.startswith("/") and Scope(scope).covers(posixpath.normpath(word))

        if error := await syntax_error(command, prepared.env):
            return error
        # On the base, a command may fail before it reaches a program that is missing.
        for program in programs_of(command):
            if not (("/" in program and is_made(program)) or (await run(probe(program))).passed):
                return f"a fresh checkout has no program {shown(program)}"
        say(f"Trying: {one_line(command)}")
        verdict = await run(command)
        output = verdict.detail.partition("\n")[2]
        lacks_own_file = any(word in output and is_made(word) for word in command.split())
        if verdict.modified:
            return f"it changes {listed(verdict.modified, 5)}, and may only check"
        if missing := missing_dependency(output, tracked | names_in(scope)):
            return f"a fresh checkout lacks {missing}"
        is_broken = verdict.refusal or verdict.was_cut_short or (verdict.not_started and not lacks_own_file)
        return f"{verdict.detail}\n{verdict.refusal}".strip() if is_broken else None

    if not any(commands.values()):
        return {}
    async with open_scratch_checks(prepared) as scratch:
        if (setup := await scratch.set_up(prepared.base)).passed:
            return {
                (name, command): why
                for name, own in commands.items()
                for command in own
                if (why := await objection(command, scopes[name]))
            }
    action = f"Correct `setup`. Its log is {setup.log}"
    raise Refusal(Reason.SETTINGS_INVALID, f"Set-up fails, so no check can run: {setup.detail}", action)
