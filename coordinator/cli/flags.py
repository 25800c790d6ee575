"""The flags that are settings. They are made from `Settings`, so that the two cannot drift apart."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal, TypeVar, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from coordinator.readers.settings import flag_of, parse_flags
from coordinator.settings import Settings

F = TypeVar("F", bound=Callable[..., object])

_METAVARS = {
    "SECONDS": (
        *("host_timeout", "idle_timeout", "setup_timeout", "final_timeout"),
        *("max_time", "max_wait", "cluster_wait"),
    ),
    "CMD": ("host_command", "reviewer_command", "setup", "guard_checks", "final_checks", "notify"),
    "PATH": (
        *("copy", "keep", "prove", "shared_paths", "union_paths", "grow_into", "protect", "setup_inputs"),
        *("writable", "readable"),
    ),
    "NAME": (
        *("host", "model", "effort", "reviewer_host", "reviewer_model", "reviewer_effort"),
        *("review_angles", "unset", "pass_env"),
    ),
    "ARG": ("host_args", "reviewer_args"),
    "AGENT": ("fallback", "escalation"),
    "USD": ("max_cost",),
    "DIR": ("lanes_dir",),
    "ADDRESS": ("check_cluster",),
}
SETTING_TOPICS = {
    "Agents": "host model effort max_parallel host_args host_command fallback escalation",
    "Budgets and limits": (
        "max_cost max_time max_children max_wait host_timeout idle_timeout qa_failure_limit repair_rounds"
        " max_parts"
    ),
    "What a task may change": "grow_into max_growth overlap shared_paths union_paths protect",
    "Checks": "guard_checks final_checks final_timeout prove old_tests recheck check_jobs run_ahead",
    "Confinement": "confine writable readable pass_env sandbox",
    "Checkouts": "setup setup_inputs setup_timeout copy keep reuse_lanes lanes_dir allow_dirty steward",
    "Review": (
        "reviewer_host reviewer_model reviewer_effort reviewer_args reviewer_command "
        "review_angles review_directive"
    ),
    "Commits": "commit_subject sign_off hooks audit",
    "GitHub and notifications": "carrier close_issues notify",
    "Checks on a cluster": "check_cluster cluster_wait copy_to_cluster",
}


class CommandWithSettings(click.Command):
    """Its help lists the settings by topic, after the options that are its own."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (option for option in self.get_params(ctx) if isinstance(option, click.Option))
        rows = {option.name: row for option in options if (row := option.get_help_record(ctx))}
        sections = {
            heading: found
            for heading, keys in SETTING_TOPICS.items()
            if (found := [rows.pop(key) for key in keys.split() if key in rows])
        }
        with formatter.section("Options"):
            formatter.write_dl(list(rows.values()))
        formatter.write_paragraph()
        formatter.write_text(
            "The rest are settings. Each is also a key of laneway.toml: --max-cost is max_cost. "
            "A switch has a --no- form."
        )
        for heading, section in sections.items():
            with formatter.section(heading):
                formatter.write_dl([(flag.partition(" / ")[0], text) for flag, text in section])


def setting_flags(*names: str) -> Callable[[F], F]:
    """Add a flag for each setting named, or for all. Their values are for `given_settings`."""

    def add(command: F) -> F:
        for name in reversed(names or Settings.model_fields):
            field = Settings.model_fields[name]
            _option(field.alias or name, field)(command)
        return command

    return add


agent_flags = setting_flags(
    "host", "model", "effort", "host_args", "host_command", "host_timeout", "idle_timeout", "max_wait"
)
"""For a command that has an agent propose something."""


def tries_option(help_text: str) -> Callable[[F], F]:
    """Return the option `--tries` of a command that has an agent propose something."""
    return click.option(
        "--tries", type=click.IntRange(1), default=3, show_default=True, metavar="N", help=help_text
    )


def given_settings(flags: Mapping[str, object]) -> Settings:
    """The settings that the command line gave. Raises `Refusal`."""
    given = {key: value for key, value in flags.items() if value not in (None, ())}
    layer = {key: list(value) if isinstance(value, tuple) else value for key, value in given.items()}
    return parse_flags(layer)


def _option(key: str, field: FieldInfo) -> Callable[[F], F]:
    flag, text = flag_of(key), field.description or ""
    metavar = next((metavar for metavar, keys in _METAVARS.items() if key in keys), None)
    kinds = set(_leaves(field.annotation))
    if bool in kinds:
        return click.option(f"{flag}/--no-{flag[2:]}", key, default=None, help=text)
    if get_origin(field.annotation) is tuple:
        return click.option(flag, key, multiple=True, metavar=metavar, help=f"{text} Repeatable.")
    if field.default is not None:
        text += f"  [default: {field.default}]"
    if get_origin(field.annotation) is Literal:
        return click.option(flag, key, type=click.Choice(get_args(field.annotation)), help=text)
    kind = int if int in kinds else float if float in kinds else str
    return click.option(flag, key, type=kind, metavar=metavar or ("N" if kind is int else None), help=text)


def _leaves(annotation: object) -> Iterator[object]:
    if isinstance(annotation, type):
        yield annotation
    for argument in get_args(annotation):
        yield from _leaves(argument)
