import os
import re
from pathlib import Path

import pytest

from coordinator.preparation.hosts import default_executor
from coordinator.readers.settings import flag_of, parse_flags, read_settings, without
from coordinator.refusal import Reason
from coordinator.settings import Settings
from tests.support.plans import SAVED_AS, refused, write

HEADING = "# Notes\n\n## Immune-Brain Preferences\n"


@pytest.fixture
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("user")


@pytest.fixture
def given(tmp_path, home):
    return lambda *flags, **env: read_settings(tmp_path, flags, {"HOME": str(home)} | env).given()


@pytest.fixture
def faults(given):
    return lambda *flags: refused(Reason.SETTINGS_INVALID, given, *flags).detail


def test_with_nothing_given_everything_is_a_default(tmp_path):
    assert read_settings(tmp_path, [], {}) == Settings()


def test_the_first_source_that_names_a_key_wins(tmp_path, home, given):
    files = [
        write(tmp_path, "laneway.toml", "max_parallel = 3"),
        write(tmp_path, "CLAUDE.md", HEADING + "Lane max parallel: 4"),
        write(home, ".pi/agent/AGENTS.md", HEADING + "Lane max parallel: 5"),
    ]
    assert given({"max_parallel": 1}, {"max_parallel": 2}) == {"max_parallel": 1}
    assert given({"sandbox": False}, {"max_parallel": 2, "sandbox": True}) == {
        "max_parallel": 2,
        "sandbox": False,
    }
    for width, file in enumerate(files, 3):
        assert given({"max_parallel": None}) == {"max_parallel": width}
        file.unlink()


@pytest.mark.parametrize(("prefix", "args"), [("", "host_args"), ("reviewer_", "reviewer_args")])
def test_a_program_is_one_choice_and_its_model_goes_with_it(given, prefix, args):
    host, command, model = f"{prefix}host", args.replace("args", "command"), f"{prefix}model"
    lower = {host: "pi", model: "small", f"{prefix}effort": "low", args: ["-x"]}
    assert given({host: "codex"}, lower) == {host: "codex"}
    assert given({command: "agent"}, lower) == {command: "agent"}
    assert given({host: "pi"}, {command: "agent"}) == {host: "pi"}
    assert given({host: "pi"}, lower) == lower
    assert given({model: "large"}, lower) == lower | {model: "large"}
    assert given({host: "codex"}, lower, {model: "any"}) == {host: "codex", model: "any"}


def test_a_host_command_hides_a_model_that_a_weaker_source_names(tmp_path, home, given):
    write(home, ".claude/CLAUDE.md", HEADING + "Lane Executor model: large")
    write(tmp_path, "laneway.toml", "effort = 'high'")
    assert given({"host_command": "agent"}) == {"host_command": "agent"}
    assert given({"host": "pi"}) == {"host": "pi", "model": "large", "effort": "high"}


@pytest.mark.parametrize(
    ("flags", "line", "reason"),
    [
        ({"host": "claude-code"}, "Lane Executor effort: enormous", Reason.SETTINGS_INVALID),
        ({}, "Lane Executor Host: pi", Reason.HOST_UNAVAILABLE),
    ],
)
def test_a_refusal_that_a_preference_causes_names_its_line(tmp_path, home, flags, line, reason):
    file = write(home, ".claude/CLAUDE.md", HEADING + line)
    env = {"HOME": str(home), "PATH": str(home)}
    refusal = refused(reason, default_executor, read_settings(tmp_path, [flags], env), env)
    assert refusal.detail.endswith(f" comes from the preference at {file}:4.")


def test_any_recorded_flag_can_be_unset_by_its_name_as_a_flag_or_a_key():
    recorded = {field.alias or key: "x" for key, field in Settings.model_fields.items() if key != "unset"}
    for key in recorded:
        for name in (key, flag_of(key), flag_of(key)[2:]):
            assert without({key: "x", "other": 1}, [name]) == {"other": 1}
    assert without({"host": "pi", "model": "small", "setup": "x"}, ["host"]) == {"setup": "x"}
    assert "did you mean 'sandbox'?" in refused(Reason.SETTINGS_INVALID, without, {}, ["sandbx"]).detail
    assert "`--unset setup`" in refused(Reason.SETTINGS_INVALID, parse_flags, {"setup": ""}).detail


def test_the_reviewer_is_chosen_apart_from_the_executor(given):
    reviewer = {"reviewer_host": "pi", "reviewer_model": "small"}
    assert given({"host_command": "agent"}, {"host": "pi"} | reviewer) == {"host_command": "agent"} | reviewer


