"""Keeping the user's checkout out of the search paths of what runs in a worktree. Blocking.

Otherwise a check would test the user's code, and pass on a broken lane.
"""

import ast
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from lanes.git.worktree import Worktree

_SITES = ("lib/python*/*-packages", "lib/pypy*/site-packages")
_SHIMMED = ("versions/*", "installs/python/*")  # pyenv's, and asdf's or mise's.
# The import hooks that setuptools writes, and those of `editables`, which Hatch and PDM use.
_MAPPING = re.compile(r"^MAPPING\b[^=\n]*= *(\{.*\})$", re.MULTILINE)
_REDIRECTION = re.compile(r"^F\.map_module(\(.*\))$", re.MULTILINE)


@dataclass(frozen=True)
class Editable:
    path: Path
    """A folder on the import path or, with `module`, the folder that is imported under that name."""
    module: str | None = None


def find_editables(sites: Iterable[Path], checkouts: Sequence[Path]) -> list[Editable]:
    found: list[Editable] = []
    for site in sites:
        for file in sorted([*site.glob("*.pth"), *site.glob("_*editable*.py")]):
            with suppress(OSError, ValueError, SyntaxError):  # Python skips what it cannot read, too.
                text = os.fsdecode(file.read_bytes())
                named = _path_file(site, text) if file.suffix == ".pth" else _import_hook(text)
                # An environment inside the checkout may name folders of its own.
                found += (editable for editable in named if not editable.path.is_relative_to(site))
        # Of any other import hook, such as meson-python's, only the project's folder is known.
        for project in (source for source, is_editable, _ in _projects(site) if is_editable):
            if not any(
                editable.path.is_relative_to(project) or editable.path == project.parent for editable in found
            ):
                found.append(Editable(project))
    inside = (editable for editable in found if any(map(editable.path.is_relative_to, checkouts)))
    return list(dict.fromkeys(inside))


def installed_from(site: Path) -> list[tuple[Path, bool, Path | None]]:
    """The folders from which projects were installed into `site`: whether editable, and with what record."""
    found: list[tuple[Path, bool, Path | None]] = [*_projects(site)]
    for file in sorted([*site.glob("*.pth"), *site.glob("*.egg-link")]):  # Installers that keep no record.
        with suppress(OSError, ValueError):
            paths = (editable.path for editable in _path_file(site, os.fsdecode(file.read_bytes())))
            known = [site, *(source for source, _, _ in found)]
            found += [(path, True, None) for path in paths if not any(map(path.is_relative_to, known))]
    return found


def linked_programs(env: Mapping[str, str]) -> Iterator[tuple[Path, Path]]:
    """Each link on PATH to a full path, with its target. Package managers' many links are relative."""
    for folder in dict.fromkeys(env.get("PATH", "").split(os.pathsep)):
        if folder.startswith("/") and not re.fullmatch("(/usr)?/s?bin", folder):
            with suppress(OSError), os.scandir(folder) as entries:
                for link in (Path(entry) for entry in entries if entry.is_symlink()):
                    if link.readlink().is_absolute():
                        yield link, Path(os.path.realpath(link))


def site_folders(env: Mapping[str, str], more: Sequence[Path] = ()) -> list[Path]:
    """The folders of packages of the Python environments that `env` leads to, and of those in `more`."""
    programs = [Path(entry) for entry in env.get("PATH", "").split(os.pathsep) if entry.startswith("/")]
    variables = ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONUSERBASE", "UV_PROJECT_ENVIRONMENT")
    prefixes = [*(Path(env[name]) for name in variables if env.get(name)), *more]
    for folder in programs:
        shimmed = (path for pattern in _SHIMMED for path in folder.parent.glob(pattern))
        prefixes += shimmed if folder.name == "shims" else [folder.parent]
    # uv and pipx link each tool from an environment of its own.
    linked = {target.parent.parent for _, target in linked_programs(env)}
    prefixes += sorted(prefix for prefix in linked if os.path.exists(prefix / "pyvenv.cfg"))  # noqa: PTH110
    if home := env.get("HOME"):
        prefixes += [Path(home, ".local"), *Path(home).glob("Library/Python/*")]
    sites: dict[Path, None] = {}
    for prefix in dict.fromkeys(prefixes):
        with suppress(OSError):
            sites |= dict.fromkeys(site.resolve() for pattern in _SITES for site in prefix.glob(pattern))
    return list(sites)


def _projects(site: Path) -> Iterator[tuple[Path, bool, Path]]:
    for file in sorted(site.glob("*.dist-info/direct_url.json")):
        with suppress(OSError, ValueError):
            match json.loads(file.read_bytes()):
                case {"dir_info": dict(how), "url": str(url)} | {"archive_info": dict(how), "url": str(url)}:
                    yield Path(unquote(urlsplit(url).path)).resolve(), bool(how.get("editable")), file.parent


def _path_file(site: Path, text: str) -> Iterator[Editable]:
    for line in text.splitlines():
        if line.strip() and not line.startswith(("#", "import ", "import\t")):
            folder = (site / line.rstrip()).resolve()
            yield from _link_tree(folder) if folder.name.startswith("__editable__.") else [Editable(folder)]


