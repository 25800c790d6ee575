"""The three programs. A command's module is imported only when it runs, so that each starts fast."""

import gc
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import click

from coordinator.cli.error_handler import run_program
from coordinator.views.terminal.streams import say

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Under each heading, name: (module and attribute, summary). A summary fits in one line of 80 columns.
_LANEWAY = {
    "Start here": {
        "init": ("init:init", "Set up this repository: your agent, and how to install and test."),
        "add": ("add:add", "Add one task to a plan, in one sentence."),
        "import": ("import_list:import_", "Write a plan from a task list, such as TODO.md."),
        "run": ("run:run", "Have agents work through a plan. Run it again to resume."),
        "pr": ("pr:pr", "Open a pull request for the result, or act on its feedback."),
    },
    "Before a run": {
        "demo": ("demo:demo", "Watch a batch with scripted agents. Needs no account."),
        "doctor": ("doctor:doctor", "Check that a batch can run here."),
        "draft": ("draft:draft", "Have an agent write a plan from your request."),
        "plan": ("plan:plan", "Validate a plan, and show what can run together."),
    },
    "While it runs": {
        "status": ("status:status", "Show where a batch stands."),
        "logs": ("logs:logs", "Show what a task's agent and checks printed."),
        "tabs": ("tabs:tabs", "Open a tmux window for each task."),
        "tell": ("stepping_in:tell", "Give a task's agent an instruction."),
        "take": ("stepping_in:take", "Take over a task's files and its agent's conversation."),
        "apply": ("apply:apply", "Authorize your edits of the plan."),
        "stop": ("decisions:stop", "Stop the batch. `run` resumes it."),
    },
    "When a task waits for you": {
        "ask": ("opinions:ask", "Ask a second agent what happened."),
        "retry": ("decisions:retry", "Run the task again, with a note or with your own fix."),
        "approve": ("decisions:approve", "Let a critical task run, or a protected change land."),
        "finding": ("finding:finding", "List what reviewers found, and refute or waive it."),
        "skip": ("decisions:skip", "Give up the task and its dependents."),
    },
    "Read the result": {
        "report": ("report:report", "Write up a batch as a page, as Markdown or as JUnit XML."),
        "review": ("opinions:review", "Have the whole branch reviewed. It blocks nothing."),
        "check": ("check:check", "Run the landed tasks' checks on any commit."),
        "audit": ("audit:audit", "Verify the commits, or have the agents' conduct graded."),
    },
    "Change the result": {
        "sync": ("rebuild:sync", "Rebuild the branch after its base, such as main, has moved."),
        "revise": ("rebuild:revise", "Send a landed task back to its agent, with a note."),
        "drop": ("rebuild:drop", "Take a landed task off the branch."),
        "land": ("land:land", "Put branches that were made elsewhere through the queue."),
    },
    "Clear up": {
        "clean": ("clean:clean", "Remove a merged batch's lanes, branches and state."),
        "abandon": ("decisions:abandon", "Retire a batch, so that its name can start again."),
    },
    "Connect other tools": {
        "skill": ("skill:skill", "Teach your own agent to write plans."),
        "mcp": ("mcp:mcp", "Let your own agent start and follow batches."),
        "state": ("state:state", "Move a batch to another clone, as between CI jobs."),
        "schema": ("schema:schema", "Print the JSON Schema of a plan, the settings or the report."),
        "completion": ("completion:completion", "Print the completion script for bash, zsh or fish."),
    },
}
# The list is longer than a terminal, so the help ends with the first steps again.
_FIRST_STEPS = """from a task list to a pull request. `parser` is a name of your choice.

\b
  laneway init
  laneway import TODO.md --slug parser   # or: laneway add parser "a goal"
  laneway run parser
  laneway pr parser

`laneway demo` shows this with no account. Every command has --help."""
_STEWARD = {
    "Commands": {
        "provision": ("steward:provision", "Make the lanes that a batch has asked for."),
        "list": ("steward:list_", "Show a batch's lanes, and which are safe to release."),
        "release": ("steward:release", "Remove the lanes whose work has landed."),
    }
}


class LazyGroup(click.Group):
    def __init__(
        self, name: str, sections: Mapping[str, Mapping[str, tuple[str, str]]], help: str, example: str
    ) -> None:
        super().__init__(name, help=help, epilog=f"Example: {example}")
        self._sections = sections
        self._table = {name: entry for section in sections.values() for name, entry in section.items()}
        _with_version(self)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._table)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(self._table[cmd_name][0]) if cmd_name in self._table else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self._table))
        for heading, section in self._sections.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """Use the table. click would load every command for its summary, at each press of Tab."""
        from click.shell_completion import CompletionItem

        names = [name for name in self._table if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=self._table[name][1]) for name in names), *options]


def _with_version(command: click.Command) -> click.Command:
    return click.version_option(package_name="laneway", message="%(prog)s %(version)s")(command)


def _load(reference: str) -> click.Command:
    module, _, attribute = reference.partition(":")
    command: click.Command = getattr(importlib.import_module(f"coordinator.cli.{module}"), attribute)
    return _with_verbose(command)


def _with_verbose(command: click.Command) -> click.Command:
    def be_verbose(_context: click.Context, _option: click.Parameter, is_given: bool) -> None:
        if is_given:
            from coordinator import debug_log

            debug_log.be_verbose(say)

    for other in command.commands.values() if isinstance(command, click.Group) else [command]:
        if all(option.name != "verbose" for option in other.params):
            text = "Show each git command, process and event on standard error."
            click.option("--verbose", is_flag=True, expose_value=False, callback=be_verbose, help=text)(other)
    return command


def _exit_with(load: Callable[[], click.Command], name: str) -> None:
    # Imports make many objects and no garbage. The collector would search them often, and again at the exit.
    gc.set_threshold(150_000)
    status = run_program(load(), name)
    gc.freeze()
    sys.exit(status)


def laneway_group() -> click.Group:
    summary = (
        "Hand a plan of coding tasks to AI agents, and get back one branch on which every commit was checked."
    )
    return LazyGroup("laneway", _LANEWAY, summary, _FIRST_STEPS)


def steward_group() -> click.Group:
    summary = "Make, list and remove the worktrees in which a batch's tasks are done."
    return LazyGroup("lane-steward", _STEWARD, summary, "lane-steward provision parser")


def laneway() -> None:
    _exit_with(laneway_group, "laneway")


def lane_steward() -> None:
    _exit_with(steward_group, "lane-steward")


def start_unattended_batch() -> None:
    _exit_with(lambda: _with_version(_load("run:run")), "start_unattended_batch")