@pytest.mark.parametrize("saved", SAVED_AS)
def test_how_the_files_were_saved_changes_nothing(tmp_path, given, saved):
    write(
        tmp_path, "laneway.toml", SAVED_AS[saved]('setup = """\na\nb"""\ncopy = [".env"]\nhost_timeout = 5\n')
    )
    write(tmp_path, "AGENTS.md", SAVED_AS[saved]("## Immune-Brain Preferences\n- Lane Executor Host: pi\n"))
    assert given() == {"setup": "a\nb", "copy": [".env"], "host_timeout": 5, "host": "pi"}


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("max-parallel = 2", "max-parallel: is not a known key; did you mean 'max_parallel'?"),
        ("copy_files = []", "copy_files: is not a known key"),
        ("max_parallel = true", "max_parallel: must be a whole number, not true"),
        ("max_parallel = '4'", "max_parallel: must be a whole number, not '4'"),
        ("max_parallel = 2.0", "max_parallel: must be a whole number, not 2.0"),
        ("max_parallel = 129", "max_parallel: must be at most 128, not 129"),
        ("host_timeout = nan", "host_timeout: must be a finite number, not nan"),
        ("host_timeout = 2026-01-01", "host_timeout: must be a number, not 2026-01-01"),
        ("sandbox = 1", "sandbox: must be true or false, not 1"),
        ("guard_checks = 'ruff check'", "guard_checks: must be a list, not 'ruff check'"),
        ("guard_checks = ['a', ' ']", "guard_checks[2]: must not be empty"),
        ('setup = "a\\u0000"', "setup: 'a\\x00' has a NUL character"),
        ("setup = ['uv', 'sync']", "setup: must be a string, not a list"),
        ("copy = ['~/.ssh']", "copy[1]: '~/.ssh' leaves the repository"),
        ("protect = ['tests/ ']", "protect[1]: 'tests/ ' starts or ends with a space"),
        ("recheck = 'none'", "recheck: must be 'affected', 'all' or 'rollup', not 'none'"),
        ("yes = true", "yes: no file can authorize"),
        ("approve-digest = 'x'", "approve-digest: no file can authorize"),
        ("unset = ['model']", "unset: it takes back a recorded flag"),
        ("lane_offers = 'x'", "lane_offers: offers hold for one invocation"),
        ("host = 'pi'\nhost_command = 'x'", "host and host_command both name the program"),
        ("setup = uv sync", "is not valid TOML"),
        pytest.param("#" * (2**20 + 1), "is larger than the limit of 1 MiB", id="huge"),
    ],
)
def test_a_fault_in_the_file_names_its_key_and_value(tmp_path, faults, content, fault):
    write(tmp_path, "laneway.toml", content)
    [line] = faults().splitlines()
    assert line.startswith(f"laneway.toml: {fault}")


def test_a_settings_file_that_is_a_pipe_is_not_waited_for(tmp_path, faults):
    os.mkfifo(tmp_path / "laneway.toml")
    assert faults() == "laneway.toml: is not a regular file"


def test_the_faults_of_all_sources_come_in_one_refusal(tmp_path, home, faults):
    write(tmp_path, "laneway.toml", "sandbox = 'on'")
    write(tmp_path, "AGENTS.md", HEADING + "Lane max parallel: many")
    user = write(home, ".codex/AGENTS.md", HEADING + "\nInitiative carrier default: jira")
    places = [line.split(": ")[0] for line in faults({"max_cost": -1}).splitlines()]
    assert places == ["--max-cost", "laneway.toml", "AGENTS.md:4", f"{user}:5"]


def test_flags_are_checked_alone_and_named_as_flags():
    flags = {"copy": [".env"], "max_time": 5, "host_args": ["-x"]}
    assert parse_flags(flags).given() == flags
    bad = {"max_parallel": 0, "reviewer_host": "pi", "reviewer_command": "x"}
    assert refused(Reason.SETTINGS_INVALID, parse_flags, bad).detail.splitlines() == [
        "--reviewer-host and --reviewer-command both name the program; give only one",
        "--max-parallel: must be at least 1, not 0",
    ]