def _link_tree(folder: Path) -> Iterator[Editable]:
    """setuptools' strict mode: a folder of links to the source files."""
    for top in sorted(folder.iterdir()):
        if link := next((path for path in (top, *top.rglob("*")) if path.is_symlink()), None):
            depth = len(link.relative_to(top).parts)
            yield _module(top.name.removesuffix(".py"), (link.resolve(), *link.resolve().parents)[depth])


def _import_hook(text: str) -> Iterator[Editable]:
    pairs = [ast.literal_eval(call) for call in _REDIRECTION.findall(text)]
    pairs += (pair for mapping in _MAPPING.findall(text) for pair in ast.literal_eval(mapping).items())
    for name, path in pairs:
        yield _module(name, Path(path.removesuffix("/__init__.py")).resolve())


def _module(name: str, source: Path) -> Editable:
    parts = tuple(name.split("."))
    if (*source.parent.parts, source.name.removesuffix(".py"))[-len(parts) :] == parts:
        return Editable(source.parents[len(parts) - 1])
    return Editable(source, name)


_VARIABLES = (
    *("PATH", "PYTHONPATH", "MYPYPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB", "CLASSPATH"),
    *("VIRTUAL_ENV", "UV_PROJECT", "UV_PROJECT_ENVIRONMENT", "BUNDLE_GEMFILE", "CARGO_TARGET_DIR"),
    *("CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR", "GOWORK", "UV_PYTHON", "UV_WORKING_DIR"),
    *("INIT_CWD", "npm_config_local_prefix", "npm_package_json", "GITHUB_WORKSPACE", "CI_PROJECT_DIR"),
)


def editable_installs(env: Mapping[str, str], checkout: Path) -> list[Path]:
    """The folders of `checkout` that the Python environments of `env` import from."""
    return sorted({editable.path for editable in find_editables(site_folders(env), [checkout.resolve()])})


class SearchPaths:
    """The paths in the user's environment that lead into their checkouts, to be redirected to a worktree."""

    def __init__(self, env: Mapping[str, str], checkouts: Sequence[Path]) -> None:
        self.env = env
        self.checkouts = checkouts
        self.editables = find_editables(site_folders(env), checkouts)
        entries = {entry for name in _VARIABLES for entry in env.get(name, "").split(os.pathsep)}
        found = {entry: _within(Path(entry), checkouts) for entry in entries if entry.startswith("/")}
        self.inside = {entry: path for entry, path in found.items() if path}
        """Each such entry of a variable, with its path from the checkout's root."""

    def at(self, worktree: Worktree) -> dict[str, str]:
        """The variables that differ for a command in `worktree`."""
        changed = {"PWD": str(worktree.path)}
        for name in _VARIABLES:
            entries = self.env.get(name, "").split(os.pathsep)
            if not self.inside.keys().isdisjoint(entries):
                moved = (found for entry in entries for found in self._moved(name, entry, worktree.path))
                changed[name] = os.pathsep.join(moved)
        if self.editables:
            before = changed.get("PYTHONPATH") or self.env.get("PYTHONPATH")
            folders = dict.fromkeys(
                str(self._import_folder(editable, worktree)) for editable in self.editables
            )
            changed["PYTHONPATH"] = os.pathsep.join([*filter(None, [before]), *folders])
        # A workspace file from elsewhere lists the user's checkout as the module. Empty, go looks for one.
        if (work := changed.get("GOWORK") or self.env.get("GOWORK", "")).startswith("/"):
            is_own = "GOWORK" in changed and Path(work).exists()
            changed["GOWORK"] = work if is_own else ""
        if "PYTHONPYCACHEPREFIX" in self.env:
            changed["PYTHONPYCACHEPREFIX"] = ""  # In that folder, stale bytecode would survive the cleaning.
        return changed

    def _moved(self, name: str, entry: str, root: Path) -> list[str]:
        if entry not in self.inside:
            return [entry]
        own = root / self.inside[entry]
        # The user's tools are used until the worktree has its own. The user's code is never used.
        return [str(own), entry] if name == "PATH" and not own.is_dir() else [str(own)]

    def _import_folder(self, editable: Editable, worktree: Worktree) -> Path:
        own = worktree.path / (_within(editable.path, self.checkouts) or "")
        if editable.module is None:
            return own
        # The package is imported under another name than its folder has, so a link gives it that name.
        links = worktree.git_dir / "laneway-imports"
        link = links.joinpath(*editable.module.split("."))
        if not any(parent.is_symlink() for parent in link.parents if links in parent.parents):
            link.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(own)
        return links


def modules_above(folder: Path) -> list[Path]:
    """The `node_modules` folders in which Node looks for whatever a lane in `folder` lacks."""
    return [found for path in (folder, *folder.parents) if os.path.isdir(found := path / "node_modules")]  # noqa: PTH112


def links_into(modules: Path, checkouts: Sequence[Path]) -> list[Path]:
    """The packages in `modules` that are really the user's code."""
    packages = (*modules.glob("[!@.]*"), *modules.glob("@*/*"))
    return sorted(package for package in packages if _within(package, checkouts))


def _within(path: Path, checkouts: Sequence[Path]) -> Path | None:
    spellings = (Path(os.path.normpath(path)), Path(os.path.realpath(path)))
    found = (
        spelling.relative_to(root)
        for spelling in spellings
        for root in checkouts
        if spelling.is_relative_to(root)
    )
    return next(found, None)
