"""Which repository on GitHub a remote stands for. No error quotes its URL, which may hold a password."""

import re
from collections.abc import Callable, Mapping

from coordinator.github.client import GitHubError
from lanes.git.remotes import ssh_host

_HOSTS = ("github.com", "www.github.com", "ssh.github.com")
_REPOSITORY = re.compile(r"[\w-]+/(?!\.+$)[\w.-]+", re.ASCII)
# Both `scheme://user@host:port/owner/name` and `user@host:owner/name`.
_REMOTE = re.compile(
    r"(?:(?P<scheme>[a-z+]+)://)?(?:[^/]*@)?(?P<host>[^/:]+)(?::\d+/|[:/]/?)(?P<repository>[^/]+/[^/]+?)(?:\.git)?/?"
)
_SET_REPOSITORY = "Set GITHUB_REPOSITORY to owner/name, and for GitHub Enterprise also GITHUB_API_URL."


def find_repository(env: Mapping[str, str], origin_urls: Callable[[], list[str]]) -> str:
    """`owner/name` for a plan that is kept on GitHub. Raises `GitHubError`."""
    if repository := given_repository(env) or repository_at(urls := origin_urls(), env):
        return repository
    if remotes := list(filter(None, map(_REMOTE.fullmatch, urls))):
        raise GitHubError(
            f"the carrier is github, but `origin` is on {_host(remotes[-1], env)}", _SET_REPOSITORY
        )
    raise GitHubError(
        "the carrier is github, but no remote `origin` names a repository there", _SET_REPOSITORY
    )


def given_repository(env: Mapping[str, str]) -> str | None:
    """Raises `GitHubError`."""
    return _checked(name) if (name := env.get("GITHUB_REPOSITORY")) else None


def repository_at(urls: list[str], env: Mapping[str, str]) -> str | None:
    """`owner/name`, or None if none of a remote's URLs is on GitHub. Raises `GitHubError`."""
    for remote in filter(None, map(_REMOTE.fullmatch, urls)):
        if env.get("GITHUB_API_URL") or _host(remote, env) in _HOSTS:
            return _checked(remote["repository"])
    return None


def _checked(repository: str) -> str:
    if not _REPOSITORY.fullmatch(repository):
        raise GitHubError(f"{repository!r} is not a GitHub repository's owner/name", _SET_REPOSITORY)
    return repository


def _host(remote: re.Match[str], env: Mapping[str, str]) -> str:
    host = remote["host"]
    may_be_alias = "ssh" in (remote["scheme"] or "ssh") and host.lower() not in _HOSTS
    return (ssh_host(host, env) if may_be_alias else host).lower()