def test_preferences_are_read_as_people_write_them(tmp_path, given):
    text = """\
Lane max parallel: 9

```md
## Immune-Brain Preferences
- Lane max parallel: 8
```

## Immune-Brain preferences
Reply language: German
- Initiative carrier default: GitHub   # or local
* **Lane max parallel:** 3
<!--
Lane max parallel: 7
-->
### The executor
1. lane executor  host : `claude-code`
    - **Lane Executor model**: Org/Model#2 <!-- the large one -->
Lane Executor effort\uff1a high

## Something else
Lane max parallel: 6
"""
    write(tmp_path, "AGENTS.md", text.encode() + "café".encode("cp1252"))
    (tmp_path / "CLAUDE.md").symlink_to("AGENTS.md")
    executor = {"host": "claude-code", "model": "Org/Model#2", "effort": "high"}
    assert given() == {"carrier": "github", "max_parallel": 3} | executor


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("Lane max parallel: 0", "must be a whole number from 1 to 128, not '0'"),
        ("Lane max parallel: 3 or 4", "not '3 or 4'"),
        ("Lane max parallel:  # later", "not ''"),
        ("Lane max paralel: 3", "did you mean 'lane max parallel'?"),
        ("Lane Executor Host: cursor", "must be claude-code or pi or codex, not 'cursor'"),
        ("Lane Executor model: <model id>", "not '<model id>'"),
    ],
)
def test_an_invalid_preference_is_refused_with_its_line(tmp_path, faults, line, fault):
    write(tmp_path, "CLAUDE.md", HEADING + line)
    detail = faults({"max_parallel": 2, "host": "pi"})
    assert detail.startswith("CLAUDE.md:4: ") and fault in detail


def test_the_repositorys_files_may_repeat_each_other_but_not_disagree(tmp_path, given, faults):
    write(tmp_path, "AGENTS.md", HEADING + "Lane max parallel: 2")
    write(tmp_path, "CLAUDE.md", HEADING + "Lane max parallel: 2\nLane Executor Host: pi")
    assert given() == {"max_parallel": 2, "host": "pi"}
    write(tmp_path, "CLAUDE.md", HEADING + "\nLane max parallel: 3")
    assert faults({"max_parallel": 1}) == "CLAUDE.md:5: lane max parallel: 3 disagrees with 2 at AGENTS.md:4"


def test_the_users_files_may_disagree_only_where_something_else_decides(home, given, faults):
    claude = write(home, ".claude/CLAUDE.md", HEADING + "Lane Executor Host: claude-code")
    pi = write(home, ".pi/agent/AGENTS.md", HEADING + "Lane Executor Host: pi\nLane Executor model: small")
    assert faults() == f"{pi}:4: lane executor host: 'pi' disagrees with 'claude-code' at {claude}:4"
    assert given({"host": "claude-code"}) == {"host": "claude-code"}
    assert given({"host": "pi"}) == {"host": "pi", "model": "small"}


@pytest.mark.parametrize(
    ("variable", "name"),
    [("CLAUDE_CONFIG_DIR", "CLAUDE.md"), ("PI_CODING_AGENT_DIR", "AGENTS.md"), ("CODEX_HOME", "AGENTS.md")],
)
def test_each_hosts_own_variable_moves_its_file(home, given, variable, name):
    write(home, f"moved/{name}", HEADING + "Lane max parallel: 7")
    assert given(**{variable: str(home / "moved")}) == {"max_parallel": 7}


def test_the_manuals_example_is_valid(tmp_path, given):
    page = (Path(__file__).parents[3] / "docs/settings.md").read_text()
    write(tmp_path, "laneway.toml", re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[0])
    assert given()["max_parallel"] == 4


def test_a_persons_own_file_ranks_below_the_repositorys(tmp_path, home, given):
    write(home, ".config/laneway/laneway.toml", "max_parallel = 6\nsign_off = true")
    write(home, "elsewhere/laneway/laneway.toml", "max_parallel = 7")
    assert given(XDG_CONFIG_HOME=str(home / "elsewhere")) == {"max_parallel": 7}
    write(tmp_path, "laneway.toml", "max_parallel = 3")
    assert given() == {"max_parallel": 3, "sign_off": True}


def test_a_fault_in_a_persons_own_file_names_that_file(home, faults):
    file = write(home, ".config/laneway/laneway.toml", "max_paralel = 6")
    assert str(file) in faults() and "max_parallel" in faults()


def test_what_may_be_written_is_joined_and_a_persons_own_entries_stay_apart(tmp_path, home):
    write(home, ".config/laneway/laneway.toml", 'writable = ["/own"]')
    write(tmp_path, "laneway.toml", 'writable = ["/shared"]')
    settings = read_settings(tmp_path, [{"writable": ["/flag"]}], {"HOME": str(home)})
    assert settings.writable == ("/flag", "/shared")
    assert settings.joined("writable") == ("/flag", "/shared", "/own")
