"""What agents, `setup` and checks may do: their confinements, from a run's settings. Blocking."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lanes.git.location import Location
from lanes.package_caches import create_package_caches, installed_toolchains, package_caches
from lanes.processes.confinement.mechanisms import find_mechanism
from lanes.processes.confinement.rules import Access, Confinement
from lanes.workspaces.git_logins import GitLogins

_TEMPORARY = ("/tmp", "/var/tmp", "/var/folders" if sys.platform == "darwin" else "/dev/shm")
_GIT_LOGINS = ".git-credentials"
"""Where this is `readable`, git keeps its credential helpers, of whatever kind."""
# What lets one push or sign. Each is a variable that moves a folder, its usual place, and a path within it.
_LOGINS = (
    *(("", name, "") for name in (".ssh", _GIT_LOGINS, ".git-credential-cache", ".gcm")),
    ("NETRC", ".netrc", ""),
    ("GNUPGHOME", ".gnupg", ""),
    *(("XDG_CONFIG_HOME", ".config", name) for name in ("git/credentials", "hub", "glab-cli", "tea")),
)
_GH_LOGINS = (("GH_CONFIG_DIR", "", ""), ("XDG_CONFIG_HOME", ".config", "gh"))
_NO_GH = {"GH_CONFIG_DIR": "/dev/null/laneway-hides-the-login-of-gh"}
"""With an empty folder, gh would ask the keyring. With one that it cannot read or parse, it stops."""
_SOCKETS = (
    ("XDG_CACHE_HOME", ".cache", "git/credential"),
    ("XDG_RUNTIME_DIR", "", "gnupg"),
    ("SSH_AUTH_SOCK", "", ""),
)
_WITHHELD = frozenset(
    {"SSH_AUTH_SOCK", "GIT_ASKPASS", "SSH_ASKPASS", "GIT_SSH", "GIT_SSH_COMMAND", "VSCODE_GIT_IPC_HANDLE"}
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
        """Try the mechanism beside the `lanes`, and create the caches.

        `scratch` holds every job's TMPDIR. Raises `CannotConfine`, `GitError` or `OSError`.
        """
        if not spec.confine:
            return cls()
        beside = next(path for path in (lanes, *lanes.parents) if path.is_dir())
        mechanism = find_mechanism(env, beside if os.access(beside, os.W_OK) else None)
        writable = expanded(spec.writable, env, location.root)
        for folder in writable:  # A job could not create it.
            with suppress(OSError):
                folder.mkdir(parents=True)
        create_package_caches(env)
        protected = [*location.checkouts, location.common_dir, lanes]
        if mechanism.nests_rules:
            protected.append(scratch)
        setup = (
            Confinement(mechanism)
            .allowing(Access.READ, [_home(env)])
            .allowing(Access.WRITE, [*temporary_folders(env), *package_caches(env)])
            .allowing(Access.READ, protected)
            .allowing(Access.WRITE, writable)
        )
        # The user's own work runs on these. Landlock would allow no download beside them.
        toolchains = installed_toolchains(env) if mechanism.nests_rules else []
        others = setup.allowing(
            Access.READ, (p for p in toolchains if not any(map(p.is_relative_to, writable)))
        )
        return cls(setup, _without_logins(others, spec, env, location.root, scratch / "logins"))


def _without_logins(
    setup: Confinement, spec: ConfinementSpec, env: Mapping[str, str], root: Path, folder: Path
) -> Confinement:
    """Return the confinement of agents and checks. What stands in for the user's files goes into `folder`."""
    folder.mkdir(exist_ok=True)
    readable, nests_rules = expanded(spec.readable, env, root), setup.mechanism.nests_rules
    sockets = [socket for socket in _SOCKETS if nests_rules and socket[0] not in spec.pass_env]
    keeps_git_logins = any(map((_home(env) / _GIT_LOGINS).resolve().is_relative_to, readable))
    git = None if keeps_git_logins else GitLogins(root, env)
    logins = list(_places([*_LOGINS, *_GH_LOGINS, *sockets], env))
    logins += (path for path in (git.files() if git else ()) if nests_rules or os.path.isfile(path))  # noqa: PTH113
    jobs = setup.allowing(Access.NONE, (p for p in logins if not any(map(p.is_relative_to, readable))))
    jobs = jobs.allowing(Access.READ, (p for p in readable if jobs.access_to(p) is Access.NONE))
    jobs = jobs.allowing(Access.WRITE, expanded(spec.writable, env, root))
    jobs = replace(jobs, withheld=_WITHHELD.difference(spec.pass_env), hides_git_logins=bool(git))
    gh = [path for path in _places(_GH_LOGINS, env) if jobs.rules.get(path) is Access.NONE]
    if any(map(os.path.exists, gh)) and {"GH_TOKEN", "GITHUB_TOKEN"}.isdisjoint(spec.pass_env):
        (invalid := folder / "gh").write_text("Laneway hides the login of gh.\n")
        files = (path / "hosts.yml" for path in gh if path / "hosts.yml" not in jobs.rules)
        jobs = replace(jobs, variables=_NO_GH, stand_ins=dict.fromkeys(files, invalid))
    return git.overriding(jobs, folder, readable) if git else jobs


def temporary_folders(env: Mapping[str, str]) -> list[Path]:
    """Return the system's temporary folders, and the one that `env` names."""
    named = Path(os.path.realpath(env.get("TMPDIR") or "/tmp"))
    is_safe = not _home(env).is_relative_to(named)
    return [Path(os.path.realpath(name)) for name in _TEMPORARY] + ([named] if is_safe else [])


def expanded(entries: Iterable[str], env: Mapping[str, str], root: Path) -> list[Path]:
    """Return the real paths of a setting's entries. A relative one starts at `root`."""
    paths = (
        _home(env) / entry[1:].lstrip("/") if entry.partition("/")[0] == "~" else root / entry
        for entry in entries
    )
    return [Path(os.path.realpath(path)) for path in paths]


def _home(env: Mapping[str, str]) -> Path:
    return Path(os.path.realpath(env.get("HOME") or Path.home()))


def _places(logins: Iterable[tuple[str, str, str]], env: Mapping[str, str]) -> Iterator[Path]:
    home = _home(env)
    for variable, usual, within in logins:
        for place in filter(None, (env.get(variable), usual)):
            path = Path(os.path.realpath(home / place / within))
            if not (home.is_relative_to(path) or path.is_relative_to("/dev")):
                yield path
