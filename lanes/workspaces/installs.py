"""Giving each worktree its own place for what pip, uv, npm, cargo and go install or build elsewhere.

Otherwise one lane's install would be used by another's checks, and in the user's own work. Blocking.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pydantic import TypeAdapter, ValidationError

from kernel.digest import digest
from lanes.git.repository import Repository
from lanes.git.worktree import Worktree
from lanes.templating import templates_in
from lanes.workspaces.maven_repository import BUILD_FILES, own_repository, published_in
from lanes.workspaces.toolchains import (
    TURBO_MANIFESTS,
    joined,
    own_gradle_home,
    passed_through_turbo,
    uncached_bazel,
    unshared,
    write_program,
)

STARTUP_FILE = "zz-laneway.pth"
"""Python reads these files in the order of their names, and what is installed in the layer must win."""

_TEMPLATES = templates_in("lanes.workspaces")
_PROBE_SECONDS = 30
# The second form is what pip and uv write when the interpreter's path is long or has a space.
_SHEBANG = re.compile(rb"#!(/\S*/(?:python|pypy)[\d.]*t?)\s|#!/bin/sh\n'''exec' .*python")
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*t?")


@dataclass(frozen=True)
class Interpreter:
    """One of the user's Python environments."""

    program: Path
    home: Path
    version: str
    library: str
    """The folder's name under `lib`."""
    prefix: Path
    sites: tuple[str, ...]
    script_folders: tuple[Path, ...]

    @classmethod
    def in_folder(cls, folder: Path, env: Mapping[str, str], cwd: Path) -> "Interpreter | None":
        """None unless `folder` has a Python 3 that runs. A version manager's shim chooses one by `cwd`."""
        if program := shutil.which("python3", path=folder) or shutil.which("python", path=folder):
            argv = [program, "-EBc", _TEMPLATES.get_template("probe.py.jinja").render()]
            with suppress(OSError, subprocess.SubprocessError, ValidationError):
                done = subprocess.run(
                    argv, input=b"", capture_output=True, env=env, cwd=cwd, timeout=_PROBE_SECONDS
                )
                return TypeAdapter(cls).validate_json(done.stdout.strip().rpartition(b"\n")[2])
        return None

    def create_layer(self, layer: Path, worktree: Worktree) -> None:
        programs, packages = layer / "bin", layer / "lib" / self.library / "site-packages"
        programs.mkdir(parents=True, exist_ok=True)
        packages.mkdir(parents=True, exist_ok=True)
        python = programs / "python"
        links = {python: self.program, layer / "lib64": Path("lib")}
        links |= {programs / name: Path("python") for name in ("python3", self.library)}
        for link, target in links.items():
            link.unlink(missing_ok=True)
            link.symlink_to(target)
        for name, (script, is_python) in self._scripts.items():
            write_program(programs / name, _launcher(script, python if is_python else None))
        startup = _TEMPLATES.get_template("startup.py.jinja").render(
            sites=ascii(self.sites),
            copied=ascii(self._copied_folders),
            checkouts=ascii(list(map(str, worktree.repository.checkouts))),
            registry=ascii(f"{worktree.git_dir.parent.resolve()}/"),
            worktree=ascii(str(worktree.path)),
        )
        # The plain lines are for type checkers that read this file and do not run it.
        lines = [f"import sys; exec({startup!r}, {{}})", *filter(str.isascii, self.sites)]
        (packages / STARTUP_FILE).write_text("\n".join(lines) + "\n")
        # Last, since it marks the layer as complete.
        settings = f"home = {self.home}\ninclude-system-site-packages = false\nversion = {self.version}\n"
        (layer / "pyvenv.cfg").write_bytes(os.fsencode(settings))

    @cached_property
    def _copied_folders(self) -> list[str]:
        """The source folders of the projects that are installed as copies.

        A compiled module is then missing until `setup` builds it, which is better than a pass on old code.
        """
        found = []
        for origin in (
            file for site in self.sites for file in Path(site).glob("*.dist-info/direct_url.json")
        ):
            with suppress(OSError, ValueError, LookupError, TypeError):
                if (how := json.loads(origin.read_bytes()))["dir_info"] not in ({}, {"editable": False}):
                    continue
                project = Path(unquote(urlsplit(how["url"]).path))
                files = [
                    line.partition(",")[0] for line in (origin.parent / "RECORD").read_text().splitlines()
                ]
                modules = [file for file in files if file.endswith(".py") and not file.startswith(".")]
                folders = (project / name for name in ("", "src", "lib", "python"))
                found += [str(folder) for folder in folders if _has_any(folder, modules)]
        return found

    @cached_property
    def _scripts(self) -> dict[str, tuple[Path, bool]]:
        """The environment's programs by name, each with whether this Python runs it."""
        found = (
            script for folder in dict.fromkeys(self.script_folders) for script in self._scripts_in(folder)
        )
        return {script.name: (script, is_python) for script, is_python in found}

    def _scripts_in(self, folder: Path) -> Iterator[tuple[Path, bool]]:
        is_venv = (folder.parent / "pyvenv.cfg").exists()
        for script in folder.glob("*"):
            if _INTERPRETER.fullmatch(script.name) or not os.access(script, os.X_OK):
                continue
            with suppress(OSError), script.open("rb") as file:
                shebang = _SHEBANG.match(file.read(1024))
                if shebang and (not shebang[1] or Path(os.fsdecode(shebang[1])).resolve() == self.program):
                    yield script, True
                elif is_venv:  # `python -m ruff` looks for its binary beside the interpreter.
                    yield script, bool(shebang)


