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

# name: (module and attribute, summary)
_LANEWAY = {
    "run": ("run:run", "Start a batch, or resume it."),
    "plan": ("plan:plan", "Validate a plan, and show what can run together."),
    "status": ("status:status", "Show where a batch stands."),
    "logs": ("logs:logs", "Show what a child's agent and checks printed."),
    "report": ("report:report", "Write up a batch as a page, as Markdown or as JUnit XML."),
    "retry": ("decisions:retry", "Make a parked child runnable again."),
    "tell": ("stepping_in:tell", "Give a child's agent an instruction, also while it works."),
    "take": ("stepping_in:take", "Stop a child's agent, and take over its lane and its conversation."),
    "approve": ("decisions:approve", "Let a critical child run, or a protected change land."),
    "finding": ("finding:finding", "List what reviewers found, and refute or waive it."),
    "check": ("check:check", "Run the landed children's checks on any commit."),
    "pr": ("pr:pr", "Push a batch and open its pull request, or act on its feedback."),
    "state": ("state:state", "Move a batch to another clone, as between CI jobs."),
    "audit": ("audit:audit", "Verify a batch's commits, or have its agents' conduct graded."),
    "ask": ("opinions:ask", "Ask a question about a child, without disturbing its agent."),
    "review": ("opinions:review", "Have the whole branch reviewed. It blocks nothing."),
    "tabs": ("tabs:tabs", "Open a tmux window for the live view, and one for each child."),
    "skip": ("decisions:skip", "Give up a child and its dependents."),
    "stop": ("decisions:stop", "Stop a running batch."),
    "abandon": ("decisions:abandon", "Retire a batch, so that its name can start again."),
    "apply": ("apply:apply", "Authorize an edited plan, also while its batch runs."),
    "sync": ("rebuild:sync", "Rebuild a batch on its base branch as that is now."),
    "revise": ("rebuild:revise", "Send a landed task back to its agent, with a note."),
    "drop": ("rebuild:drop", "Take a landed task off the branch."),
    "init": ("init:init", "Write a laneway.toml for this repository, and an example plan."),
    "doctor": ("doctor:doctor", "Check that a batch can run here."),
    "draft": ("draft:draft", "Have an agent draft a plan."),
    "import": ("import_list:import_", "Write a plan from a task list, with no agent."),
    "skill": ("skill:skill", "Teach your own agent to write plans."),
    "mcp": ("mcp:mcp", "Let your own agent start and follow batches."),
    "demo": ("demo:demo", "Try Laneway with scripted agents. Needs no account."),
    "schema": ("schema:schema", "Print the JSON Schema of a plan, the settings or the report."),
    "completion": ("completion:completion", "Print the completion script for bash, zsh or fish."),
}
_STEWARD = {
    "provision": ("steward:provision", "Make the lanes that a batch has asked for."),
    "list": ("steward:list_", "Show a batch's lanes, and which are safe to release."),
    "release": ("steward:release", "Remove the lanes whose work has landed."),
}


class LazyGroup(click.Group):
    def __init__(self, name: str, table: Mapping[str, tuple[str, str]], help: str) -> None:
        super().__init__(name, help=help, epilog=f"Example: {name} {next(iter(table))} parser")
        self._table = table
        _with_version(self)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._table)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(self._table[cmd_name][0]) if cmd_name in self._table else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in self._table.items()])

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

    for each in command.commands.values() if isinstance(command, click.Group) else [command]:
        if all(option.name != "verbose" for option in each.params):
            text = "Show each git command, process and event on standard error."
            click.option("--verbose", is_flag=True, expose_value=False, callback=be_verbose, help=text)(each)
    return command


def _exit_with(load: Callable[[], click.Command], name: str) -> None:
    # Imports make many objects and no garbage. The collector would search them often, and again at the exit.
    gc.set_threshold(50_000)
    status = run_program(load(), name)
    gc.freeze()
    sys.exit(status)


def laneway() -> None:
    summary = (
        "Hand a plan of coding tasks to AI agents, and get back one branch on which every commit was checked."
    )
    _exit_with(lambda: LazyGroup("laneway", _LANEWAY, summary), "laneway")


def lane_steward() -> None:
    summary = "Make, list and remove the worktrees in which a batch's tasks are done."
    _exit_with(lambda: LazyGroup("lane-steward", _STEWARD, summary), "lane-steward")


def start_unattended_batch() -> None:
    _exit_with(lambda: _with_version(_load("run:run")), "start_unattended_batch")
