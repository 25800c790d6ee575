"""Finding installs of a checkout in places that all lanes share. Blocking."""

import os
import re
import shutil
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path
from urllib.parse import unquote

from lanes.git.files import is_tool_cache
from lanes.workspaces.environment import installed_from, linked_programs, links_into, site_folders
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
    copies: tuple[Path, ...] | None = None
    """The files and folders that were copied or built from `source`. A link has None."""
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
        for source, is_editable, record in installed_from(site):
            if any(map(source.is_relative_to, sources)):
                yield SharedInstall(site, source, _copies(record, is_editable) if record else (), is_editable)
    for link, target in linked_programs(env):
        is_ours = [any(map(path.is_relative_to, sources)) for path in (link, target)]
        # A link within the checkout is redirected, and a program in an environment is a tool.
        if is_ours == [False, True] and not is_tool_cache(str(target)):
            yield SharedInstall(link, target, (target,))
    links = [*_npm_folders(env, home), *(found for folder in _LINK_FOLDERS for found in home.glob(folder))]
    for modules in dict.fromkeys(links):
        linked = (link for link in links_into(modules, sources) if link.is_symlink())
        yield from (SharedInstall(link, Path(os.path.realpath(link))) for link in linked)
    crates = Path(env.get("CARGO_INSTALL_ROOT") or cargo_home(env), ".crates.toml")
    with suppress(OSError, ValueError):
        for crate, programs in tomllib.loads(crates.read_text()).get("v1", {}).items():
            source = Path(unquote(crate.partition("(path+file://")[2].removesuffix(")")))
            if any(map(source.is_relative_to, sources)):
                yield SharedInstall(crates, source, tuple(crates.parent / "bin" / name for name in programs))
    if checkout in sources:
        yield from _go_programs(env, home, checkout)


def _go_programs(env: Mapping[str, str], home: Path, checkout: Path) -> Iterator[SharedInstall]:
    """`go install` keeps no list, but each program names the module that it was built from."""
    folder = Path(env.get("GOBIN") or home / (env.get("GOPATH") or "go").partition(os.pathsep)[0] / "bin")
    with suppress(OSError, IndexError):
        module = re.findall(rb"(?m)^module\s+(\S+)", (checkout / "go.mod").read_bytes())[0]
        names = {*os.fsdecode(module).split("/")[-2:], *(path.name for path in checkout.glob("cmd/*"))}
        for program in filter(os.path.isfile, (folder / name for name in sorted(names))):
            if b"\nmod\t%s\t" % module in program.read_bytes():
                yield SharedInstall(program, checkout, (program,))


def _copies(record: Path, is_editable: bool) -> tuple[Path, ...]:
    """Return the modules and programs of the Python install with this `.dist-info` folder.

    What only leads to the code is left out: an entry point's launcher, and an editable install's import hook.
    """
    distribution, by_name = Distribution.at(record), defaultdict[str, list[str]](list)
    with suppress(OSError, ValueError, TypeError):
        launchers = distribution.entry_points.names
        for file in distribution.files or ():
            if file.parts[0] == "..":
                is_code = file.parent.name == "bin" and file.name not in launchers
            else:
                is_code = file.suffix == ".so" or (file.suffix == ".py" and not is_editable)
            if is_code:
                by_name[str(file) if file.parts[0] == ".." else file.parts[0]].append(str(file))
    # The folder of a namespace package holds other projects too.
    return tuple(record.parent / os.path.commonpath(files) for files in by_name.values())


def _npm_folders(env: Mapping[str, str], home: Path) -> list[Path]:
    prefixes = [env.get("npm_config_prefix"), env.get("NPM_CONFIG_PREFIX")]
    with suppress(OSError, ValueError):
        prefixes += re.findall(
            r"(?m)^\s*prefix\s*=\s*(?:~/|\$\{HOME\}/)?(.*\S)", (home / ".npmrc").read_text()
        )
    if node := shutil.which("node", path=env.get("PATH")):
        prefixes += [str(path.parent.parent) for path in (Path(node), Path(node).resolve())]
    return [home / prefix / "lib/node_modules" for prefix in prefixes if prefix]