def _launcher(script: Path, python: Path | None) -> str:
    """A script for sh and Python that runs `script`. Through a link, an installer could overwrite that."""
    if python is None:
        return f'#!/bin/sh\nexec {shlex.quote(str(script))} "$@"\n'
    return (
        f"#!/bin/sh\n'''exec' {shlex.join([str(python), str(script)])} \"$@\"\n' '''\n"
        f"import runpy\nrunpy.run_path({str(script)!a}, run_name='__main__')\n"
    )


_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
_ENVIRONMENTS = ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "CONDA_PREFIX")
# Each is set in a project with one of these manifests, or if the user has set it.
_DESTINATIONS = {
    "GOBIN": ("bin", ("go.mod", "go.work")),
    "CARGO_INSTALL_ROOT": ("", ("Cargo.toml",)),
    "UV_TOOL_DIR": ("uv-tools", _PYTHON_MANIFESTS),
    "UV_TOOL_BIN_DIR": ("bin", _PYTHON_MANIFESTS),
    "PIPX_HOME": ("pipx", _PYTHON_MANIFESTS),
    "PIPX_BIN_DIR": ("bin", _PYTHON_MANIFESTS),
}
# These send an install past the active environment. pip's variables also override its configuration files.
_INTO_THE_LAYER = {"PIP_USER": "0", "UV_SYSTEM_PYTHON": "0"}
_PIP_DESTINATIONS = ("PIP_TARGET", "PIP_PREFIX", "PIP_PYTHON")
_INSTALLED = (
    "bin/*",
    "lib/node_modules/*",
    *(f"python-*/lib/*/site-packages/*{end}" for end in ("-info", ".pth", "-link")),
)
# The keys of cargo's `[build]`, each with the variables that override it, the strongest first.
_CARGO_BUILD_KEYS = {
    "target-dir": ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"),
    "build-dir": ("CARGO_BUILD_BUILD_DIR",),
}
# A tool cache by its name, since a project whose builds go elsewhere may not ignore `target`.
_CARGO_BUILD_FOLDER = "target/.laneway-build"
_MAVEN_REPOSITORY = "maven"
# The programs for which no variable would do, each with the script that runs in its place.
_WRAPPERS = {"npm": "npm.sh.jinja", "bazel": "bazel.sh.jinja", "bazelisk": "bazel.sh.jinja"}


def installs_folder(worktree: Worktree) -> Path:
    """Where a worktree's installs go. It is not among its files, where linters would read it."""
    return worktree.git_dir / "laneway-installs"


def installed_in(worktree: Worktree) -> dict[str, int]:
    """What was installed there, each with the time of its install."""
    folder = installs_folder(worktree)
    found = (path for pattern in _INSTALLED for path in folder.glob(pattern))
    paths = (*found, *published_in(folder / _MAVEN_REPOSITORY))
    return {str(p): p.lstat().st_mtime_ns for p in paths if p.name != STARTUP_FILE}


