"""A project: a folder of the repository, with the commands that install and check it."""

import shlex
from dataclasses import dataclass, replace

from coordinator.starter.catalog import Toolchain
from coordinator.starter.folder import Folder


@dataclass(frozen=True)
class Project:
    name: str
    """That of its toolchain."""
    setup: str = ""
    linters: tuple[str, ...] = ()
    """Only those that the repository is set up for. None fixes the code, which would hide the fault."""
    suite: str | None = None
    """The command that runs all its tests."""
    one_test: str = ""
    """A command that runs `one_test_file` alone, as an example."""
    one_test_file: str = ""
    left_out: tuple[str, ...] = ()
    """A sentence for each command that would be a guard check, but rewrites the code or never ends."""
    keep: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    """All that `setup` reads. Empty if it may read more, as when it builds the project."""
    folder: str = ""
    """As in `Folder.path`."""
    members: tuple[str, ...] = ()
    """The folders of its workspace, which its `setup` installs too."""

    def seen_from_the_root(self) -> "Project":
        """Return the project with commands and paths that start at the root, and not at its own folder."""
        if not self.folder:
            return self
        name = self.folder.removesuffix("/")
        enter = f"cd {shlex.quote(f'./{name}' if name.startswith('-') else name)}"

        def inside(command: str) -> str:
            is_compound = any(operator in command for operator in (";", "||", "\n"))
            return command and (f"{enter} && ({command})" if is_compound else f"{enter} && {command}")

        return replace(
            self,
            setup=self.setup and f"({inside(self.setup)})",
            linters=tuple(map(inside, self.linters)),
            suite=self.suite and inside(self.suite),
            one_test=inside(self.one_test),
            one_test_file=self.folder + self.one_test_file,
            left_out=tuple(f"In {self.folder}, {sentence}" for sentence in self.left_out),
            keep=tuple(self.folder + entry for entry in self.keep),
            # Tools read their settings in the folders above too.
            inputs=tuple(f"**/{entry.removeprefix('**/')}" for entry in self.inputs),
        )


def plain_project(toolchain: Toolchain, folder: Folder) -> Project:
    """Return the project as the catalog's entry has it, with no manifest read."""
    tool, is_locked = toolchain.tool, folder.tracks(*toolchain.locks)
    if toolchain.wrapper and folder.tracks(toolchain.wrapper) and folder.has(toolchain.wrapper):
        is_executable = (folder.root / folder.path / toolchain.wrapper).stat().st_mode & 0o100
        tool = f"./{toolchain.wrapper}" if is_executable else f"bash {toolchain.wrapper}"
    may_miss_inputs = any(path.rpartition("/")[2] in toolchain.untracked_builds for path in folder.files)
    return Project(
        toolchain.name,
        (is_locked and toolchain.locked_setup) or toolchain.setup,
        tuple(command for command, signs in toolchain.linters if not signs or any(map(folder.shows, signs))),
        ((is_locked and toolchain.locked_suite) or toolchain.suite).format(tool=tool) or None,
        toolchain.one_test[0].format(tool=tool),
        toolchain.one_test[1],
        keep=() if may_miss_inputs else toolchain.keep,
        inputs=toolchain.inputs,
        folder=folder.path,
    )
