"""Keeping build tools from sharing a cache, a daemon or containers between worktrees.

Otherwise a check could be answered with what passed elsewhere, or be ended with another lane's job.
"""

import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from kernel.digest import digest
from lanes.templating import templates_in

# All worktrees get these, since a task may be the first to use the tool.
_REPLACED = {
    # A relative folder starts at the tool's own root, and overrides the one in turbo.json or nx.json.
    "TURBO_CACHE_DIR": ".turbo/cache",
    # An empty token overrides a saved login too. With TURBO_CACHE, turbo would refuse `--no-cache`.
    "TURBO_TOKEN": "",
    "VERCEL_ARTIFACTS_TOKEN": "",
    # Tool caches by their last name, since a project that runs Nx through Lerna may not ignore `.nx`.
    "NX_CACHE_DIRECTORY": ".nx/cache/.laneway-build",
    "NX_WORKSPACE_DATA_DIRECTORY": ".nx/workspace-data/.laneway-build",
    "NX_SKIP_REMOTE_CACHE": "true",
    "NX_NO_CLOUD": "true",
    "NX_DAEMON": "false",
    "COMPOSE_PROJECT_NAME": "{name}",
    # Elsewhere the environment would outlive its `setup`, with the packages that a task has since removed.
    "POETRY_VIRTUALENVS_IN_PROJECT": "true",
    "PIPENV_VENV_IN_PROJECT": "1",
}
# Lists of options, of which the last one counts.
_APPENDED = {"GRADLE_OPTS": "-Dorg.gradle.daemon=false -Dorg.gradle.caching=false"}
# By the folder that a tool's cache is in: the variable with which it runs each task, whatever a cache holds.
_RUNS_EVERY_TASK = {".turbo": "TURBO_FORCE", ".nx": "NX_SKIP_NX_CACHE"}
_TEMPLATES = templates_in("lanes.workspaces")
_BAZELRC = Path(__file__).with_name("templates") / "bazel.rc"

TURBO_MANIFESTS = ("turbo.json", "turbo.jsonc")


def unshared(worktree: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to change in `env`, so that the tools in `worktree` share nothing."""
    # Compose takes only these characters.
    name = f"laneway-{re.sub(r'[^a-z0-9]+', '-', worktree.name.lower())[:30]}-{digest(ascii(worktree))[-8:]}"
    replaced = {variable: value.format(name=name) for variable, value in _REPLACED.items()}
    return replaced | {variable: joined(env, variable, value) for variable, value in _APPENDED.items()}


def no_replays(keep: Collection[str]) -> dict[str, str]:
    """Return the variables with which checks and `setup` take no result from a cache that `keep` lacks.

    A flag or a script can name a shared cache, and even a confined job may read that.
    """
    return {name: "true" for folder, name in _RUNS_EVERY_TASK.items() if not any(folder in e for e in keep)}


def passed_through_turbo(names: Iterable[str], env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Return the variables with which turbo's tasks see `names` and Laneway's own. Blocking.

    It writes a script for Node into `folder`. turbo's loose mode would show them the user's undeclared
    variables too, and so pass a check that fails in a fresh clone.
    """
    script = folder / "turbo-environment.cjs"
    if not script.exists():
        folder.mkdir(parents=True, exist_ok=True)
        script.write_text(_TEMPLATES.get_template(f"{script.name}.jinja").render())
    option = f"--require {json.dumps(str(script), ensure_ascii=False)}"
    return {"NODE_OPTIONS": joined(env, "NODE_OPTIONS", option), "LANEWAY_OWN_VARIABLES": " ".join(names)}


def own_gradle_home(env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Return the variable with which Gradle uses no build cache, even with `--build-cache`. Blocking.

    Only an init script overrides that flag, and Gradle looks for those in its home. So `folder` becomes a
    home with that script, and with links to the downloads, settings and init scripts of the user's.
    """
    users = Path(env.get("GRADLE_USER_HOME") or Path(env.get("HOME") or Path.home(), ".gradle")).absolute()
    script = folder / "init.d/~no-build-cache.gradle"  # They run in the order of their names.
    if not script.exists():
        script.parent.mkdir(parents=True, exist_ok=True)
        for name in ("caches", "wrapper", "jdks"):  # Or else each worktree would download its own.
            with suppress(OSError):
                (users / name).mkdir(parents=True, exist_ok=True)
        for entry in (*users.glob("*"), *users.glob("init.d/*")):
            with suppress(FileExistsError):
                (folder / entry.relative_to(users)).symlink_to(entry)
        script.write_text(_TEMPLATES.get_template("no-build-cache.gradle.jinja").render())
    return {"GRADLE_USER_HOME": str(folder)}


def uncached_bazel(env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Return the variables with which a Bazel that is started by its path uses no shared cache. Blocking.

    Bazel 9 reads a further rc file. For older ones, Bazelisk starts a wrapper, which goes into `folder`.
    """
    if not (wrapper := folder / "bazel").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_program(wrapper, _TEMPLATES.get_template("bazel.sh.jinja").render(is_for_bazelisk=True))
    return {
        "BAZELRC": ",".join(dict.fromkeys(filter(None, [*env.get("BAZELRC", "").split(","), str(_BAZELRC)]))),
        # Bazelisk takes even an absolute path to start at the workspace's root, which may be at any depth.
        "BAZELISK_WRAPPER_DIRECTORY": "/".join([".."] * 64) + str(folder),
        "LANEWAY_BAZELISK_WRAPPERS": env.get(
            "LANEWAY_BAZELISK_WRAPPERS", env.get("BAZELISK_WRAPPER_DIRECTORY", "")
        ),
    }


def write_program(path: Path, text: str) -> None:
    path.write_bytes(os.fsencode(text))
    path.chmod(0o755)


def joined(env: Mapping[str, str], variable: str, options: str) -> str:
    return f"{env.get(variable, '')} {options}".strip()