class Installs:
    def __init__(self, env: Mapping[str, str], repository: Repository) -> None:
        """`env` is the user's."""
        self._env = env
        self._repository = repository
        self._interpreters: dict[Path, Interpreter | None] = {}
        self._wrapped = [name for name in _WRAPPERS if shutil.which(name, path=env.get("PATH"))]
        names = {name for _, manifests in _DESTINATIONS.values() for name in manifests}
        patterns = [f"*/{name}" for name in (*names, *TURBO_MANIFESTS, ".cargo/config", ".cargo/config.toml")]
        nested = list(map(Path, repository.git.fields("ls-files", "-z", "--", *patterns)))
        self._nested_manifests = {path.name for path in nested}
        self._cargo_folders = [path.parent.parent for path in nested if path.parent.name == ".cargo"]
        self._java_builds = repository.git.fields("ls-files", "-z", "--", *(f"*/{n}" for n in BUILD_FILES))

    def at(self, worktree: Worktree, env: Mapping[str, str], cwd: str) -> dict[str, str]:
        """The variables to change in `env` for a command in `worktree`. It makes what they name."""
        changed = self._destinations(worktree, env) | unshared(worktree.path, env)
        changed |= uncached_bazel(env, installs_folder(worktree) / "bazelisk")
        for folder in (Path(cwd), *self._cargo_folders):  # The command may change to any of them.
            changed |= cargo_build_folders(env, worktree.path, worktree.path / folder)
        builds = [file for name in BUILD_FILES for file in worktree.path.glob(name)]
        if builds := builds + [worktree.path / name for name in self._java_builds]:
            options = own_repository(installs_folder(worktree) / _MAVEN_REPOSITORY, builds, env)
            changed |= {name: joined({**env, **changed}, name, value) for name, value in options.items()}
        if any(file.name != "pom.xml" for file in builds):
            changed |= own_gradle_home(env, installs_folder(worktree) / "gradle")
        if self._uses(worktree, TURBO_MANIFESTS):
            changed |= passed_through_turbo(changed, env, installs_folder(worktree))
        return changed

    def _uses(self, worktree: Worktree, manifests: Sequence[str]) -> bool:
        return not self._nested_manifests.isdisjoint(manifests) or _has_any(worktree.path, manifests)

    def _destinations(self, worktree: Worktree, env: Mapping[str, str]) -> dict[str, str]:
        own = installs_folder(worktree)
        if "PATH" not in env or os.pathsep in str(own):
            return {}
        changed = {
            name: str(own / place)
            for name, (place, manifests) in _DESTINATIONS.items()
            if env.get(name) or self._uses(worktree, manifests)
        }
        # An active environment gets a layer in any project, since an agent may write the first manifest.
        if any(map(env.get, _ENVIRONMENTS)) or self._uses(worktree, _PYTHON_MANIFESTS):
            changed |= self._python(worktree, env)
        first = [own / "bin"]
        if self._wrapped:
            first.append(_wrappers(own, self._wrapped))
        return changed | {"PATH": os.pathsep.join([*map(str, first), changed.get("PATH", env["PATH"])])}

    def _python(self, worktree: Worktree, env: Mapping[str, str]) -> dict[str, str]:
        changed: dict[str, str] = {}
        path = env["PATH"].split(os.pathsep)
        shared = [entry for entry in path if entry.startswith("/") and not _is_in(entry, worktree.path)]
        programs = (shutil.which(name, path=os.pathsep.join(shared)) for name in ("python", "python3", "pip"))
        for folder in dict.fromkeys(Path(program).parent for program in programs if program):
            if found := self._layer(folder, worktree):
                interpreter, layer = found
                covered = (folder, *interpreter.script_folders)
                if str(layer / "bin") not in path:
                    place = next(number for number, entry in enumerate(path) if Path(entry) in covered)
                    path.insert(place, str(layer / "bin"))
                changed |= _INTO_THE_LAYER | {name: "" for name in _PIP_DESTINATIONS if name in env}
        for name in _ENVIRONMENTS:
            if not env.get(name) or _is_in(env[name], worktree.path):
                continue
            found = self._layer(self._repository.root / env[name] / "bin", worktree)
            if name != "CONDA_PREFIX":
                changed[name] = str(found[1] if found else worktree.path / ".venv")
            # Compilers need conda's variable as it is. uv and Poetry take VIRTUAL_ENV before it.
            elif found and not env.get("VIRTUAL_ENV") and env.get("CONDA_DEFAULT_ENV") != "base":
                changed["VIRTUAL_ENV"] = str(found[1])
        chosen = Path(env.get("UV_PYTHON", ""))
        if chosen.is_absolute() and not _is_in(str(chosen), worktree.path):
            folder = chosen / "bin" if chosen.is_dir() else chosen.parent
            is_environment = _has_any(folder.parent, ("pyvenv.cfg", "conda-meta"))
            if is_environment and (found := self._layer(folder, worktree)):
                changed["UV_PYTHON"] = str(found[1] / "bin/python")
        return changed | {"PATH": os.pathsep.join(path)}

    def _layer(self, programs: Path, worktree: Worktree) -> tuple[Interpreter, Path] | None:
        """The Python in the folder `programs`, and the worktree's layer on it."""
        if programs not in self._interpreters:
            self._interpreters[programs] = Interpreter.in_folder(programs, self._env, self._repository.root)
        if (interpreter := self._interpreters[programs]) is None:
            return None
        # A layer holds these paths, so it is of no use once one of them has changed.
        key = digest(ascii((interpreter.prefix, interpreter.program, worktree.git_dir, worktree.path)))
        layer = installs_folder(worktree) / f"python-{key[-8:]}"
        if not (layer / "pyvenv.cfg").exists():
            interpreter.create_layer(layer, worktree)
        return interpreter, layer


