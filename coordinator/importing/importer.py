"""Importing a task list: reading it, and writing its plan and the settings that the plan needs. Blocking."""

import os
import posixpath
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from coordinator.batch.journal import read_state
from coordinator.batch.layout import Layout
from coordinator.errors import refusing
from coordinator.fields import literal_path
from coordinator.importing.mentions import DOCUMENTS, PathFinder
from coordinator.importing.merging import Merged, merge
from coordinator.importing.plan_file import OldPlan, OldTask, head_text, plan_text, read_old_plan, task_text
from coordinator.importing.settings_file import Needs, add_settings, needs_of
from coordinator.importing.tasks import EVERYTHING, ImportedTask, TaskWriter
from coordinator.importing.units import Units
from coordinator.input_faults import Fault, Faults, shown
from coordinator.new_files import replace_file
from coordinator.preparation.listings import Listings
from coordinator.preparation.prepared_run import NEVER_IN_SCOPE, head_of
from coordinator.readers.files import read_text
from coordinator.readers.initiative import FOLDER, check_slug, plan_files
from coordinator.readers.settings import SETTINGS_FILE, read_settings
from coordinator.readers.toml_plan import MAX_PLAN_BYTES, parse_toml_plan
from coordinator.refusal import Reason, Refusal
from coordinator.starter.first_files import write_first_files
from coordinator.starter.toolchains import Detector
from integration_guard.audit import trailer
from integration_guard.lineage import claimed_proofs
from integration_guard.task_list import MAX_LIST_BYTES, Item, NoTaskList, TaskList, name_key
from kernel.policy import Policy
from kernel.scope import InvalidScope, escaped
from lanes.commit_message import TASK_TRAILER
from lanes.git.location import current_folder, locate
from lanes.git.repository import Repository
from lanes.git.user_checkout import indexed, uncommitted
from lanes.text import listed, one_line

MAX_ITEMS = 2_000
_FOLDERS = ("contracts", "specs")
_FORMS = "Give a list of spec-kit, OpenSpec, Kiro or Taskmaster, or Markdown with lines like `- [ ] Do this`."


@dataclass(frozen=True)
class TaskSummary:
    task_id: str
    title: str
    kept: str | None = None
    """`landed` or `edited`, if it was left as it was."""
    manual: str | None = None
    """Why it is for a person."""
    commands_from_prose: tuple[str, ...] = ()


@dataclass(frozen=True)
class Imported:
    initiative: str
    path: str
    task_list: str
    open_items: int
    finished_items: int
    children: tuple[TaskSummary, ...]
    settings_written: tuple[str, ...]
    warnings: tuple[str, ...]


def import_list(
    file: Path,
    slug: str,
    *,
    checks: Sequence[str] = (),
    tag: str | None = None,
    force: bool = False,
    cwd: Path | None = None,
) -> Imported:
    """With `force`, a person's edits are overwritten. What has landed never is. Raises `Refusal`."""
    with refusing(slug):
        check_slug(slug)
        cwd = cwd or current_folder()
        layout = Layout(locate(cwd, os.environ), slug)
        repository = Repository(layout.location, os.environ)
        root, source = repository.root, f"{FOLDER}/{slug}.toml"
        list_path, task_list = _read_list(root, cwd / file)
        landed = _landed(repository, layout)
        old = _old_plan(root, source, list_path, landed, force=force)
        options = {"check": list(checks), "tag": [tag] if tag else []}
        if old.task_list == list_path:
            options = {key: value or old.options.get(key, []) for key, value in options.items()}
        items = _items(task_list, list_path, next(iter(options["tag"]), None))

        tracked = indexed(repository.git)
        finder = PathFinder(tracked, items, list_path)
        named = [path for item in items if item.is_open for path in finder.paths(item)]
        needs = needs_of(root, read_settings(root, [], os.environ), tracked, named)
        suites = options["check"] or [
            each.suite for each in Detector(root, tracked).toolchains() if each.suite
        ]
        rules = Policy(forbidden=(escaped(list_path), source, *NEVER_IN_SCOPE))
        units = Units(items, task_list.sections, finder)
        documents = _documents(list_path, sorted(tracked), is_json=task_list.is_json)
        writer = TaskWriter(units, finder, list_path, documents, suites, rules, needs.can_grow, needs.tests)

        kept = [task for task in old.tasks if task.id in landed or (task.is_edited and not force)]
        merged = merge(task_list, writer, OldPlan(tasks=old.tasks) if force else old, kept)
        _check(merged, list_path)
        title = next(
            (each.title for each in task_list.sections if each.level == 1 and not task_list.is_json), ""
        )
        head = head_text(one_line(title) or slug, list_path, slug)
        # [defaults] is a part of each task that has landed.
        is_kept = old.head is not None and (not force or bool(kept))
        text = _text(merged, head, old.head if is_kept else None, options)
        _validate(text, source, slug, repository)
        replace_file(root / source, text)
        written = _write_settings(root, needs)
        return Imported(
            initiative=slug,
            path=source,
            task_list=list_path,
            open_items=sum(item.is_open for item in items),
            finished_items=sum(not item.is_open for item in items),
            children=tuple(_summary(task, task.id in landed) for task in merged.tasks),
            settings_written=written,
            warnings=tuple(_warnings(repository, list_path, merged, units, needs)),
        )


