"""Task lists in JSON: Taskmaster's `tasks.json`, in which each tag is a section, and ralph's `prd.json`."""

import json
import math
import re
import secrets
from itertools import pairwise
from typing import Any

from integration_guard.task_list.items import MAX_DEPTH, Contents, Form, Item, NoTaskList, Section

_STRING = r'"(?:[^"\\]|\\.)*+"'
_STATUS = re.compile(rf'"(status|passes)"\s*:\s*({_STRING}|true|false)|{_STRING}')
_PLACE = secrets.token_hex(8)
"""A key that no file has."""
_CANCELLED = ("cancelled", "canceled")
_DONE = ("done", "completed", "complete")


def read_records(text: str, first_rules: bool) -> Contents:
    """Raises `NoTaskList`."""
    try:
        json.loads(text.removeprefix("\ufeff"))  # For a message with the file's own line and column.
        # A parser forgets where a value stood, so each status is given its place first. Numbers stay
        # text, since the subtask 10.10 is not 10.1.
        placed = _STATUS.sub(_with_place, text).removeprefix("\ufeff")
        data = json.loads(placed, object_hook=_as_place, parse_float=str, parse_int=str)
    except (ValueError, RecursionError) as error:
        raise NoTaskList(f"is not valid JSON: {error}") from None
    if isinstance(data, dict) and isinstance(data.get("userStories"), list) and not first_rules:
        return _stories(data)
    contents = Contents()
    is_tagged = isinstance(data, dict) and not isinstance(data.get("tasks"), list)
    for tag, value in data.items() if is_tagged else [("master", data)]:
        tasks = value.get("tasks") if isinstance(value, dict) else value
        if isinstance(tasks, list):
            contents.sections.append(Section(tag, 1, contents.sections[0]))
            _add_tasks(contents, tasks, None, first_rules)
    return contents


def _add_tasks(contents: Contents, tasks: list[object], parent: Item | None, first_rules: bool) -> None:
    # Taskmaster leaves the subtasks as they are when it gives a task one of these statuses.
    ended = _CANCELLED if first_rules else (*_CANCELLED, "review")
    for number, fields in enumerate(tasks, 1):
        if isinstance(fields, str) and parent:
            parent.details.append(f"- {fields}")
        if not isinstance(fields, dict):
            continue
        name = str(fields.get("id", number)).removesuffix(".0")
        name = f"{parent.id}.{name}" if parent and not name.startswith(f"{parent.id}.") else name
        title = _title(fields)
        if not (fields.keys() & {"id", "status"} or (parent and title)):
            continue
        mark, status = _placed(fields.get("status"))
        mark, status = (mark, status) if isinstance(status, str) else ((0, 0), "pending")
        fields["status"] = status = status.strip().lower()
        is_open = status not in (*_DONE, *ended) and not (parent and parent.fields["status"] in ended)
        if not title:
            if is_open and not first_rules:
                raise NoTaskList(f"has no title for its open task {name}")
            continue
        item = Item(name, title, f"{name}: {title}", is_open, mark, contents.sections[-1], parent, True)
        item.form, item.done_mark, item.fields = Form.RECORD, '"done"', fields
        contents.items.append(item)
        if isinstance(subtasks := fields.get("subtasks"), list) and len(item.ancestors) < MAX_DEPTH:
            _add_tasks(contents, subtasks, item, first_rules)


def _stories(data: dict[str, Any]) -> Contents:
    """Ralph does one story at a time, by priority, so each may build on those before it."""
    contents = Contents(title=_title({"title": data.get("project") or data.get("name")}))
    if isinstance(description := data.get("description"), str):
        contents.sections[0].prose += description.splitlines()
    stories = []
    for number, fields in enumerate(data["userStories"], 1):
        if not (isinstance(fields, dict) and (title := _title(fields))):
            raise NoTaskList(f"has no title for story number {number} of `userStories`")
        name, (mark, passes) = str(fields.get("id", number)), _placed(fields.get("passes"))
        is_open = str(passes).strip().lower() != "true"
        item = Item(name, title, f"{name}: {title}", is_open, mark, contents.sections[0], None, True)
        item.form, item.done_mark, item.fields = Form.RECORD, "true", fields
        stories.append(item)
    contents.items = sorted(stories, key=_priority)
    is_stated = any(item.fields.get("dependsOn") or item.fields.get("dependencies") for item in stories)
    for story in stories:
        story.fields["dependencies"] = story.fields.get("dependsOn") or story.fields.get("dependencies")
    for before, story in () if is_stated else pairwise(item for item in contents.items if item.is_open):
        story.fields["dependencies"] = [before.id]
    return contents


def _priority(story: Item) -> float:
    try:
        return math.inf if math.isnan(priority := float(story.fields["priority"])) else priority
    except (KeyError, TypeError, ValueError):
        return math.inf


def _title(fields: dict[str, Any]) -> str:
    title = next(filter(None, map(fields.get, ("title", "name", "description", "details"))), None)
    return title.strip().partition("\n")[0] if isinstance(title, str) else ""


def _placed(value: object) -> tuple[tuple[int, int], object]:
    return ((int(value[0]), int(value[1])), value[2]) if isinstance(value, tuple) else ((0, 0), None)


def _with_place(found: re.Match[str]) -> str:
    if found[1] is None:
        return found[0]
    return f'"{found[1]}": {{"{_PLACE}": [{found.start(2)}, {found.end(2)}, {found[2]}]}}'


def _as_place(table: dict[str, Any]) -> object:
    return tuple(table[_PLACE]) if _PLACE in table else table
