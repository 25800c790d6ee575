"""Reading a task list from the repository: its items, its preamble, and what it sets aside. Blocking."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from coordinator.fields import literal_path
from coordinator.importing.kinds import is_out_of_scope, names_work, plain_title
from coordinator.importing.mentions import DOCUMENTS, label_of, without_struck
from coordinator.importing.source import MAX_ITEMS, SetAside, Source
from coordinator.input_faults import Fault, shown
from coordinator.readers.files import MIB, parse_json, read_text
from coordinator.refusal import Reason, Refusal
from integration_guard.task_list import MAX_LIST_BYTES, Form, Item, Line, NoTaskList, Section, TaskList
from integration_guard.task_list.front_matter import list_under
from integration_guard.task_list.markdown import is_struck
from kernel.scope import InvalidScope
from lanes.text import listed, one_line

_MAX_CONTEXT = 8_000
"""It is in every prompt."""
_STRUCK = "it is struck out"
_FOLDERS = ("contracts", "specs")
_FORMS = "Give a list with lines like `- [ ] Do this` or headings like `### Task 1: Do this`, or see --help."


def read_source(root: Path, paths: Sequence[Path], tag: str | None, tracked: Collection[str]) -> Source:
    """Read one list, or Backlog.md's folder or several of its files. Raises `Refusal`."""
    names = list(dict.fromkeys(_inside(root, path) for path in paths))
    if names[1:] or (root / names[0]).is_dir():
        _check_tag(tag, [], names[0])
        return _backlog(root, names)
    path, task_list = names[0], _read(root, names[0])
    items = _of_one_tag(root, path, task_list, tag)
    if items[0].form is Form.FILE:
        return _backlog(root, names)
    contents = task_list.contents
    closed = _sections_set_aside(contents.sections, items)
    aside = {item: why for item in items if not task_list.is_json and (why := _why_set_aside(item, closed))}
    wholes = [item for item in items if item.form is Form.HEADING]
    aside |= {
        item: aside[item.children[0]] for item in wholes if item.children and {*item.children} <= {*aside}
    }
    lines = [line for line in contents.lines if line.section not in closed]
    under: dict[Section, list[Line]] = defaultdict(list)
    for line in lines:
        for section in line.section.path:
            under[section].append(line)
    for whole in wholes:
        whole.details = list(_body(under[whole.section][1:], aside))
    general = [section for section in _general_sections(contents.sections, items) if section not in closed]
    context = _context(path, task_list, items, general, closed)
    named = [item for item in aside if item.is_open and not (item.parent in aside and item.parent.is_open)]
    items = [item for item in items if item not in aside]
    for item in items:
        _detach(item, aside)
    return Source(
        name=path,
        items=items,
        find=task_list.find,
        title=contents.title,
        context=context,
        task_list=path,
        tag=items[0].section.title if task_list.is_json and contents.sections[2:] else tag,
        sections=contents.sections,
        general=general,
        documents=_documents(path, sorted(tracked), is_json=task_list.is_json),
        checks=list(_validation_commands(lines)),
        # Ralph's loop takes the items of its `fix_plan.md` from the top.
        is_ordered=bool(wholes) or path.endswith("fix_plan.md"),
        set_aside=[SetAside(label_of(item), aside[item]) for item in named],
        warnings=[
            *_unread(path, task_list),
            *_without_box(path, task_list, lines),
            *_odd_marks(task_list, items),
        ],
    )


def _inside(root: Path, file: Path) -> str:
    path = Path(os.path.realpath(file))
    if not path.is_relative_to(root):
        action = "Copy it into the repository, and commit it. Laneway ticks its items there."
        raise Refusal(Reason.INVALID_REQUEST, f"{file} is outside the repository.", action)
    return path.relative_to(root).as_posix()


