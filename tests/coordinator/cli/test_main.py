"""Help, versions and completion, for the three programs."""

import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import click
import pytest
from click.testing import CliRunner

from coordinator.cli import main
from coordinator.cli.run import run
from coordinator.readers.settings import flag_of
from coordinator.settings import Settings
from tests.support.terminal import open_terminal

PROGRAMS = ("laneway", "start_unattended_batch", "lane-steward")


def commands_in(group):
    yield group
    for name in group.list_commands(None) if isinstance(group, click.Group) else ():
        yield from commands_in(group.get_command(None, name))


@pytest.mark.parametrize("program", [main.laneway_group, main.steward_group])
def test_every_help_has_an_example_whose_flags_exist(program):
    for command in commands_in(program()):
        assert "Example: " in (command.epilog or ""), command.name
        example = command.epilog.partition("Example: ")[2].partition("\n")[0]
        if not isinstance(command, click.Group) and example.startswith(PROGRAMS):
            flags = {word for word in shlex.split(example) if word.startswith("-")}
            assert flags <= {flag for each in command.params for flag in each.opts}, example


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_program_tells_its_version(project, program):
    ran = project.call(program, "--version")
    assert (ran.status, ran.stdout) == (0, f"{program} {version('laneway')}\n")


def test_help_begins_with_what_a_new_user_needs_and_loads_no_command():
    script = "import atexit, sys, coordinator.cli.main as m; atexit.register(print, sys.modules); m.laneway()"
    shown = subprocess.run([sys.executable, "-c", script, "-h"], capture_output=True, text=True).stdout
    assert re.findall(r"^  ([a-z]+)  ", shown, re.MULTILINE)[:5] == ["init", "add", "import", "run", "pr"]
    assert set(re.findall(r"'coordinator\.cli\.(\w+)':", shown)) == {"main", "error_handler"}


def test_the_first_steps_stay_on_a_small_terminal_and_no_summary_wraps():
    lines = CliRunner().invoke(main.laneway_group(), ["--help"]).output.splitlines()
    assert {"init", "add", "import", "run", "pr"} <= set(re.findall(r"laneway (\w+)", " ".join(lines[-20:])))
    assert [line for line in lines if line.startswith(" " * 8)] == []


def test_the_help_of_run_has_every_setting_under_a_topic():
    options, _, topics = CliRunner().invoke(run, ["--help"]).output.partition("The rest are settings.")
    flags = {flag_of(field.alias or name) for name, field in Settings.model_fields.items()} - {"--unset"}
    assert set(re.findall(r"^  (--[a-z-]+)", topics, re.MULTILINE)) == flags
    assert "--yes" in options


def test_status_loads_nothing_heavy():
    script = "import sys, coordinator.cli.main, coordinator.cli.status; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"trio", "rich", "pygit2", "jinja2", "pydantic"} & set(loaded.split())


@pytest.fixture
def started(project):
    project.add("lexer")
    project.add("parser")
    project.write({"docs/initiatives/wider.toml": "", "docs/initiatives/w$(id).toml": ""})
    project.run("--max-children", 0)
    return project


@pytest.mark.extended
def test_bash_completes_commands_slugs_and_tasks(started):
    script = """
        eval "$(laneway completion bash)"
        offer() {
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMPREPLY=()
            "$(complete -p "$1" | awk '{print $(NF-1)}')" "$1"
            echo "${COMPREPLY[*]}"
        }
        offer laneway sta
        offer start_unattended_batch w
        offer laneway retry work ""
        offer lane-steward release work p
        cd / && offer laneway logs ""
    """
    ran = started.call("bash", "-c", script)
    assert (ran.stdout.splitlines(), ran.stderr) == (
        ["status state", "wider work", "lexer parser", "parser", ""],
        "",
    )


@pytest.mark.extended
def test_fish_and_zsh_complete_too(started):
    script = "laneway completion fish | source; complete -C 'laneway sta'; complete -C 'laneway logs work l'"
    offered = started.call("fish", "--no-config", "-c", script).stdout.splitlines()
    assert [each.partition("\t")[0] for each in offered] == ["state", "status", "lexer"]
    assert "status\tShow where a batch stands." in offered
    with open_terminal(started.root, started.env) as terminal:
        terminal.type("exec zsh -f")
        terminal.type('autoload -U compinit; compinit -uD; eval "$(laneway completion zsh)"; echo ready$?')
        terminal.wait_for("ready0")
        terminal.press("laneway logs work pa", "Tab")
        terminal.wait_for("laneway logs work parser")
