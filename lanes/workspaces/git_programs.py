"""Git's programs as a job gets them: a wrapper that adds its settings, and copies of those that speak HTTP.

With the originals hidden, a git that has escaped the job's settings cannot send a login. Blocking.
"""

import errno
import os
import shlex
import shutil
import subprocess
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from lanes.templating import templates_in
from lanes.workspaces.toolchains import write_program

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/opt/homebrew/bin")
"""What a command is likely to set PATH to."""
# The four may be hard links, and then Landlock grants them all with any one.
_TRANSPORTS = ("git-remote-http", "git-remote-https", "git-remote-ftp", "git-remote-ftps")
_LFS = "git-lfs"
_PROBE_SECONDS = 30


class GitPrograms:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._path = [folder for folder in (*os.get_exec_path(env), *_SYSTEM_PATH) if folder.startswith("/")]

    def named(self, name: str) -> list[Path]:
        """Return the real path of each program that any of the gits may start as `name`."""
        found = (shutil.which(name, path=folder) for folder in (*map(str, self._exec_paths), *self._path))
        return list(dict.fromkeys(Path(program).resolve() for program in found if program))

    def speaking_http(self) -> Iterator[Path]:
        """Yield the real paths of the transports, and of Git LFS, which has its own HTTP client."""
        for name in (*_TRANSPORTS, _LFS):
            # A version manager's shim may be a link to the manager itself.
            yield from (program for program in self.named(name) if program.name.startswith("git-"))

    def wrap(
        self, folder: Path, settings: Path, emptied: Collection[str], hidden: Collection[Path]
    ) -> dict[str, str]:
        """Write a `git` that includes `settings` into `folder`/bin, and return the variables that it sets.

        It starts copies in place of the `hidden` programs, and keeps the `emptied` keys from Git LFS.
        Raises `OSError`.
        """
        (wrappers := folder / "bin").mkdir()
        variables = {}
        if hidden and self._exec_paths:
            real = self._exec_paths[0]
            own = _mirror(real, folder / "prefix")
            variables["GIT_EXEC_PATH"] = str(own)
            for name in (*_TRANSPORTS, _LFS):
                found = shutil.which(name, path=os.pathsep.join([str(real), *self._path]))
                if found and Path(found).resolve() in hidden:
                    (own / name).unlink(missing_ok=True)
                    shutil.copy(found, own / name)
            if (own / _LFS).exists():
                (wrappers / _LFS).symlink_to(own / _LFS)
            # Git starts a transport through this one, so whatever finds the copies has the settings too.
            inner = real / "git" if (real / "git").exists() else self._git
            (own / "git").unlink(missing_ok=True)
            write_program(own / "git", _wrapper(inner, settings, emptied, variables))
            if not os.access(own / "git", os.X_OK):
                complaint = "Jobs need to run programs in this folder. Set TMPDIR to one without `noexec`"
                raise OSError(errno.EACCES, complaint, str(folder))
        write_program(wrappers / "git", _wrapper(self._git, settings, emptied, variables))
        return variables

    @property
    def _git(self) -> Path:
        return Path(shutil.which("git", path=os.pathsep.join(self._path)) or "git")

    @cached_property
    def _exec_paths(self) -> list[Path]:
        """The folder of each git's own programs, starting with the git on PATH."""
        found = filter(None, (shutil.which("git", path=folder) for folder in self._path))
        folders: list[Path] = []
        for git in {os.path.realpath(git): git for git in found}.values():
            # The user's GIT_EXEC_PATH would answer for all of them.
            env = {name: value for name, value in self._env.items() if name != "GIT_EXEC_PATH" or not folders}
            with suppress(OSError, subprocess.SubprocessError):
                printed = subprocess.check_output(
                    [git, "--exec-path"],
                    env=env,
                    input=b"",
                    stderr=subprocess.DEVNULL,
                    timeout=_PROBE_SECONDS,
                )
                folders.append(Path(os.fsdecode(printed).removesuffix("\n")).resolve())
        return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def _mirror(exec_path: Path, prefix: Path) -> Path:
    """Make git's prefix anew from links, and return the place of `exec_path` in it.

    A relocatable build finds its libraries and its system configuration from the place of its program.
    """
    own = prefix / exec_path.parent.name / exec_path.name
    own.mkdir(parents=True)
    for real, mirrored in zip((exec_path, *exec_path.parents), (own, own.parent, prefix), strict=False):
        for entry in real.iterdir():
            with suppress(FileExistsError):
                (mirrored / entry.name).symlink_to(entry)
    return own


def _wrapper(git: Path, settings: Path, emptied: Collection[str], variables: Mapping[str, str]) -> str:
    # What `git -c` would pass on: a word in single quotes, with a quote inside written as for a shell.
    parameter = "'{}'".format(f"include.path={settings}".replace("'", r"'\''"))
    template = templates_in("lanes.workspaces").get_template("git.sh.jinja")
    return template.render(
        git=shlex.quote(str(git)),
        parameter=shlex.quote(parameter),
        exports=[shlex.quote(f"{name}={value}") for name, value in variables.items()],
        emptied=shlex.join(word for key in emptied for word in ("-e", f"{key}=")),
    )
