"""`laneway demo`."""

import io
import os
import shlex
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import click

from coordinator.batch.events import TaskEvicted, TaskRanAhead
from coordinator.batch.lookup import current_report, open_batch
from coordinator.cli.import_list import import_
from coordinator.cli.rebuild import sync
from coordinator.cli.run import run
from coordinator.demo import repository
from coordinator.demo.script import LIST, SLUG, Script
from coordinator.refusal import Reason, Refusal
from coordinator.views.terminal.background_output import write_in_background
from coordinator.views.terminal.streams import say, show
from lanes.git.location import require_git
from lanes.git.program import Git

_OPENING = "The agents in this demo are scripts, so it needs no account. The rest is real."


@click.command(epilog="Example: laneway demo --dir ~/laneway-demo")
@click.option(
    "--dir", "folder", type=Path, metavar="DIR", help="A new or empty folder. By default, a temporary one."
)
@click.option("--fast", is_flag=True, help="The agents do not pause between their steps.")
def demo(folder: Path | None, fast: bool) -> int:
    """Watch scripted agents turn a task list into a checked branch, in a scratch repository."""
    require_git(os.environ)
    if folder and folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        detail = f"{folder} is not an empty folder."
        raise Refusal(Reason.INVALID_REQUEST, detail, "Name a new one, or leave out --dir.")
    folder = (folder or Path(tempfile.mkdtemp(prefix="laneway-demo-"))).resolve()
    env = repository.environment(folder, os.environ)
    pace = 0 if fast else 0.9
    root = repository.build(folder, pace, env)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(root)
    write_in_background()  # Before `_call` replaces the streams for a while.
    say(_OPENING)

    _step(f"A list goes in. This is {LIST}, without its details:")
    say("\n".join(line for line in (root / LIST).read_text().splitlines() if line.startswith("- ")))
    _call(import_, LIST, "--slug", SLUG, lines=1)
    time.sleep(3 * pace)

    _step(
        "Agents work side by side. Watch for three things:\n"
        "   - The agent of `allow-comments` is careless, and tries to do damage.\n"
        "   - `rename-fmt` and `budgets` each pass alone, but break together.\n"
        "   - `show-warnings` needs `budgets`, and does not wait for its checks."
    )
    if status := _call(run, SLUG, "--yes"):
        return status
    time.sleep(2 * pace)

    _step("A colleague commits to main. The branch is rebuilt on it, with no agent.")
    repository.commit(root, Script.load().colleague, "Note the books", env)
    if status := _call(sync, SLUG, "--run"):
        return status
    time.sleep(2 * pace)
    _explain_result(root)
    return 0


def _step(text: str) -> None:
    say(f"\n== {text}")


def _call(command: click.Command, *arguments: str, lines: int = 0) -> int:
    """Run one of Laneway's commands. Show only the first `lines` of its closing text, unless it fails."""
    say(f"$ {shlex.join(['laneway', command.name or '', *arguments])}")
    with redirect_stdout(io.StringIO()) as closing:
        status = int(command.main(list(arguments), standalone_mode=False) or 0)
    for line in closing.getvalue().splitlines()[: None if status else lines]:
        say(line)
    return status


def _explain_result(root: Path) -> None:
    events: list[object] = []
    with open_batch(SLUG, root, lambda entry, _: events.append(entry.event)) as journal:
        branch, tasks = journal.layout.branch, current_report(journal).children
    _step("A clean branch comes out. Every commit passed its checks in a fresh checkout.")
    say(f"$ git log --oneline main..{branch}")
    show(Git.at(root, os.environ).text("log", "--format=%h %s", f"main..{branch}") + "\n")
    main = Git.at(root, os.environ).text("log", "-1", "--format=%h", "main")
    show(f"The careless agent deleted main only in its own git. Yours is at {main}.")
    for task in tasks:
        if task.notes:
            show(f'  It says: "{task.notes}"')
    for event in events:
        if isinstance(event, TaskEvicted):
            error = next((line for line in event.failure.detail.splitlines() if "Error:" in line), "")
            show(f"The queue kept `{event.task_id}` off the branch until it was repaired:\n  {error}")
    ahead = {event.task_id: event.needs for event in events if isinstance(event, TaskRanAhead)}
    for task_id, needs in ahead.items():
        if needs:
            show(f"`{task_id}` ran ahead: it began while `{needs[0]}` was still being checked.")
    for task in tasks:
        if task.grown:
            show(f"The scope of `{task.task_id}` grew by {', '.join(task.grown)}, which the list forgot.")
    show("\nThe repository stays, to look around in or delete:")
    show(f"  cd {shlex.quote(str(root))} && laneway status {SLUG}")
