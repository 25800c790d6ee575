"""Hiding the user's own code from checks, where an install or a path leads to it. Blocking.

What can be is redirected to the worktree. Through anything else a check would test the user's code, and
pass on a broken lane, so it is made to fail.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kernel.intent import Command
from lanes.git.files import is_tool_cache
from lanes.git.repository import Repository
from lanes.processes.confinement.rules import Access, Confinement
from lanes.text import listed
from lanes.workspaces.environment import find_editables, site_folders
from lanes.workspaces.outside_paths import outside_paths, outside_paths_in
from lanes.workspaces.shared_installs import shared_installs


class UsersCode:
    def __init__(self, env: Mapping[str, str], repository: Repository, readable: Sequence[Path] = ()) -> None:
        self._repository, self._readable = repository, readable
        found = shared_installs(env, repository.checkouts, repository.root)
        installs = [install for install in found if self._is_the_projects(install.source)]
        self.places = sorted({str(install.place) for install in installs if not install.is_python_editable})
        """Where the code is installed, other than as an editable Python package."""
        sites = {install.place for install in installs if install.is_python_editable}
        editables = find_editables(sites, repository.checkouts)
        self._installed = [path for editable in editables for path in self._modules(editable.path)]
        for install in installs:
            self._installed += _entries(install.source) if install.copies is None else install.copies
        self._environments = [site.parents[2] for site in site_folders(env)]

    def hidden_in(self, confinement: Confinement, command: Command, *, is_setup: bool) -> Confinement:
        """Return `confinement` without the code, but for a script or data that `command` names in full.

        `setup` may copy from the user's checkout, so it only lacks what a manifest would have it install.
        """
        code, kept, root = [*self._in_manifests], [*self._readable], self._repository.root
        if not is_setup:
            named = self._named_in(command)
            code += (*self._installed, *(_entries(root) if any(map(self._tracked_in, named)) else ()))
            kept += (path for path in named if path != root)
        code += [path.with_name("__pycache__") for path in code if path.suffix == ".py"]
        real = (Path(os.path.realpath(path)) for path in code)
        hidden = [path for path in real if not any(map(path.is_relative_to, kept))]
        inside = (path for path in (*kept, *self._environments) if any(map(path.is_relative_to, hidden)))
        confinement = confinement.allowing(Access.NONE, hidden).allowing(Access.READ, inside)
        # bubblewrap would show an empty file, which passes for a module or a script. A device is refused.
        unreadable = dict.fromkeys(hidden, Path(os.devnull))
        return replace(confinement, stand_ins={**confinement.stand_ins, **unreadable})

    def hint(self, command: Command, output: str, *, is_setup: bool) -> str:
        """Return what to add to the failure of `command`, if hidden code may be its cause."""
        if self.places and not is_setup:
            return (
                f"Laneway hides your install of this project in {listed(self.places)}."
                " If this check needs one, install the project in `setup`."
            )
        root = self._repository.root
        # Under bubblewrap a hidden package is an empty folder, whose location Python calls unknown.
        signs = [*map(str, self._installed), "(unknown location)"] if self._installed else []
        is_named = str(root) in str(command) or any(sign in output for sign in signs)
        if self._in_manifests or (is_named and not is_setup):
            return (
                f"Laneway hides the code in {root}, since a check must test its own checkout."
                " Use relative paths, or add what is not under test to the setting `readable`."
            )
        return ""

    def _is_the_projects(self, source: Path) -> bool:
        """A checkout may also hold other people's packages and programs, vendored or downloaded."""
        if source.is_dir():
            return bool(self._tracked_in(source))
        if source.name.endswith((".whl", ".tar.gz", ".zip")):
            return source.parent.name == "dist"
        roots = filter(source.is_relative_to, self._repository.checkouts)
        return not any(part.startswith(".") for root in roots for part in source.relative_to(root).parts)

    def _named_in(self, command: Command) -> list[Path]:
        root = self._repository.root
        paths = outside_paths_in(" ".join(command.argv), "", root / command.cwd, root)
        return [path.target.resolve() for path in paths if path.path.startswith("/")]

    def _modules(self, folder: Path) -> list[Path]:
        """Return what Python can import from `folder`, which may also hold data that checks need."""
        names = {name.partition("/")[0] for name in self._tracked_in(folder) if name.endswith(".py")}
        return [*(folder / name for name in names if not name.startswith(".")), *folder.glob("*.so")]

    def _tracked_in(self, path: Path) -> list[str]:
        """Return the tracked files at or in `path`, by their names from there."""
        roots = (root for root in self._repository.checkouts if path.is_relative_to(root))
        starts = ("".join(f"{part}/" for part in path.relative_to(root).parts) for root in roots)
        return [name[len(s) :] for s in starts for name in self._tracked if f"{name}/".startswith(s)]

    @cached_property
    def _in_manifests(self) -> list[Path]:
        """The code that a tracked manifest or link names by the checkout's own path."""
        targets = (path.target.resolve() for path in outside_paths(self._repository))
        return [entry for target in filter(self._tracked_in, targets) for entry in _entries(target)]

    @cached_property
    def _tracked(self) -> list[str]:
        return self._repository.git.fields("ls-files", "-z")


def _entries(source: Path) -> list[Path]:
    """Return what `source` holds besides installed tools and dot files. A file stands for itself."""
    if not source.is_dir():
        return [source]
    entries = (path for path in source.glob("[!.]*") if not path.is_symlink())
    return [path for path in entries if not is_tool_cache(path.name)]
