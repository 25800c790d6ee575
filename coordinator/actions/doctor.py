"""What would keep a batch from running well here, each with its remedy. Blocking."""

import json
import shutil
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import trio

from coordinator.actions.confinement_trial import NO_CHECK, SECONDS, trial
from coordinator.actions.missing_programs import not_on_path, programs_of
from coordinator.errors import refusing
from coordinator.preparation.check_warnings import missing_install
from coordinator.preparation.hazards import Hazard, hazards, unprotected_paths
from coordinator.preparation.hosts import check_choices
from coordinator.preparation.preflight import check_lanes_dir
from coordinator.preparation.prepared_run import head_of, lanes_dir_of
from coordinator.readers.settings import SETTINGS_FILE, read_settings
from coordinator.refusal import Refusal
from coordinator.settings import Settings
from integration_guard.hooks import has_hooks
from integration_guard.kept_checkouts import kept_checkouts
from kernel.scope import Scope
from lanes.git.files import beneath
from lanes.git.location import INSTALL_GIT, git_version, is_too_old, locate
from lanes.git.repository import Repository
from lanes.git.user_checkout import uncommitted
from lanes.hosts.acp.agents import ACP
from lanes.hosts.catalog import HOST_NAMES, PROGRAMS, describe_installed, installed_choices
from lanes.hosts.protocol import HostChoice, HostUnavailable
from lanes.processes.confinement.mechanisms import find_mechanism
from lanes.processes.sandbox import why_no_sandbox
from lanes.steward import blocks_of, disk_use
from lanes.text import listed, one_line
from lanes.verdict import Verdict

_LAST_LINES = 5
_INSTALL = f"Install the program, or correct the command in {SETTINGS_FILE}."
_MB = 10**6
_LOW_DISK = 1000 * _MB
_INSTALLED = ("**/node_modules/", "**/.venv/", "venv/", "vendor/")


