"""The YAML at the top of a Markdown file. In Backlog.md it makes the whole file one task."""

import re

from integration_guard.task_list.items import Form, Item, NoTaskList, Section, words

FRONT_MATTER = re.compile(
    r"\A\ufeff?\s*---[ \t]*[\r\n]+(?=\w+ ?:)(.*?[\r\n])---[ \t]*(?=[\r\n]|\Z)", re.DOTALL
)
_ENTRY = re.compile(r"(?<=[\r\n])(\w+) ?:[ \t]*([^\r\n]*)(?:[\r\n]+[ \t-][^\r\n]*)*")
_KEYS = ("id", "title", "status", "priority", "dependencies", "parent_task_id")
_FILES = ("modified_files", "references", "documentation")
_FINISHED = ("done", "completed", "complete", "closed", "cancelled", "canceled", "won't do")


def file_item(front_matter: re.Match[str], section: Section, *, has_task_headings: bool) -> Item | None:
    """Return the task that the file is, if it is one. Raises `NoTaskList`."""
    found = _ENTRY.finditer(front_matter.string, 0, front_matter.end(1))
    entries = {entry[1]: entry for entry in found}
    if not entries.keys() >= {"id", "title", "status"} or (
        has_task_headings and "created_date" not in entries
    ):
        return None
    fields = {key: _value(entries[key]) for key in (*_KEYS, *_FILES) if key in entries}
    name, title, status = (words(str(fields[key])) for key in ("id", "title", "status"))
    fields |= {"status": status.lower(), "priority": str(fields.get("priority", "")).lower()}
    start, value = entries["status"].start(2), entries["status"][2].partition(" #")[0].rstrip()
    mark = (start, start + len(value)) if value else (0, 0)
    item = Item(name, title or name, f"{name}: {title}", fields["status"] not in _FINISHED, mark, section)
    item.is_numbered, item.form, item.done_mark, item.fields = True, Form.FILE, "Done", fields
    return item


def list_under(key: str, text: str) -> list[str]:
    """Return the list that a YAML file has under `key`, or an empty one. Raises `NoTaskList`."""
    values = (_value(entry) for entry in _ENTRY.finditer(f"\n{text}") if entry[1] == key)
    return next((value for value in values if isinstance(value, list)), [])


def _value(entry: re.Match[str]) -> str | list[str]:
    """Each key is parsed alone, since Backlog.md also takes `assignee: @maya`, which is no YAML."""
    import yaml  # Only now, since few lists need it.

    try:
        # This loader makes only strings, lists and tables, so the task 1.10 is not 1.1.
        table = yaml.load(entry[0], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        raise NoTaskList(f"has front matter in which `{entry[1]}` is not valid YAML") from None
    value = table.get(entry[1]) if isinstance(table, dict) else entry[2].strip()
    if isinstance(value, list):
        return [item for item in value if isinstance(item, str)]
    return value if isinstance(value, str) else ""
