"""What agents, `setup` and checks may do: their confinements, from a run's settings. Blocking."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lanes.git.location import Location
from lanes.package_caches import create_package_caches, package_caches
from lanes.processes.confinement.mechanisms import find_mechanism
from lanes.processes.confinement.rules import Access, Confinement

_TEMPORARY = ("/tmp", "/var/tmp", "/var/folders" if sys.platform == "darwin" else "/dev/shm")
# What lets one push or sign. Each is a variable that moves a folder, its usual place, and a path within it.
_LOGINS = (
    *(("", name, "") for name in (".ssh", ".git-credentials", ".git-credential-cache", ".gcm")),
    ("NETRC", ".netrc", ""),
    ("GNUPGHOME", ".gnupg", ""),
    ("GH_CONFIG_DIR", ".config/gh", ""),
    *(("XDG_CONFIG_HOME", ".config", name) for name in ("git/credentials", "gh", "hub", "glab-cli", "tea")),
    ("XDG_CACHE_HOME", ".cache", "git/credential"),
    ("XDG_RUNTIME_DIR", "", "gnupg"),
    ("SSH_AUTH_SOCK", "", ""),
)
_WITHHELD = frozenset(
    {"SSH_AUTH_SOCK", "GIT_ASKPASS", "SSH_ASKPASS", "VSCODE_GIT_IPC_HANDLE"}
    | {"GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "COPILOT_GITHUB_TOKEN"}
    | {"GITHUB_PAT", "GITHUB_PERSONAL_ACCESS_TOKEN", "GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN", "GL_TOKEN"}
    | {"GLAB_TOKEN", "GITLAB_PRIVATE_TOKEN", "CI_JOB_TOKEN", "CI_REPOSITORY_URL", "GITEA_TOKEN"}
    | {"FORGEJO_TOKEN", "BITBUCKET_TOKEN", "BITBUCKET_APP_PASSWORD", "AZURE_DEVOPS_EXT_PAT"}
    | {"SYSTEM_ACCESSTOKEN"}
)


@dataclass(frozen=True)
class ConfinementSpec:
    """The settings of these names. A cluster's nodes get it too, so `~` is not yet expanded."""

    confine: bool = True
    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()


DEFAULT_CONFINEMENT = ConfinementSpec()


@dataclass(frozen=True)
class Confinements:
    """What all jobs of a run have in common. A workspace adds its own folders."""

    setup: Confinement | None = None
    """`setup` fetches private dependencies, so it keeps the user's logins."""
    others: Confinement | None = None

    @classmethod
    def of(
        cls, spec: ConfinementSpec, env: Mapping[str, str], location: Location, lanes: Path, scratch: Path
    ) -> "Confinements":
        """Try the mechanism beside the `lanes`, and create the caches. Raises `CannotConfine` or `OSError`.

        `scratch` holds every job's TMPDIR.
        """
        if not spec.confine:
            return cls()
        beside = next(each for each in (lanes, *lanes.parents) if each.is_dir())
        mechanism = find_mechanism(env, beside if os.access(beside, os.W_OK) else None)
        writable = expanded(spec.writable, env, location.root)
        for folder in writable:  # A job could not create it.
            with suppress(OSError):
                folder.mkdir(parents=True)
        create_package_caches(env)
        setup = (
            Confinement(mechanism)
            .allowing(Access.READ, [_home(env)])
            .allowing(Access.WRITE, [*temporary_folders(env), *package_caches(env)])
            .allowing(Access.READ, [*location.checkouts, location.common_dir, lanes, scratch])
            .allowing(Access.WRITE, writable)
        )
        readable = expanded(spec.readable, env, location.root)
        hidden = [path for path in _logins(env, spec) if not any(map(path.is_relative_to, readable))]
        others = setup.allowing(Access.NONE, hidden)
        others = others.allowing(Access.READ, (p for p in readable if others.access_to(p) is Access.NONE))
        others = others.allowing(Access.WRITE, writable)
        return cls(setup, replace(others, withheld=_WITHHELD.difference(spec.pass_env)))


def temporary_folders(env: Mapping[str, str]) -> list[Path]:
    """Return the system's temporary folders, and the one that `env` names."""
    named = Path(os.path.realpath(env.get("TMPDIR") or "/tmp"))
    is_safe = not _home(env).is_relative_to(named)
    return [Path(os.path.realpath(each)) for each in _TEMPORARY] + ([named] if is_safe else [])


def expanded(entries: Iterable[str], env: Mapping[str, str], root: Path) -> list[Path]:
    """Return the real paths of a setting's entries. A relative one starts at `root`."""
    paths = (
        _home(env) / each[1:].lstrip("/") if each.partition("/")[0] == "~" else root / each
        for each in entries
    )
    return [Path(os.path.realpath(each)) for each in paths]


def _home(env: Mapping[str, str]) -> Path:
    return Path(os.path.realpath(env.get("HOME") or Path.home()))


def _logins(env: Mapping[str, str], spec: ConfinementSpec) -> Iterator[Path]:
    home = _home(env)
    for variable, usual, within in _LOGINS:
        moved = "" if variable == "SSH_AUTH_SOCK" and variable in spec.pass_env else env.get(variable)
        for place in filter(None, (moved, usual)):
            path = Path(os.path.realpath(home / place / within))
            if not (home.is_relative_to(path) or path.is_relative_to("/dev")):
                yield path
