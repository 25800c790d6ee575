"""`laneway import`."""

from collections.abc import Iterator
from pathlib import Path

import click

from coordinator.cli.flags import agent_flags, given_settings, tries_option
from coordinator.cli.output import json_option, show_result
from coordinator.importing.importer import Imported, import_list
from coordinator.importing.refining import Refined, Refinement
from coordinator.readers.settings import SETTINGS_FILE
from coordinator.views.terminal.streams import say
from coordinator.views.wording import cost_note, count
from lanes.text import one_line, printable

_TASKS_SHOWN = 40


@click.command("import", epilog="Example: laneway import specs/001-login/tasks.md --slug login")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--slug", required=True, help="The plan's name: it is written to docs/initiatives/SLUG.toml.")
@click.option("--issues", "label", metavar="LABEL", help="Take the open GitHub issues with this label.")
@click.option(
    "--check",
    "checks",
    multiple=True,
    metavar="CMD",
    help="The check of each task that names no test command. By default, the project's tests.",
)
@click.option("--tag", help="Which of Taskmaster's lists to take. By default, the active one.")
@click.option("--force", is_flag=True, help="Overwrite your edits of the plan. Landed tasks still stay.")
@click.option("--refine", is_flag=True, help="Have an agent give each task its order, scope and checks.")
@tries_option("With --refine: how often the agent may answer before Laneway gives up.")
@json_option
@agent_flags
def import_(
    files: tuple[Path, ...],
    slug: str,
    label: str | None,
    checks: tuple[str, ...],
    tag: str | None,
    force: bool,
    refine: bool,
    tries: int,
    as_json: bool,
    **flags: object,
) -> None:
    """Write a plan from a task list, or from GitHub's issues.

    FILE is a list of spec-kit, OpenSpec, Kiro, Taskmaster, superpowers, ralph or ralphex, a Markdown
    checklist, or the tasks of Backlog.md. Without --refine, no agent is run. Import again when the list has
    changed: your edits and landed tasks stay.
    """
    if bool(files) == (label is not None):
        raise click.UsageError("Name a FILE or pass --issues LABEL, and not both.")
    if tag and label is not None:
        raise click.UsageError("--tag is for Taskmaster's lists, and cannot go with --issues.")
    if not all(map(str.strip, checks)):
        raise click.BadParameter("It must not be empty.", param_hint="--check")
    if (settings := given_settings(flags)).given() and not refine:
        raise click.UsageError("The flags that choose an agent need --refine.")
    refinement = Refinement(settings, tries, say) if refine else None
    imported = import_list(
        files, slug, label=label, checks=checks, tag=tag, force=force, refinement=refinement
    )
    for warning in () if as_json else imported.warnings:
        say(f"warning: {printable(warning)}")
    show_result(as_json, imported, map(printable, _lines(imported)))


def _lines(imported: Imported) -> Iterator[str]:
    tasks, finished = imported.children, imported.finished_items
    items = count(imported.open_items, "open item" if imported.task_list else "issue")
    yield (
        f"Wrote {imported.path}: {count(len(tasks), 'task')} for {items}."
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
    if imported.set_aside:
        yield "Set aside. No task does these:"
        yield from (f"  {aside.item}: {aside.why}" for aside in imported.set_aside)
    if imported.refined:
        yield from _refined_lines(imported.refined, width)
    if named := [(task, command) for task in tasks for command in task.commands_from_prose]:
        yield "Checks taken from the list's prose. They will run as you, so read them:"
        yield from (f"  {task.task_id:{width}}  {command}" for task, command in named)
    if SETTINGS_FILE in imported.settings_written:
        yield f"Wrote {SETTINGS_FILE}, as `laneway init` does."
    elif imported.settings_written:
        keys = " and ".join(f"`{key}`" for key in imported.settings_written)
        yield f"Set {keys} in {SETTINGS_FILE}. A batch that is under way will ask to be authorized again."
    yield f"Next: read the plan. `laneway plan {imported.initiative} --rehearse` tries its checks."


def _refined_lines(refined: Refined, width: int) -> Iterator[str]:
    if not refined.tasks:
        yield "No task was left to refine. With --force, all that have not landed are refined anew."
        return
    changed = [task for task in refined.tasks if task.changes]
    yield f"The agent changed {count(len(changed), 'task')}{cost_note(refined.cost_usd)}. The plan says why."
    yield from (f"  {task.task_id:{width}}  {', '.join(task.changes)}" for task in changed[:_TASKS_SHOWN])
    for task in (task for task in refined.tasks if task.flag):
        yield f"Flagged: {task.task_id} is {(task.flag or '').replace('_', ' ')}. {task.why}"
    yield from (f"Note: {note}" for note in refined.notes)
