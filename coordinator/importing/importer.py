"""Importing a task list or issues: writing the plan, and the settings that the plan needs. Blocking."""

import os
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from coordinator.batch.journal import read_state
from coordinator.batch.layout import Layout
from coordinator.batch.lookup import returning
from coordinator.errors import refusing
from coordinator.importing.issues import read_issues
from coordinator.importing.lists import read_source
from coordinator.importing.mentions import PathFinder, label_of
from coordinator.importing.merging import Merged, merge
from coordinator.importing.plan_file import (
    OldPlan,
    OldTask,
    context_hash,
    head_text,
    keys_of,
    plan_text,
    read_old_plan,
    task_text,
    with_context,
)
from coordinator.importing.refining import Refined, Refinement, Refiner
from coordinator.importing.settings_file import Needs, add_settings, needs_of
from coordinator.importing.source import SetAside, Source
from coordinator.importing.stated_order import StatedOrder
from coordinator.importing.tasks import EVERYTHING, ImportedTask, TaskWriter
from coordinator.importing.units import Units, root_of
from coordinator.input_faults import Fault, Faults, shown
from coordinator.new_files import replace_file
from coordinator.plan import Plan
from coordinator.preparation.listings import Listings
from coordinator.preparation.prepared_run import NEVER_IN_SCOPE, head_of
from coordinator.readers.files import read_text
from coordinator.readers.initiative import FOLDER, check_slug, files_like
from coordinator.readers.settings import SETTINGS_FILE, read_settings
from coordinator.readers.toml_plan import MAX_PLAN_BYTES, parse_toml_plan
from coordinator.refusal import Reason, Refusal
from coordinator.starter.first_files import write_first_files
from coordinator.starter.toolchains import Detector
from integration_guard.audit import trailer
from integration_guard.lineage import claimed_receipts
from integration_guard.task_list import Form, Item
from kernel.policy import Policy
from kernel.scope import escaped
from lanes.commit_message import TASK_TRAILER
from lanes.git.location import current_folder, locate
from lanes.git.repository import Repository
from lanes.git.user_checkout import indexed, uncommitted
from lanes.text import listed, one_line


@dataclass(frozen=True)
class TaskSummary:
    task_id: str
    title: str
    kept: str | None = None
    """`landed`, `edited` or `refined`, if it was left as it was."""
    manual: str | None = None
    """Why it is for a person."""
    commands_from_prose: tuple[str, ...] = ()


@dataclass(frozen=True)
class Imported:
    initiative: str
    path: str
    task_list: str | None
    """None for issues."""
    open_items: int
    finished_items: int
    children: tuple[TaskSummary, ...]
    settings_written: tuple[str, ...]
    warnings: tuple[str, ...]
    set_aside: tuple[SetAside, ...] = ()
    refined: Refined | None = None


