"""`laneway init`: writing a repository's first settings, and an example plan."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tomlkit

from coordinator.new_files import write_new
from coordinator.readers.initiative import FOLDER, plan_files
from coordinator.readers.settings import SETTINGS_FILE, read_settings
from coordinator.starter.catalog import Toolchain
from coordinator.starter.paths import PathSettings, choose_paths, find_tests
from coordinator.starter.project import Project
from coordinator.starter.toolchains import Detector
from integration_guard.hooks import HOOKS, has_hooks
from lanes.git.location import locate
from lanes.git.program import Git
from lanes.git.repository import Repository
from lanes.git.user_checkout import indexed
from lanes.hosts.catalog import installed_choices
from lanes.templating import templates_in
from lanes.text import listed

EXAMPLE = "example"
SuitePlace = Literal["task", "commit", "final"]
"""The whole test suite is among each task's checks, in `guard_checks`, or in `final_checks`."""

_TEMPLATES = templates_in("coordinator.starter")
_TEMPLATES.filters["toml"] = lambda value: tomlkit.item(value).as_string()
_TEMPLATES.filters["array"] = lambda items: (
    tomlkit.array(tomlkit.item(items).as_string()).multiline(len(str(items)) > 80).as_string()
)


@dataclass(frozen=True)
class FirstFiles:
    root: str
    written: tuple[str, ...]
    kept: tuple[str, ...]
    """They were there already."""
    toolchains: tuple[str, ...]
    warnings: tuple[str, ...]


def write_first_files(
    cwd: Path,
    env: Mapping[str, str],
    place_suite: Callable[[Sequence[str]], SuitePlace] = lambda _: "commit",
    *,
    with_example: bool = True,
) -> FirstFiles:
    """`place_suite` gets the test commands, if there is a choice. Raises what `errors.explain` knows."""
    repository = Repository(locate(cwd, env), env)
    root = repository.root
    detector = Detector(root, indexed(Git.at(root, env)))
    toolchains = detector.toolchains()
    paths = choose_paths(root, detector.tracked)
    examples = [f"{FOLDER}/{path.name}" for path in plan_files(root) if path.stem.lower() == EXAMPLE]
    outcomes, warnings = {}, []
    # Settings that are kept are not read: they may be what the user is about to fix.
    is_new = not os.path.lexists(root / SETTINGS_FILE)
    suites = [toolchain.suite for toolchain in toolchains if toolchain.suite]
    placed = {place_suite(suites): suites} if suites and is_new else {}
    outcomes[SETTINGS_FILE] = is_new and write_new(
        root / SETTINGS_FILE, _settings(repository, detector, toolchains, placed, paths, env)
    )
    if outcomes[SETTINGS_FILE]:
        left_out = [sentence for toolchain in toolchains for sentence in toolchain.left_out]
        missing = [] if toolchains else ["No manifest that Laneway knows was found"]
        if toolchains and not suites and not left_out:
            missing = ["No command that runs the tests was found"]
        action = (
            f"Run `laneway init --refine`, or set `setup` and `guard_checks` in {SETTINGS_FILE} yourself."
        )
        warnings = [f"{why}. {action}" for why in detector.unsupported or missing]
        warnings += [
            f"{reason}. It is not among `guard_checks`. Add one that only checks." for reason in left_out
        ]
        if paths.left_out:
            warnings.append(
                f"`grow_into` leaves out {listed(paths.left_out, 5)}. It takes nothing that looks like CI,"
                " a hook, a file for agents or a secret, and no name that a scope entry cannot spell."
                " A task can still have these in its scope."
            )
    example = examples[0] if examples else f"{FOLDER}/{EXAMPLE}.toml"
    if with_example:
        outcomes[example] = write_new(root / example, _example(toolchains, placed.get("task", [])))
    return FirstFiles(
        root=str(root),
        written=tuple(name for name, is_written in outcomes.items() if is_written),
        kept=tuple(name for name, is_written in outcomes.items() if not is_written),
        toolchains=_names(toolchains),
        warnings=tuple(warnings),
    )


def _names(toolchains: list[Project]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(project.name for project in toolchains))


def _settings(
    repository: Repository,
    detector: Detector,
    toolchains: list[Project],
    suites: Mapping[SuitePlace, list[str]],
    paths: PathSettings,
    env: Mapping[str, str],
) -> str:
    # laneway.toml would override what the user's Immune-Brain preferences have chosen.
    preferred = read_settings(detector.root, [], env).model_fields_set
    host = None if preferred & {"host", "host_command"} else next(iter(installed_choices(env)), None)
    installed = [project for project in toolchains if project.setup]
    inputs = [entry for project in installed for entry in project.inputs]
    return _TEMPLATES.get_template("laneway.toml.jinja").render(
        toolchains=_names(toolchains),
        setup=" && ".join(project.setup for project in installed),
        host=host and host.name,
        host_args=host and host.args,
        has_max_parallel="max_parallel" in preferred,
        guard_checks=[check for project in toolchains for check in project.linters]
        + suites.get("commit", []),
        final_checks=suites.get("final"),
        task_checks=suites.get("task"),
        setup_inputs=list(dict.fromkeys(inputs)) if all(project.inputs for project in installed) else [],
        keep=[cache for toolchain in toolchains for cache in toolchain.keep],
        prove=find_tests(detector.tracked),
        # In a new clone, husky's are not installed until `setup` has run.
        hooks=has_hooks(repository) or any(f".husky/{name}" in detector.tracked for name in HOOKS),
        paths=paths,
    )


def _example(toolchains: list[Project], task_checks: list[str]) -> str:
    one_test, one_test_file = next(
        ((project.one_test, project.one_test_file) for project in toolchains if project.one_test),
        Toolchain.one_test,
    )
    return _TEMPLATES.get_template("example.toml.jinja").render(
        one_test=one_test, one_test_file=one_test_file, task_checks=task_checks
    )