def _read(root: Path, name: str) -> TaskList:
    try:
        task_list = TaskList(read_text(root / name, MAX_LIST_BYTES))
        if unclosed := task_list.contents.unclosed:
            raise Fault(f"the {unclosed} is never closed, and hides the items after it")
        if name.lower().endswith(".json") and not task_list.is_json:
            raise Fault("is no task list: it must start with `{`, and have no comment or fence before that")
        if not task_list.items:
            lacks = (
                "`tasks` or `userStories`" if task_list.is_json else "item with a box, and no task's heading"
            )
            raise Fault(f"is no task list: it has no {lacks}")
        if (count := len(task_list.items)) > MAX_ITEMS:
            raise Fault(f"has {count:,} items, more than the limit of {MAX_ITEMS:,}; split it")
        literal_path(name)
        return task_list
    except (Fault, NoTaskList, InvalidScope) as fault:
        raise Refusal(Reason.INVALID_REQUEST, f"{name}: {fault}", _FORMS) from None


def _of_one_tag(root: Path, path: str, task_list: TaskList, tag: str | None) -> list[Item]:
    """Each of Taskmaster's tags is a list of its own."""
    tagged = [item for item in task_list.items if item.form is Form.RECORD and item.section.level]
    tags = [section.title for section in task_list.contents.sections[1:]] if tagged else []
    _check_tag(tag, tags, path)
    if tag is None and tags[1:]:
        unfinished = list(dict.fromkeys(item.section.title for item in tagged if item.is_open))
        usual = "master" if "master" in unfinished else None if unfinished[1:] else (unfinished or tags)[0]
        tag = active if (active := _active_tag(root / path)) in tags else usual
        if tag is None:
            detail = f"{path} has open tasks under several tags: {listed(unfinished)}"
            raise Refusal(Reason.INVALID_REQUEST, detail, "Choose one with --tag.")
    if items := [item for item in task_list.items if tag in (None, item.section.title)]:
        return items
    raise Refusal(Reason.INVALID_REQUEST, f"{path} has no task under {shown(tag)}.", "Choose another --tag.")


def _check_tag(tag: str | None, tags: list[str], path: str) -> None:
    if tag is not None and tag not in tags:
        action = f"Its tags are {listed(tags)}." if tags else "Only Taskmaster's lists have tags."
        raise Refusal(Reason.INVALID_REQUEST, f"{path} has no tag {shown(tag)}.", action)


def _active_tag(file: Path) -> str | None:
    """The list is `.taskmaster/tasks/tasks.json`, or in older projects `tasks/tasks.json`."""
    for state in (file.parent.parent / "state.json", file.parent.parent / ".taskmaster/state.json"):
        with suppress(Fault):
            match parse_json(read_text(state, MIB)):
                case {"currentTag": str(tag)}:
                    return tag
    return None


def _sections_set_aside(sections: Sequence[Section], items: Sequence[Item]) -> dict[Section, str]:
    """Return why each is. The title of the whole list does not count: who imports "Future work" means it."""
    title = {
        section
        for section in sections[1:2]
        if section.level == 1 and all(section in i.section.path for i in items)
    }
    whys = {section: _why_not_now(section.title) for section in sections if section not in title}
    return {
        section: why for section in sections if (why := next(filter(None, map(whys.get, section.path)), None))
    }


def _why_set_aside(item: Item, sections: Mapping[Section, str]) -> str | None:
    family = (item, *item.ancestors)
    if any(item.is_struck for item in family):
        return _STRUCK
    groups = (item.title for item in family if item.children and item.form is Form.BOX)
    labels = (label for item in family for label in item.labels)
    return sections.get(item.section) or next(filter(None, map(_why_not_now, (*labels, *groups))), None)


def _why_not_now(heading: str) -> str | None:
    if is_struck(heading):
        return _STRUCK
    return f'it is under "{plain_title(heading).strip(":")}"' if is_out_of_scope(heading) else None