def import_list(
    file: Path | Sequence[Path] | None,
    slug: str,
    *,
    label: str | None = None,
    checks: Sequence[str] = (),
    tag: str | None = None,
    force: bool = False,
    refinement: Refinement | None = None,
    cwd: Path | None = None,
) -> Imported:
    """Write the plan for a list, for several files of Backlog.md, or for the issues with `label`.

    With `force`, a person's edits are overwritten. What has landed never is. Raises `Refusal`.
    """
    with refusing(slug):
        check_slug(slug)
        cwd = cwd or current_folder()
        layout = Layout(locate(cwd, os.environ), slug)
        repository = layout.open_repository()
        root, plan_path = repository.root, f"{FOLDER}/{slug}.toml"
        tracked, landed = indexed(repository.git), _landed(repository, layout)
        old_text, old = _old_plan(root, plan_path)
        if label is None:
            paths = [cwd / path for path in ([file] if isinstance(file, Path) else file or ())]
            is_same = any(os.path.realpath(path) == str(root / str(old.task_list)) for path in paths)
            tag = tag or next(iter(old.options.get("tag", []) if is_same else ()), None)
            source = read_source(root, paths, tag, tracked)
        else:
            source = read_issues(repository, label, os.environ)
        options = {
            "check": list(checks),
            "tag": [source.tag] if source.tag else [],
            "label": [label] if label else [],
        }
        if _is_same_source(old, source, plan_path, landed, options["label"], force=force or old_text is None):
            options["check"] = options["check"] or old.options.get("check", [])

        finder = PathFinder(tracked, source.items, source.task_list or "")
        trusted = [
            item for item in source.items if item not in source.issues or source.issues[item].is_by_writer
        ]
        named = [path for item in trusted if item.is_open for path in finder.paths(item)]
        needs = needs_of(root, read_settings(root, [], os.environ), tracked, named)
        suites = options["check"] or [
            project.suite for project in Detector(root, tracked).toolchains() if project.suite
        ]
        rules = Policy(
            forbidden=(*map(escaped, filter(None, [source.task_list])), plan_path, *NEVER_IN_SCOPE)
        )
        units = Units(source, finder)
        writer = partial(TaskWriter, units, finder, source, suites, rules, needs.can_grow, needs.tests)

        kept = [task for task in old.tasks if task.id in landed or (task.is_edited and not force)]
        merged, refined_ids = _merged(writer, OldPlan(tasks=old.tasks) if force else old, kept)
        _check(merged, source, can_lack_checks=refinement is not None)
        # [defaults] is a part of each task that has landed.
        is_kept = not force or bool(kept)
        head = _Head(head_text(source, slug), source.context, old if is_kept else OldPlan())

        def checked(merged: Merged, refined_ids: list[str]) -> tuple[str, Plan]:
            text = _text(merged, head, options | {"refined": refined_ids})
            return text, _validate(text, plan_path, slug, repository)

        refined = None
        if refinement:
            refiner = Refiner(refinement, layout, needs, lambda merged: checked(merged, [])[1])
            merged, refined = refiner.refine(merged, source, landed)
            refined_ids += [task.task_id for task in refined.tasks]
        _write(root, plan_path, checked(merged, sorted(refined_ids))[0], old_text)
        written = _write_settings(root, needs)
        steps = [SetAside(label_of(step), why) for step, why in _unticked(units, merged)]
        summaries = [_summary(task, task.id in landed) for task in merged.tasks]
        counted = [item for item in source.items if not (item.form is Form.HEADING and item.children)]
        return Imported(
            initiative=slug,
            path=plan_path,
            task_list=source.task_list,
            open_items=sum(item.is_open for item in counted),
            finished_items=sum(not item.is_open for item in counted),
            children=tuple(summaries),
            settings_written=written,
            warnings=(
                *source.warnings,
                *_warnings(repository, source, merged, units, needs, old, refined_ids),
            ),
            set_aside=(*source.set_aside, *steps),
            refined=refined,
        )


def _old_plan(root: Path, plan_path: str) -> tuple[str | None, OldPlan]:
    """Return the text of the plan's file, if there is one, and what it holds."""
    alike = files_like(root, Path(plan_path).stem)
    if others := [name for name in alike if name != plan_path]:
        raise Refusal(Reason.INVALID_REQUEST, f"{others[0]} has that slug.", "Choose another --slug.")
    if not alike:
        return None, OldPlan()
    try:
        return (text := read_text(root / plan_path, MAX_PLAN_BYTES)), read_old_plan(text)
    except Fault as fault:
        raise Refusal(
            Reason.PLAN_INVALID, f"{plan_path}: {fault}", "Correct the file, or remove it."
        ) from None


def _is_same_source(
    old: OldPlan, source: Source, plan_path: str, landed: set[str | None], label: list[str], *, force: bool
) -> bool:
    """Return whether the old plan was imported from `source`. Raises `Refusal` if it must not be replaced."""
    origin = old.task_list or old.github_repository
    is_same = origin == (source.task_list or source.github_repository)
    if origin and not is_same and (done := [task.id for task in old.tasks if task.id in landed]):
        detail = f"{plan_path} was imported from {origin}, and has landed tasks: {listed(done, 3)}"
        back = f", or move the list back to {origin}" if old.task_list and source.task_list else ""
        raise Refusal(Reason.INVALID_REQUEST, detail, f"Choose another --slug{back}.")
    if not (force or (old.hashes and is_same and label == old.options.get("label", []))):
        action = "Choose another --slug, or pass --force to replace it."
        raise Refusal(
            Reason.INVALID_REQUEST, f"{plan_path} exists, and was not imported from {source.name}.", action
        )
    return is_same


