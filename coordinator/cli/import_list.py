"""`laneway import`."""

from collections.abc import Iterator
from pathlib import Path

import click

from coordinator.cli.output import json_option, show_result
from coordinator.importing.importer import Imported, import_list
from coordinator.readers.settings import SETTINGS_FILE
from coordinator.views.terminal.streams import say
from coordinator.views.wording import count
from lanes.text import one_line, printable

_TASKS_SHOWN = 40


@click.command("import", epilog="Example: laneway import specs/001-login/tasks.md --slug login")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--slug", required=True, help="The plan's name: it is written to docs/initiatives/SLUG.toml.")
@click.option(
    "--check",
    "checks",
    multiple=True,
    metavar="CMD",
    help="The check of each task that names no test command. By default, the project's tests.",
)
@click.option("--tag", help="Which of Taskmaster's lists to take. By default, master.")
@click.option("--force", is_flag=True, help="Overwrite your edits of the plan. Landed tasks still stay.")
@json_option
def import_(
    file: Path, slug: str, checks: tuple[str, ...], tag: str | None, force: bool, as_json: bool
) -> None:
    """Write a plan from a task list of spec-kit, OpenSpec, Kiro or Taskmaster, or a Markdown checklist.

    No agent and no command is run. Import again when the list has changed: your edits and landed tasks stay.
    """
    if not all(map(str.strip, checks)):
        raise click.BadParameter("It must not be empty.", param_hint="--check")
    imported = import_list(file, slug, checks=checks, tag=tag, force=force)
    for warning in () if as_json else imported.warnings:
        say(f"warning: {printable(warning)}")
    show_result(as_json, imported, map(printable, _lines(imported)))


def _lines(imported: Imported) -> Iterator[str]:
    tasks, finished = imported.children, imported.finished_items
    yield (
        f"Wrote {imported.path}: {count(len(tasks), 'task')} for {count(imported.open_items, 'open item')}."
        + (f" Left out: {count(finished, 'finished item')}." if finished else "")
    )
    width = max(len(task.task_id) for task in tasks)
    for task in tasks[:_TASKS_SHOWN]:
        kept = f"({task.kept}, so kept) " if task.kept else ""
        yield f"  {task.task_id:{width}}  {one_line(kept + task.title, max(96 - width, 40))}"
    if tasks[_TASKS_SHOWN:]:
        yield f"  and {len(tasks) - _TASKS_SHOWN:,} more"
    if manual := [task for task in tasks if task.manual]:
        yield "For a person. No agent is given these (manual = true):"
        yield from (f"  {task.task_id:{width}}  {task.manual}" for task in manual)
    if named := [(task, command) for task in tasks for command in task.commands_from_prose]:
        yield "Checks taken from the list's prose. They will run as you, so read them:"
        yield from (f"  {task.task_id:{width}}  {command}" for task, command in named)
    if SETTINGS_FILE in imported.settings_written:
        yield f"Wrote {SETTINGS_FILE}, as `laneway init` does."
    elif imported.settings_written:
        keys = " and ".join(f"`{key}`" for key in imported.settings_written)
        yield f"Set {keys} in {SETTINGS_FILE}. A batch that is under way will ask to be authorized again."
    yield f"Next: read the plan. `laneway plan {imported.initiative} --rehearse` tries its checks."
