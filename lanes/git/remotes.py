"""Where the remotes are, behind the short names that git and ssh let people give it. Blocking."""

import re
import subprocess
from collections.abc import Mapping

from lanes.git.program import Git

SSH_SECONDS = 10


def remote_urls(git: Git, name: str) -> list[str]:
    """As it is written, then as `url.*.insteadOf` rewrites it: that may spell it out, or lead to a mirror."""
    written = git.text("config", "--get-all", f"remote.{name}.url", ok=(0, 1)).splitlines()[:1]
    return list(dict.fromkeys([*written, git.text("remote", "get-url", "--", name)])) if written else []


def gh_default_urls(git: Git) -> list[str]:
    """Return the URLs of the repository that `gh repo set-default` or `gh repo fork` has chosen, if any."""
    for line in git.text("config", "--get-regexp", r"^remote\..*\.gh-resolved$", ok=(0, 1)).splitlines():
        key, _, choice = line.partition(" ")
        if urls := remote_urls(git, key.removeprefix("remote.").removesuffix(".gh-resolved")):
            if choice == "base":
                return urls
            # It names another repository on that remote's host.
            name = "/".join(choice.split("/")[-2:])
            return [re.sub(r"[^/:]+/[^/]+/?$", "", url) + name for url in urls]
    return []


def origin_urls(git: Git) -> list[str]:
    """Return the URLs of the project's own repository: `origin`, unless `gh` was told of another."""
    return gh_default_urls(git) or remote_urls(git, "origin")


def ssh_host(alias: str, env: Mapping[str, str]) -> str:
    """The host that ssh's configuration gives this name. It connects to nothing."""
    try:
        ran = subprocess.run(
            ["ssh", "-G", "--", alias],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=env,
            errors="replace",
            timeout=SSH_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return alias
    options = (line.partition(" ") for line in ran.stdout.splitlines())
    return next((value for key, _, value in options if key == "hostname"), alias)