def _landed(repository: Repository, layout: Layout) -> set[str | None]:
    """With the tasks whose commits a rebuild is about to land again."""
    if state := read_state(layout):
        return {*state.landed, *(old.task_id for old in returning(layout, state))}
    tip = repository.resolve(layout.ref) or repository.resolve(layout.origin_ref)
    receipts = claimed_receipts(repository, tip) if tip else ()
    return {
        trailer(commit, TASK_TRAILER) for commit, receipt in receipts if receipt.initiative == layout.slug
    }


def _merged(writer: Callable[[], TaskWriter], old: OldPlan, kept: list[OldTask]) -> tuple[Merged, list[str]]:
    """Return the tasks, and the ids of the refined ones. Those stay while their items are as they were."""
    merged = merge(writer(), old, kept)
    new = {task.id: task for task in merged.tasks if isinstance(task, ImportedTask)}
    candidates = (task for task in old.tasks if task.id in old.options.get("refined", []) and task.id in new)
    refined = [task for task in candidates if task.has_items_of(new[task.id])]
    return merge(writer(), old, [*kept, *refined]) if refined else merged, [task.id for task in refined]


def _check(merged: Merged, source: Source, *, can_lack_checks: bool) -> None:
    if not merged.tasks:
        action = "Add an open item, or pass --force to bring back those that you took out of the plan."
        aside = [f"\nSet aside: {aside.item}: {aside.why}." for aside in source.set_aside[:20]]
        detail = f"Laneway finds no open item to import in {source.name}.{''.join(aside)}"
        raise Refusal(Reason.INVALID_REQUEST, detail, action if merged.left_out else "Nothing is left to do.")
    new = [task for task in merged.tasks if isinstance(task, ImportedTask)]
    unchecked = [task.id for task in new if not (task.checks or task.named_checks)]
    if unchecked and not can_lack_checks:
        raise Refusal(
            Reason.INVALID_REQUEST,
            f"Laneway finds no test command here, and the list names none for {listed(unchecked, 3)}.",
            "Give the command that runs the tests: --check 'make test'. Or pass --refine.",
        )


@dataclass(frozen=True)
class _Head:
    """What comes before the tasks."""

    text: str
    context: str
    old: OldPlan
    """What a person has changed in it takes the place of these."""


def _text(merged: Merged, head: _Head, options: dict[str, list[str]]) -> str:
    ids = {task.id for task in merged.tasks}
    context = head.context if head.old.context is None else head.old.context
    parts, unedited = [with_context(head.old.head or head.text, context)], [head.text]
    keys = [f"#{item.key}" for item in merged.left_out]
    for task in merged.tasks:
        if isinstance(task, OldTask):
            parts.append(task.text(ids))
            unedited += [] if task.is_edited else parts[-1:]
            keys += task.keys
        else:
            parts.append(task_text(task))
            unedited += parts[-1:]
            keys += keys_of(task.ticks, task.issue)
    notes = options | {"context": context_hash(head.context)}
    return plan_text(parts, unedited, (key for key in keys if key.startswith("#")), notes)


def _validate(text: str, plan_path: str, slug: str, repository: Repository) -> Plan:
    faults, plan = Faults(), None
    with faults.at(plan_path):
        if len(text.encode()) > MAX_PLAN_BYTES:
            raise Fault("would be larger than the limit for a plan; split the list")
        plan = parse_toml_plan(text, plan_path, slug, faults, Listings(repository, head_of(repository)))
    if faults or plan is None:
        raise faults.refusal(Reason.PLAN_INVALID, "Nothing was written. Correct this, and import again.")
    return plan