def _wrappers(own: Path, names: Sequence[str]) -> Path:
    folder = own / "wrappers"
    if not (marker := folder / ".laneway").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            write_program(folder / name, _TEMPLATES.get_template(_WRAPPERS[name]).render())
        marker.touch()
    return folder


def _has_any(folder: Path, names: Sequence[str]) -> bool:
    return any(os.path.exists(f"{folder}/{name}") for name in names)  # noqa: PTH110


def _is_in(path: str, worktree: Path) -> bool:
    """A relative `path` starts at the worktree."""
    return f"{os.path.normpath(worktree / path)}/".startswith(f"{worktree}/")


def cargo_build_folders(env: Mapping[str, str], worktree: Path, cwd: Path) -> dict[str, str]:
    """The variables that keep cargo's builds inside `worktree`, for a command in the folder `cwd`."""
    changed: dict[str, str] = {}
    configured = list(_cargo_build_tables(env, cwd))
    for key, variables in _CARGO_BUILD_KEYS.items():
        given = [(cwd, env[name]) for name in variables if env.get(name)]
        given += [(base, str(build[key])) for base, build in configured if key in build]
        if given:
            base, folder = given[0]
            folder = folder.replace("{workspace-root}", str(cwd)).replace("{cargo-cache-home}", "/")
            if not Path(os.path.realpath(base / folder)).is_relative_to(worktree.resolve()):
                names = [name for name in variables if name == variables[0] or name in env]
                changed |= dict.fromkeys(names, str(worktree / _CARGO_BUILD_FOLDER))
    return changed


def cargo_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("CARGO_HOME") or Path(env.get("HOME", "/"), ".cargo"))


def _cargo_build_tables(env: Mapping[str, str], cwd: Path) -> Iterator[tuple[Path, dict[str, object]]]:
    """Each `[build]` table in cargo's order, with the folder from which its paths start."""
    folders = [f"{path}/.cargo" for path in (cwd, *cwd.parents)] + [str(cargo_home(env))]
    for folder in map(Path, filter(os.path.isdir, folders)):
        for name in ("config", "config.toml"):
            with suppress(OSError, ValueError):  # It is for cargo to complain.
                match tomllib.loads((folder / name).read_text(encoding="utf-8-sig")):
                    case {"build": dict(build)}:
                        yield folder.parent, build