def _detach(item: Item, aside: Collection[Item]) -> None:
    """Take from `item` the parts that it can be finished without. An optional one becomes an item itself."""
    had_open = any(task.is_open for task in item.children)
    is_optional = any(other.is_optional for other in (item, *item.ancestors))
    for task in item.children:
        if task.is_optional and not is_optional and item.form is Form.BOX:
            task.parent = None
    item.children = [task for task in item.children if task not in aside and task.parent]
    if item.form is Form.HEADING and had_open and not any(item.mark):
        item.is_open = any(descendant.is_open for descendant in item.descendants)


def _body(lines: Iterable[Line], aside: Collection[Item]) -> Iterator[str]:
    """Yield the lines under a task's heading as they are written, but for what is set aside."""
    is_in_struck_step = False
    for line in lines:
        if line.item or line.is_heading:
            # The prose and code of a numbered step are not indented, and reach to the next step.
            is_in_struck_step = bool(line.item and line.item.id and line.item.is_struck)
        if not (is_in_struck_step or line.item in aside):
            yield line.text


def _general_sections(sections: Sequence[Section], items: Sequence[Item]) -> list[Section]:
    """Return the preamble: what has no heading but the title, and the sections before all items."""
    with_items = {section for item in items for section in item.section.path}
    wholes = {item.section for item in items if item.form is Form.HEADING}
    titles = [section for section in sections if section.level == 1 and section not in wholes]
    title = titles[:1] if titles and not with_items.intersection(titles[1:]) else []
    before = [
        section for section in sections[1 : sections.index(items[0].section)] if section not in with_items
    ]
    return [sections[0], *title, *before]