def _read_list(root: Path, file: Path) -> tuple[str, TaskList]:
    path = Path(os.path.realpath(file))
    if not path.is_relative_to(root):
        action = "Copy it into the repository, and commit it. Laneway ticks its items there."
        raise Refusal(Reason.INVALID_REQUEST, f"{file} is outside the repository.", action)
    name = path.relative_to(root).as_posix()
    try:
        task_list = TaskList(read_text(path, MAX_LIST_BYTES))
        if task_list.unclosed:
            raise Fault(f"the {task_list.unclosed} is never closed, and hides the items after it")
        if path.suffix.lower() == ".json" and not task_list.is_json:
            raise Fault("is no task list: it must start with `{`, and have no comment or fence before that")
        if not task_list.items:
            raise Fault(
                "is no task list: it has no " + ("`tasks`" if task_list.is_json else "item with a box")
            )
        if len(task_list.items) > MAX_ITEMS:
            raise Fault(f"has {len(task_list.items):,} items, more than the limit of {MAX_ITEMS:,}; split it")
        return literal_path(name), task_list
    except (Fault, NoTaskList, InvalidScope) as fault:
        raise Refusal(Reason.INVALID_REQUEST, f"{name}: {fault}", _FORMS) from None


def _items(task_list: TaskList, list_path: str, tag: str | None) -> list[Item]:
    """Each of Taskmaster's tags is a list of its own."""
    tags = list(dict.fromkeys(item.section.title for item in task_list.items)) if task_list.is_json else []
    if tag is None and tags[1:]:
        unfinished = list(dict.fromkeys(item.section.title for item in task_list.items if item.is_open))
        tag = "master" if "master" in unfinished else None if unfinished[1:] else (unfinished or tags)[0]
        if tag is None:
            detail = f"{list_path} has open tasks under several tags: {listed(unfinished)}"
            raise Refusal(Reason.INVALID_REQUEST, detail, "Choose one with --tag.")
    if tag is not None and tag not in tags:
        action = f"Its tags are {listed(tags)}." if tags else "Only Taskmaster's lists have tags."
        raise Refusal(Reason.INVALID_REQUEST, f"{list_path} has no tag {shown(tag)}.", action)
    return [item for item in task_list.items if tag in (None, item.section.title)]


def _old_plan(root: Path, source: str, list_path: str, landed: set[str | None], *, force: bool) -> OldPlan:
    alike = [each.name for each in plan_files(root) if each.stem.lower() == Path(source).stem.lower()]
    if others := [name for name in alike if name != Path(source).name]:
        raise Refusal(
            Reason.INVALID_REQUEST, f"{FOLDER}/{others[0]} has that slug.", "Choose another --slug."
        )
    if not alike:
        return OldPlan()
    try:
        old = read_old_plan(read_text(root / source, MAX_PLAN_BYTES))
    except Fault as fault:
        raise Refusal(Reason.PLAN_INVALID, f"{source}: {fault}", "Correct the file, or remove it.") from None
    done = [each.id for each in old.tasks if each.id in landed]
    if done and old.task_list and old.task_list != list_path:
        detail = f"{source} was imported from {old.task_list}, and has landed tasks: {listed(done, 3)}"
        action = f"Choose another --slug, or move the list back to {old.task_list}."
        raise Refusal(Reason.INVALID_REQUEST, detail, action)
    if not (force or (old.hashes and old.task_list == list_path)):
        action = "Choose another --slug, or pass --force to replace it."
        raise Refusal(
            Reason.INVALID_REQUEST, f"{source} exists, and was not imported from {list_path}.", action
        )
    return old


def _documents(list_path: str, tracked: Sequence[str], *, is_json: bool) -> list[str]:
    folder = posixpath.dirname(list_path)
    if is_json:
        return [path for path in tracked if posixpath.basename(path).lower() in ("prd.txt", "prd.md")][:3]
    files = [path for name in DOCUMENTS if (path := posixpath.join(folder, name)) in tracked]
    folders = [f"{folder}/{name}/" for name in _FOLDERS]
    found = [*files, *(each for each in folders if any(path.startswith(each) for path in tracked))]
    return [path for path in found if path != list_path]