def _write(root: Path, plan_path: str, text: str, old_text: str | None) -> None:
    """An agent takes minutes, in which a person may edit the plan."""
    try:
        is_unchanged = _old_plan(root, plan_path)[0] == old_text
    except Refusal:
        is_unchanged = False
    if not is_unchanged:
        with tempfile.NamedTemporaryFile(
            "wb", prefix="laneway-import-", suffix=".toml", delete=False
        ) as spare:
            spare.write(text.encode())
        detail = f"{plan_path} was changed during the import, and is not overwritten."
        raise Refusal(Reason.INVALID_REQUEST, detail, f"Import again, or take the new plan from {spare.name}")
    replace_file(root / plan_path, text)


def _write_settings(root: Path, needs: Needs) -> tuple[str, ...]:
    if not needs.values:
        return ()
    # With a file of only these keys, `init` would never write the others.
    is_new = not os.path.lexists(root / SETTINGS_FILE)
    if is_new:
        write_first_files(root, os.environ, with_example=False)
    add_settings(root, needs.values)
    return (*([SETTINGS_FILE] if is_new else []), *needs.values)


def _unticked(units: Units, merged: Merged) -> Iterator[tuple[Item, str]]:
    """Yield the steps of agents' tasks that stay open for a person, and why."""
    keys = {
        key
        for task in merged.tasks
        for key in (task.keys if isinstance(task, OldTask) else keys_of(task.ticks, task.issue))
    }
    for step, why in units.left_to_a_person.items():
        if f"#{step.key}" not in keys:
            yield step, f"{why}, so task {root_of(step).id} leaves it open"


def _summary(task: ImportedTask | OldTask, is_landed: bool) -> TaskSummary:
    if isinstance(task, OldTask):
        title = str(task.table.get("goal", "")).strip().partition("\n")[0]
        return TaskSummary(
            task.id, title, "landed" if is_landed else "edited" if task.is_edited else "refined"
        )
    return TaskSummary(
        task.id, task.goal.partition("\n")[0], None, task.for_a_person, tuple(task.named_checks)
    )


def _warnings(
    repository: Repository,
    source: Source,
    merged: Merged,
    units: Units,
    needs: Needs,
    old: OldPlan,
    refined_ids: list[str],
) -> Iterator[str]:
    files = list(source.files.values()) or list(filter(None, [source.task_list]))
    known = {*repository.tracked_files(head_of(repository))} - {*uncommitted(repository)}
    if source.task_list and not known.issuperset(files):
        command = f"git add {shlex.quote(source.task_list)} && git commit"
        yield f"Commit the list before you run the plan: `{command}`."
    if names := [item.id or shown(one_line(item.title, 40)) for item in merged.left_out]:
        yield f"You took these open items out of the plan, and they stay out: {listed(names, 10)}."
    if source.task_list and (unmarked := [step.id for step in units.unit_of if not any(step.mark)]):
        yield f"These items have no box or status for Laneway to mark as done: {listed(unmarked, 10)}."
    for item, needed in dict.fromkeys(units.cycles):
        yield f"Item {item.id} does not wait for {needed.id}: the list's dependencies form a cycle there."
    for item, name in StatedOrder(source.items, ()).unknown():
        yield f"Item {item.id} does not wait for {shown(name)}, which is not in the list."
    new = [task for task in merged.tasks if isinstance(task, ImportedTask)]
    if stale := [task.id for task in new if task.id in {*old.options.get("refined", [])} - {*refined_ids}]:
        yield f"These tasks were written anew, so they need --refine again: {listed(stale, 5)}."
    if wide := [task.id for task in new if task.scope == [EVERYTHING]]:
        yield f"These tasks may change any file, since they name none and cannot grow: {listed(wide, 5)}."
    if needs.uncovered:
        yield f"The list works in {listed(needs.uncovered, 5)}. Add these to `grow_into` in {SETTINGS_FILE}."