def _context(
    path: str,
    task_list: TaskList,
    items: Sequence[Item],
    general: Sequence[Section],
    closed: Collection[Section],
) -> str:
    lines, sections = task_list.contents.lines, task_list.contents.sections
    if task_list.is_json:
        return "\n".join(sections[0].prose).strip()[:_MAX_CONTEXT]
    with_items = {section for item in items for section in item.section.path}
    title = next((section for section in general if section.level == 1), None)
    # Without its boxes, a label such as `Out of scope:` would seem to be about what follows.
    labels = {label for item in items for label in item.labels}
    text = [
        line.text
        for line in lines
        if line.section in general
        and not (line.text.strip().endswith(tuple(labels)) and is_out_of_scope(line.text.lstrip(" -*+")))
        and not (line.item or (line.is_heading and line.section is title))
    ]
    preamble = re.sub(r"\n{3,}", "\n\n", "\n".join(without_struck(text))).strip()
    if len(preamble) > _MAX_CONTEXT:
        end = preamble.rfind("\n", _MAX_CONTEXT // 2, _MAX_CONTEXT)
        preamble = (
            f"{preamble[: end if end > 0 else _MAX_CONTEXT]}\n\nThis goes on in `{path}`. Read it there."
        )
    later = [
        f'"{one_line(plain_title(heading.title), 60)}"'
        for heading in dict.fromkeys(above for section in sections if section.prose for above in section.path)
        if heading.parent in (title, sections[0])
        and not (heading in with_items or heading in general or heading in closed)
    ]
    more = f"`{path}` has more for all of its tasks, under {listed(later, 10)}." if later else ""
    return "\n\n".join(filter(None, (preamble, more)))


def _validation_commands(lines: Iterable[Line]) -> Iterator[str]:
    """Ralphex runs those under this heading after each task."""
    for line in lines:
        if line.section.title.lower().strip("*: ") == "validation commands" and not line.is_heading:
            if line.item and not line.item.title.startswith("`"):  # The list's own items begin.
                return
            if line.is_code and not line.text.lstrip().startswith(("```", "~~~", "#")) and line.text.strip():
                yield line.text.strip()
            elif not line.is_code and (found := re.match(r"\s*[-*+]\s+(?:[^`:]*:\W*?)?`([^`]+)`", line.text)):
                yield found[1].strip()


def _unread(path: str, task_list: TaskList) -> Iterator[str]:
    if numbers := task_list.contents.unread:
        yield (
            f"These lines of {path} look like open items, but are in a code fence or not written as"
            f" `- [ ] Do this`, so no task ticks them: {listed(list(map(str, numbers)), 20)}."
        )


def _without_box(path: str, task_list: TaskList, lines: Sequence[Line]) -> Iterator[str]:
    """Name the headings that read as work and have no item, and the plain bullets in a list of boxes."""
    with_items = {section for item in task_list.items for section in item.section.path}
    wholes = {item.section for item in task_list.items if item.form is Form.HEADING}
    labels = {label for item in task_list.items for label in item.labels}
    loose = [line for line in lines if wholes.isdisjoint(line.section.path)]
    found = [
        line
        for line in loose
        if line.is_heading and line.section not in with_items and names_work(line.section.title)
    ]
    for _, group in groupby(loose, lambda line: (line.section, bool(line.text))):
        block = list(group)
        first = next((place for place, line in enumerate(block) if line.item), len(block))
        for line in block[first:]:
            bullet = None if line.item or line.is_code else re.match(r"[-*+]\s+(?![✓✔✅])(.*)", line.text)
            if bullet and bullet[1] not in labels and not is_struck(bullet[1]):
                found.append(line)
    if names := [shown(one_line(line.text.lstrip("#-*+ "), 40)) for line in found]:
        yield (
            f"These parts of {path} have no box, so no task does them: {listed(names, 10)}."
            " If they are work, write each as `- [ ] Do this` and import again."
        )


def _odd_marks(task_list: TaskList, items: Sequence[Item]) -> Iterator[str]:
    """`[-]` means in progress to Kiro and cancelled to Obsidian. GitLab's `[~]` means inapplicable."""
    odd = (item for item in items if task_list.text[slice(*item.mark)].strip() in ("-", "~"))
    if names := [shown(one_line(item.title, 40)) for item in odd]:
        yield (
            f"These items have `[-]` or `[~]`, and are taken as open: {listed(names, 10)}."
            " If one is cancelled, strike it out with `~~` and import again."
        )


def _documents(list_path: str, tracked: Sequence[str], *, is_json: bool) -> list[str]:
    folder = posixpath.dirname(list_path)
    if is_json:
        return [path for path in tracked if posixpath.basename(path).lower() in ("prd.txt", "prd.md")][:3]
    files = [path for name in DOCUMENTS if (path := posixpath.join(folder, name)) in tracked]
    folders = [f"{folder}/{name}/" for name in _FOLDERS]
    found = [*files, *(folder for folder in folders if any(path.startswith(folder) for path in tracked))]
    return [path for path in found if path != list_path]


def _backlog(root: Path, names: list[str]) -> Source:
    """Each file is one task. The others in its folder are read too, for the tasks that it waits for."""
    is_folder = (root / names[0]).is_dir()
    folder = names[0] if is_folder else posixpath.dirname(names[0])
    if is_folder and (root / folder / "tasks").is_dir():
        folder = posixpath.normpath(f"{folder}/tasks")
    if names[1:] and (is_folder or any(posixpath.dirname(name) != folder for name in names)):
        raise _not_one_list(names[1])
    files = (path for path in sorted((root / folder).glob("*.md")) if path.name.lower() != "readme.md")
    siblings = [path.relative_to(root).as_posix() for path in files]
    chosen, tasks, warnings = siblings if is_folder else names, dict[Item, str](), []
    aside: dict[Item, list[SetAside]] = {}
    for name in dict.fromkeys([*chosen, *siblings]):
        try:
            task, boxes = _backlog_task(root, name)
            tasks[task], aside[task] = name, boxes
        except Refusal as refusal:
            if name in names:
                raise
            warnings += [f"{refusal.detail.rstrip('.')}. It was not imported."] if is_folder else []
    items = sorted((item for item, name in tasks.items() if name in chosen), key=_backlog_number)
    if not items or (folder in ("", ".") and (is_folder or names[1:])):
        detail = f"{names[0]} is no folder of Backlog.md's tasks, below the repository's root."
        raise Refusal(
            Reason.INVALID_REQUEST, detail, "Name the list's file, or a folder such as backlog/tasks."
        )
    if statuses := _statuses(root / folder):
        # In Backlog.md the last one means finished. After Done, it may be one such as Archived.
        done = next((status for status in statuses if status.lower() == "done"), statuses[-1])
        for item in tasks:
            item.is_open = item.is_open and item.fields["status"] != statuses[-1].lower()
            item.done_mark = one_line(done)
    if len(by_key := {f"#{item.key}": item for item in items}) < len(items):
        twin = next(item for item in items if by_key[f"#{item.key}"] is not item)
        detail = f"{tasks[twin]} and {tasks[by_key[f'#{twin.key}']]} have the same id."
        raise Refusal(Reason.INVALID_REQUEST, detail, "Give one of them another id.")
    warnings += _link_backlog(items, list(tasks))
    path = folder if is_folder or names[1:] else names[0]
    return Source(
        name=path,
        items=items,
        find=by_key.get,
        title="" if path == folder else items[0].title,
        task_list=path,
        files={item: tasks[item] for item in items if path == folder},
        set_aside=[box for item in items if item.is_open for box in aside[item]],
        warnings=warnings,
    )


def _backlog_task(root: Path, name: str) -> tuple[Item, list[SetAside]]:
    """Return the file's task, and the boxes in it that are set aside."""
    contents = _read(root, name).contents
    if (task := contents.items[0]).form is not Form.FILE:
        raise _not_one_list(name)
    closed = _sections_set_aside(contents.sections, contents.items)
    aside = {box: why for box in task.descendants if (why := _why_set_aside(box, closed))}
    task.details = list(_body((line for line in contents.lines if line.section not in closed), aside))
    task.children = []
    return task, [SetAside(f"{task.id}: {label_of(box)}", why) for box, why in aside.items() if box.is_open]


def _not_one_list(name: str) -> Refusal:
    action = "Import one list at a time. Only the tasks in one folder of Backlog.md go together."
    return Refusal(Reason.INVALID_REQUEST, f"{name} is no task of Backlog.md in the same folder.", action)


def _statuses(folder: Path) -> list[str]:
    """Return those of the project of Backlog.md whose tasks are in `folder`."""
    for name in ("../../backlog.config.yml", "../config.yml", "../config.yaml"):
        with suppress(Fault, NoTaskList):
            if statuses := list_under("statuses", read_text(folder / name, MIB)):
                return statuses
    return []


def _backlog_number(item: Item | str) -> tuple[int, ...]:
    """`task-07.1` is `BACK-7.1`, since a project can change its prefix and its padding."""
    return tuple(map(int, re.findall(r"\d{1,9}", item if isinstance(item, str) else item.id)))


def _link_backlog(items: Sequence[Item], everything: Sequence[Item]) -> Iterator[str]:
    """Give each item the ids of those that it waits for, with its subtasks. Yields warnings."""
    by_number = {_backlog_number(item): item for item in everything}
    parents = {
        item: by_number.get(_backlog_number(str(item.fields.get("parent_task_id")))) for item in everything
    }
    for item in (item for item in items if item.is_open):
        given = item.fields.get("dependencies", [])
        names = given.split(",") if isinstance(given, str) else given
        stated = [other for name in names if name and (other := by_number.get(_backlog_number(name)))]
        needed = [
            other for other in (*stated, *(e for e in everything if parents[e] is item)) if other.is_open
        ]
        item.fields["dependencies"] = [item.id for item in needed]
        if lacking := [item.id for item in needed if item not in items]:
            yield f"{item.id} waits for open tasks that you did not name: {listed(lacking, 5)}."
