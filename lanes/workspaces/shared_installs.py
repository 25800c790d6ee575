"""Finding installs of a checkout in places that all lanes share. Blocking."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from lanes.workspaces.environment import installed_from, links_into, site_folders
from lanes.workspaces.installs import cargo_home

# A program in an environment that is named by its full path, which no variable can redirect.
_BY_FULL_PATH = re.compile(
    r"""(?<![^\s=;&|(])["']?((?:/|~/|\$\{?HOME\}?/)[^\s;&|"']*?)/bin/(?:pip|python|activate)"""
)
# Where tools keep an environment for each program, and their global links, beneath the home folder.
_TOOL_ENVIRONMENTS = (".local/share/uv/tools/*", ".local/share/pipx/venvs/*", ".local/pipx/venvs/*")
_NAMED_ENVIRONMENTS = (".conda/envs/*",)
_LINK_FOLDERS = (
    ".config/yarn/link",
    ".bun/install/global/node_modules",
    ".local/share/pnpm/global/*/node_modules",
)


@dataclass(frozen=True)
class SharedInstall:
    place: Path
    """The environment's folder of packages, the link, or cargo's list of installs."""
    source: Path
    is_python_editable: bool = False


def shared_installs(
    env: Mapping[str, str], sources: Sequence[Path], checkout: Path, commands: Iterable[str] = ()
) -> Iterator[SharedInstall]:
    """The installs made from beneath `sources`, in the user's environments and those in `commands`."""
    home = Path(env.get("HOME", "/"))
    named = (found for command in commands for found in _BY_FULL_PATH.findall(command))
    prefixes = [home / re.sub(r"^(~|\$\{?HOME\}?)/", "", prefix) for prefix in named]
    prefixes += [checkout / ".venv", checkout / "venv"]
    prefixes += (
        found for pattern in (*_TOOL_ENVIRONMENTS, *_NAMED_ENVIRONMENTS) for found in home.glob(pattern)
    )
    for site in site_folders(env, prefixes):
        for source, is_editable in installed_from(site):
            if any(map(source.is_relative_to, sources)):
                yield SharedInstall(site, source, is_editable)
    links = [*_npm_folders(env, home), *(found for folder in _LINK_FOLDERS for found in home.glob(folder))]
    for modules in dict.fromkeys(links):
        linked = (link for link in links_into(modules, sources) if link.is_symlink())
        yield from (SharedInstall(link, Path(os.path.realpath(link))) for link in linked)
    crates = Path(env.get("CARGO_INSTALL_ROOT") or cargo_home(env), ".crates.toml")
    with suppress(OSError, ValueError):
        for source in map(Path, re.findall(r'\(path\+file://(.*)\)"', unquote(crates.read_text()))):
            if any(map(source.is_relative_to, sources)):
                yield SharedInstall(crates, source)


def _npm_folders(env: Mapping[str, str], home: Path) -> list[Path]:
    prefixes = [env.get("npm_config_prefix"), env.get("NPM_CONFIG_PREFIX")]
    with suppress(OSError, ValueError):
        prefixes += re.findall(
            r"(?m)^\s*prefix\s*=\s*(?:~/|\$\{HOME\}/)?(.*\S)", (home / ".npmrc").read_text()
        )
    if node := shutil.which("node", path=env.get("PATH")):
        prefixes += [str(path.parent.parent) for path in (Path(node), Path(node).resolve())]
    return [home / prefix / "lib/node_modules" for prefix in prefixes if prefix]