class Health(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAULT = "fault"
    """A run would be refused, or would fail."""


@dataclass(frozen=True)
class Diagnosis:
    topic: str
    health: Health
    detail: str
    remedy: str | None = None


def diagnose(flags: Settings, cwd: Path, env: Mapping[str, str]) -> Iterator[Diagnosis]:
    """Stops early if git, the repository or the settings are unusable, since the rest depends on them."""
    topic = "git"
    try:
        with refusing():
            yield _git(git_version(cwd, env))
            topic = "repository"
            repository = Repository(location := locate(cwd, env), env)
            head = head_of(repository)
            yield _checkout(repository, head)
            topic = "settings"
            settings = read_settings(location.root, [flags.given()], env)
            check_choices(settings, ())
            yield _settings(location.root)
            yield from _hosts(settings, env)
            yield _sandbox(settings, env)
            topic = "disk"
            lanes_dir = lanes_dir_of(settings, location.root)
            yield from _hazards(list(hazards(repository, head, lanes_dir, env, settings)))
            check_lanes_dir(lanes_dir, location)
            yield _disk(settings, repository, head, lanes_dir)
            topic = "confinement"
            verdicts = yield from _confinement(settings, repository, head, lanes_dir, env)
            yield from _checks(settings, repository, verdicts, env)
    except Refusal as refusal:
        yield Diagnosis(topic, Health.FAULT, refusal.detail, refusal.recovery_action)


def _git(version: str) -> Diagnosis:
    if is_too_old(version):
        return Diagnosis("git", Health.FAULT, f"{version} is too old.", INSTALL_GIT)
    return Diagnosis("git", Health.OK, version)


def _checkout(repository: Repository, head: str) -> Diagnosis:
    if dirty := [path for path in uncommitted(repository) if path != SETTINGS_FILE]:
        detail = f"Lanes start from HEAD, without the uncommitted changes in {listed(dirty, 5)}"
        remedy = "Commit or stash them before a new batch, or pass --allow-dirty."
        return Diagnosis("repository", Health.WARNING, detail, remedy)
    return Diagnosis("repository", Health.OK, f"{repository.root} at {head[:12]}")


def _settings(root: Path) -> Diagnosis:
    if (root / SETTINGS_FILE).exists():
        return Diagnosis("settings", Health.OK, f"{SETTINGS_FILE} is valid.")
    remedy = "Write one: `laneway init`."
    return Diagnosis("settings", Health.WARNING, f"There is no {SETTINGS_FILE}.", remedy)


def _hosts(settings: Settings, env: Mapping[str, str]) -> Iterator[Diagnosis]:
    installed = installed_choices(env)
    if settings.host:
        yield _program("host", HostChoice(settings.host, args=settings.host_args), env)
    elif settings.host_command:
        yield Diagnosis("host", Health.OK, "The command in `host_command`, which is not tried.")
    elif installed:
        names = [choice.args[0] if choice.args else choice.name for choice in installed]
        detail = f"No host is set. These are on PATH: {listed(names)}"
        command = f" and host_args = {json.dumps(installed[0].args)}" if installed[0].args else ""
        remedy = f'Put host = "{installed[0].name}"{command} in {SETTINGS_FILE}.'
        yield Diagnosis("host", Health.FAULT, detail, remedy)
    else:
        packages = listed([program.package for program in PROGRAMS.values()])
        remedy = f"Install one with `npm install -g` ({packages}), log in, and set `host` in {SETTINGS_FILE}."
        detail = f"No host is set, and none of {listed(HOST_NAMES)} is on PATH, nor a known ACP agent."
        yield Diagnosis("host", Health.FAULT, detail, remedy)
    reviewer = settings.reviewer_host or settings.host
    if reviewer and (reviewer != settings.host or (reviewer == ACP and settings.reviewer_args)):
        yield _program("reviewer", HostChoice(reviewer, args=settings.reviewer_args), env)
    for key in ("fallback", "escalation"):
        for number, agent in enumerate(getattr(settings, key), 1):
            if agent.host:
                yield _program(f"{key} {number}", HostChoice(agent.host, args=agent.host_args), env)


def _program(topic: str, choice: HostChoice, env: Mapping[str, str]) -> Diagnosis:
    try:
        found = describe_installed(choice, env)
    except HostUnavailable as error:
        return Diagnosis(topic, Health.FAULT, str(error), error.remedy)
    return Diagnosis(topic, Health.OK, f"{found}. Its login was not tried.")


def _confinement(
    settings: Settings, repository: Repository, head: str, lanes_dir: Path, env: Mapping[str, str]
) -> Generator[Diagnosis, None, Mapping[str, Verdict]]:
    """Return the verdicts of the trial, if there was one. Raises `CannotConfine`."""
    topic = "confinement"
    if not settings.confine:
        detail = "Off. Agents, `setup` and checks can change whatever you can."
        yield Diagnosis(topic, Health.WARNING, detail, "Take out `confine = false`.")
        return {}
    mechanism = find_mechanism(env)
    detail, verdicts = f"By {mechanism.name}.", dict[str, Verdict]()
    if (settings.setup or settings.guard_checks) and not settings.cluster:
        verdicts = trio.run(trial, repository, head, settings, env, lanes_dir)
    yield Diagnosis(topic, Health.OK, detail)
    remedy = f"Change the command, or the setting in {SETTINGS_FILE}."
    for verdict in verdicts.values():
        if verdict.refusal:
            yield Diagnosis(
                topic, Health.FAULT, f"{verdict.detail.splitlines()[0]} {verdict.refusal}", remedy
            )
    if unprotected := unprotected_paths(mechanism, settings, repository, lanes_dir, env):
        yield Diagnosis(topic, Health.WARNING, unprotected, "Move them, or install bubblewrap.")
    return verdicts


def _checks(
    settings: Settings, repository: Repository, verdicts: Mapping[str, Verdict], env: Mapping[str, str]
) -> Iterator[Diagnosis]:
    """`verdicts` are the trial's. For a command that it did not reach, look for the programs."""
    topic, rehearse = "checks", "`laneway plan SLUG --rehearse`"
    if lack := missing_install(repository, settings):
        yield Diagnosis(topic, Health.WARNING, lack, "Set it, or run `laneway init --refine`.")
    if settings.hooks and not has_hooks(repository):
        detail = "`hooks` is on, and your checkout has no pre-commit or commit-msg hook."
        remedy = "Install them, or have `setup` do so. A batch that finds none stops."
        yield Diagnosis("hooks", Health.WARNING if settings.setup else Health.FAULT, detail, remedy)
    failed = [verdict for verdict in verdicts.values() if not verdict.passed]
    for other in (verdict for verdict in failed if not verdict.refusal):
        first, *output = other.detail.splitlines()
        detail = "\n".join([first, *map(one_line, output[-_LAST_LINES:])])
        if other.not_started:
            yield Diagnosis("tools", Health.FAULT, detail, _INSTALL)
        elif other.setup_failed:
            yield Diagnosis(topic, Health.FAULT, detail, f"Correct `setup` in {SETTINGS_FILE}.")
        else:
            remedy = "Fix it, or give it to the first task as its own check. Otherwise a batch stops at once."
            yield Diagnosis(topic, Health.WARNING, detail, remedy)
    if settings.cluster or any(verdict.setup_failed for verdict in failed):
        return
    untried = [settings.setup] if settings.setup and NO_CHECK not in verdicts else []
    untried += (check for check in settings.guard_checks if check not in verdicts)
    programs = [name for script in (*untried, *settings.final_checks) for name in programs_of(script)]
    if missing := trio.run(not_on_path, [name for name in dict.fromkeys(programs) if "/" not in name], env):
        # What `setup` starts with, it cannot have installed.
        started = [name for name in programs_of(settings.setup or "") if name != "cd"]
        is_certain = not settings.setup or not set(started[:1]).isdisjoint(missing)
        detail = f"Not on PATH: {listed(missing)}." + ("" if is_certain else " Only `setup` could add that.")
        yield Diagnosis("tools", Health.FAULT if is_certain else Health.WARNING, detail, _INSTALL)
    elif untried and not failed:
        detail = (
            f"Their programs are there. {listed([f'`{one_line(command, 60)}`' for command in untried], 3)}"
        )
        why = f"did not end in {SECONDS} s" if settings.confine else "did not run"
        yield Diagnosis(topic, Health.OK, f"{detail} {why}. {rehearse} runs everything.")
    elif verdicts and not failed:
        yield Diagnosis(topic, Health.OK, "`setup` and guard_checks pass in a new checkout.")


def _sandbox(settings: Settings, env: Mapping[str, str]) -> Diagnosis:
    if settings.cluster:
        return Diagnosis("sandbox", Health.OK, f"Not tried: checks run on the cluster {settings.cluster}.")
    why = why_no_sandbox(env)
    if why is None:
        detail = "On." if settings.sandbox else "Off. --sandbox would work here."
        return Diagnosis("sandbox", Health.OK, detail)
    remedy = "Install bubblewrap, on a Linux that allows user namespaces."
    if settings.sandbox:
        detail = f"It cannot be enforced: {why}"
        return Diagnosis("sandbox", Health.FAULT, detail, f"{remedy} Or turn it off.")
    return Diagnosis("sandbox", Health.OK, f"Off. --sandbox would be refused: {why}", remedy)


def _hazards(found: list[Hazard]) -> Iterator[Diagnosis]:
    if all(hazard.topic != "imports" for hazard in found):
        yield Diagnosis("imports", Health.OK, "No editable install leads into your checkout.")
    yield from (Diagnosis(hazard.topic, Health.WARNING, hazard.detail, hazard.remedy) for hazard in found)


def _disk(settings: Settings, repository: Repository, head: str, lanes_dir: Path) -> Diagnosis:
    kept = [disk_use(repository, worktree.path) for worktree in kept_checkouts(repository)]
    size = max(kept, default=0) or _size_of_a_checkout(settings, repository, head)
    # With caches, the final sweep has checkouts of its own. On a cluster, none of the queue's is here.
    pools = 0 if settings.cluster else 2 if settings.keep else 1
    checkouts = settings.max_parallel + pools * settings.most_checks
    needed = max(size * checkouts - sum(kept), size)
    existing = next(path for path in (lanes_dir, *lanes_dir.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    detail = (
        f"{free // _MB:,} MB free in {lanes_dir}. {checkouts} checkouts at once take"
        f" {-(-size * checkouts // _MB):,} MB, going by {'those that the queue keeps' if kept else 'yours'}."
    )
    if kept:
        detail += f" It keeps {len(kept)}, of {-(-sum(kept) // _MB):,} MB in all."
    if not settings.reuse_lanes:
        detail += " Without reuse_lanes, each task leaves one more."
    if free >= needed + _LOW_DISK:
        return Diagnosis("disk", Health.OK, detail)
    remedy = "Free some space (`lane-steward release SLUG` removes what is not in use), or set lanes_dir."
    return Diagnosis("disk", Health.FAULT if free < needed else Health.WARNING, detail, remedy)


def _size_of_a_checkout(settings: Settings, repository: Repository, head: str) -> int:
    """Its files, installs and caches, as large as they are in the user's checkout."""
    root = repository.root
    wanted = Scope((*settings.keep, *settings.copy_files, *(_INSTALLED if settings.setup else ())))
    # Sizes come from the checkout, since asking git would fetch all that a partial clone lacks.
    names = repository.tracked_files(head)
    if wanted.entries:
        for name in repository.git.fields("ls-files", "-z", "--others", "--directory"):
            found = (name, *beneath(root, name, may_open=False)) if name.endswith("/") else (name,)
            names += found if wanted.covers(name.removesuffix("/")) else filter(wanted.covers, found)
    return blocks_of(f"{root}/{name}" for name in names)