def _landed(repository: Repository, layout: Layout) -> set[str | None]:
    """With the tasks whose commits a rebuild is about to land again."""
    if state := read_state(layout):
        return {*state.landed, *(old.task_id for old in state.returning)}
    tip = repository.resolve(layout.ref) or repository.resolve(layout.origin_ref)
    proofs = claimed_proofs(repository, tip) if tip else ()
    return {trailer(commit, TASK_TRAILER) for commit, proof in proofs if proof.initiative == layout.slug}


def _check(merged: Merged, list_path: str) -> None:
    if not merged.tasks:
        action = "Add an open item, or pass --force to bring back those that you took out of the plan."
        detail = f"{list_path} has no open item to import."
        raise Refusal(Reason.INVALID_REQUEST, detail, action if merged.left_out else "Nothing is left to do.")
    new = [task for task in merged.tasks if isinstance(task, ImportedTask)]
    if unchecked := [task.id for task in new if not (task.checks or task.named_checks)]:
        raise Refusal(
            Reason.INVALID_REQUEST,
            f"Laneway finds no test command here, and the list names none for {listed(unchecked, 3)}.",
            "Give the command that runs the tests: --check 'make test'.",
        )


def _text(merged: Merged, head: str, edited_head: str | None, options: dict[str, list[str]]) -> str:
    ids = {task.id for task in merged.tasks}
    parts, unedited, keys = [edited_head or head], [head], [f"#{item.key}" for item in merged.left_out]
    for task in merged.tasks:
        if isinstance(task, OldTask):
            parts.append(task.text(ids))
            unedited += [] if task.is_edited else parts[-1:]
            keys += task.keys
        else:
            parts.append(task_text(task))
            unedited += parts[-1:]
            keys += map(name_key, task.ticks)
    return plan_text(parts, unedited, (key for key in keys if key.startswith("#")), options)


def _validate(text: str, source: str, slug: str, repository: Repository) -> None:
    faults = Faults()
    with faults.at(source):
        if len(text.encode()) > MAX_PLAN_BYTES:
            raise Fault("would be larger than the limit for a plan; split the list")
        parse_toml_plan(text, source, slug, faults, Listings(repository, head_of(repository)))
    if faults:
        raise faults.refusal(Reason.PLAN_INVALID, "Nothing was written. Correct this, and import again.")


def _write_settings(root: Path, needs: Needs) -> tuple[str, ...]:
    if not needs.values:
        return ()
    # With a file of only these keys, `init` would never write the others.
    is_new = not os.path.lexists(root / SETTINGS_FILE)
    if is_new:
        write_first_files(root, os.environ, with_example=False)
    add_settings(root, needs.values)
    return (*([SETTINGS_FILE] if is_new else []), *needs.values)


def _summary(task: ImportedTask | OldTask, is_landed: bool) -> TaskSummary:
    if isinstance(task, OldTask):
        title = str(task.table.get("goal", "")).strip().partition("\n")[0]
        return TaskSummary(task.id, title, "landed" if is_landed else "edited")
    return TaskSummary(
        task.id, task.goal.partition("\n")[0], None, task.for_a_person, tuple(task.named_checks)
    )


def _warnings(
    repository: Repository, list_path: str, merged: Merged, units: Units, needs: Needs
) -> Iterator[str]:
    if list_path in uncommitted(repository) or repository.read_file(head_of(repository), list_path) is None:
        yield f"Commit the list before you run the plan: `git add {shlex.quote(list_path)} && git commit`."
    if names := [item.id or shown(one_line(item.title, 40)) for item in merged.left_out]:
        yield f"You took these open items out of the plan, and they stay out: {listed(names, 10)}."
    if boxless := [step.id for step in units.unit_of if not any(step.mark)]:
        yield f"These items have no `status`, so Laneway cannot mark them as done: {listed(boxless, 10)}."
    for item, needed in dict.fromkeys(units.cycles):
        yield f"Item {item.id} does not wait for {needed.id}: the list's dependencies form a cycle there."
    if wide := [
        each.id for each in merged.tasks if isinstance(each, ImportedTask) and each.scope == [EVERYTHING]
    ]:
        yield f"These tasks may change any file, since they name none and cannot grow: {listed(wide, 5)}."
    if needs.uncovered:
        yield f"The list works in {listed(needs.uncovered, 5)}. Add these to `grow_into` in {SETTINGS_FILE}."
