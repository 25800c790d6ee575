"""Ways in which a lane can differ from the user's checkout, or checkouts can see each other. Blocking.

`warnings.py` and `laneway doctor` report them.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from coordinator.plan import Task
from coordinator.preparation.prepared_run import commands_of
from coordinator.settings import Settings
from kernel.intent import Command
from kernel.scope import Scope
from lanes.git.files import is_tool_cache
from lanes.git.repository import Repository
from lanes.processes.confinement.rules import Mechanism
from lanes.text import listed, one_line, printable
from lanes.workspaces.confining import expanded, temporary_folders
from lanes.workspaces.environment import editable_installs, modules_above
from lanes.workspaces.outside_paths import OutsidePath, outside_paths, outside_paths_in
from lanes.workspaces.shared_installs import shared_installs
from lanes.workspaces.users_code import UsersCode


@dataclass(frozen=True)
class Hazard:
    topic: Literal["imports", "installs", "paths", "keep", "lfs", "git-crypt"]
    detail: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.detail} {self.remedy}"


def hazards(
    repository: Repository,
    head: str,
    lanes_dir: Path,
    env: Mapping[str, str],
    settings: Settings,
    tasks: Sequence[Task] = (),
) -> Iterator[Hazard]:
    commands = commands_of(settings, tasks)
    yield from _imports(repository, lanes_dir, env)
    yield from installs_from_lanes(repository, lanes_dir, env, commands)
    yield from _paths(repository, lanes_dir, env, settings, commands)
    if entries := _not_ignored(repository, settings.keep):
        yield Hazard(
            "keep",
            f"`keep` has no effect on {listed(entries)}, which git does not ignore.",
            "Add a line for each to .gitignore, and commit that.",
        )
    if repository.lacks_lfs(head):
        yield Hazard(
            "lfs",
            "The repository uses Git LFS, which is not set up here. Lanes get pointers in place of its"
            " files, and new ones are committed whole.",
            "Run `git lfs install`.",
        )
    if repository.is_crypt_locked(head):
        yield Hazard(
            "git-crypt",
            "The repository uses git-crypt, and is locked. Checks get encrypted files, and new secrets are"
            " committed in plain text.",
            "Run `git-crypt unlock`.",
        )


def unprotected_paths(
    mechanism: Mechanism, settings: Settings, repository: Repository, lanes_dir: Path, env: Mapping[str, str]
) -> str | None:
    """Return a warning if protecting the checkout or the lanes takes part of a writable folder from jobs."""
    writable = [*temporary_folders(env), *expanded(settings.joined("writable"), env, repository.root)]
    inside = [
        str(path) for path in (repository.root, lanes_dir) if not set(writable).isdisjoint(path.parents)
    ]
    if mechanism.nests_rules or not inside:
        return None
    return f"Under Landlock, jobs cannot add files directly to the folders above {listed(inside)}."


def _not_ignored(repository: Repository, keep: Sequence[str]) -> list[str]:
    def is_ignored(path: str) -> bool:
        # As a file and as a folder, since it need not be there. git exits with 128 beneath a link.
        ask = ("check-ignore", "--no-index", "--", f"./{path}", f"./{path}/any")
        return is_tool_cache(path) or repository.git.run(*ask, ok=(0, 1, 128)).returncode != 1

    return [entry.text for entry in Scope(keep).entries if not (entry.is_glob or is_ignored(entry.path))]


def _imports(repository: Repository, lanes_dir: Path, env: Mapping[str, str]) -> Iterator[Hazard]:
    if folders := [str(path) for root in repository.checkouts for path in editable_installs(env, root)]:
        yield Hazard(
            "imports",
            f"Your Python environment imports from your checkout: {listed(folders)}. Checks import from"
            " their lane instead, and fail if they need a module that only your checkout has built.",
            'Give each lane an environment of its own, as with setup = "uv sync" and checks that start with'
            " `uv run`.",
        )
    if (repository.root / "package.json").exists() and (modules := modules_above(lanes_dir)):
        yield Hazard(
            "imports",
            f"Node finds the packages in {listed(list(map(str, modules)))} from every lane, so a check can"
            " pass without a dependency that it needs.",
            "Pass --lanes-dir with a folder elsewhere.",
        )
    if places := UsersCode(env, repository).places:
        yield Hazard(
            "imports",
            f"Your checkout's code is installed in {listed(places)}. A check that uses it from there"
            " would not test its lane, so confinement makes it fail.",
            "Install the project in `setup`, or have checks run it from the checkout.",
        )


def installs_from_lanes(
    repository: Repository, lanes_dir: Path, env: Mapping[str, str], commands: Sequence[Command]
) -> Iterator[Hazard]:
    for install in dict.fromkeys(shared_installs(env, [lanes_dir], repository.root, map(_text, commands))):
        yield Hazard(
            "installs",
            printable(f"Your environment {install.place} has code from the lane {install.source}.")
            + " An agent, a check or `setup` installed it, so checks that use it may have passed wrongly.",
            "Install the project again from your checkout.",
        )


def _paths(
    repository: Repository,
    lanes_dir: Path,
    env: Mapping[str, str],
    settings: Settings,
    commands: Sequence[Command],
) -> Iterator[Hazard]:
    root, found = repository.root, list(outside_paths(repository))
    for command in commands:
        # A command may well name the user's tools or data by their full path.
        named = outside_paths_in(_text(command), f"`{one_line(str(command), 60)}`", root / command.cwd, root)
        # After a `cd`, where a relative path starts is not known.
        moves = re.search(r"\b(?:cd|pushd) (?!\.\./)", _text(command))
        found += (p for p in named if (p.target == root if p.path.startswith("/") else not moves))
    # A `setup` that names a folder in full is taken to link or copy it.
    missing = [
        path for path in found if path.target == root or str(path.target) not in (settings.setup or "")
    ]
    inside = [path for path in missing if path.target.resolve().is_relative_to(root)]
    if beside := [path for path in missing if path not in inside]:
        first = beside[0].target
        link = shlex.join(["ln", "-sfn", str(first), os.path.relpath(first, root)])
        example = f", as with `{printable(link)}`" if first.parent == root.parent else ""
        yield Hazard(
            "paths",
            f"Lanes are not beside your checkout, so they lack {_sources(beside)}.",
            f"Have `setup` link or fetch what the checks need{example}."
            + (f" That takes {printable(str(lanes_dir))} in `writable`." if settings.confine else ""),
        )
    if inside:
        yield Hazard(
            "paths",
            f"These paths lead to your checkout and not to the lane, so confinement makes a check fail that"
            f" uses them: {_sources(inside)}.",
            "Make them relative paths that stay inside the repository.",
        )
    workspaces = [folder / "go.work" for folder in root.parents]
    given = env.get("GOWORK")
    work = Path(given) if given else next(filter(os.path.exists, [root / "go.work", *workspaces]), None)
    if work and work.is_absolute() and not work.is_relative_to(root) and (root / "go.mod").exists():
        yield Hazard(
            "paths",
            f"Lanes are not in the Go workspace {printable(str(work))}, so they build with the versions in"
            " go.mod.",
            "If the checks need its other modules, have `setup` run `go work init`.",
        )


def _sources(paths: Sequence[OutsidePath]) -> str:
    return listed(dict.fromkeys(f"{path.path} (in {path.source})" for path in paths), 5)


def _text(command: Command) -> str:
    return " ".join(command.argv)
