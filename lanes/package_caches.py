"""The folders in which package managers keep what they download. Confined jobs may write there. Blocking."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

_IS_MACOS = sys.platform == "darwin"
# Each entry is a program, a variable that moves its folder, the usual place of that in the home folder, and
# the caches within it. The rest of such a folder may hold programs that are on PATH, or a login.
_CACHES = (
    ("sh", "XDG_CACHE_HOME", ".cache", "."),  # uv, pip, Poetry, pre-commit, Yarn 1, Deno and Go's builds.
    ("", "", "Library/Caches", "."),  # Most of those, on macOS.
    ("uv", "XDG_DATA_HOME", ".local/share", "uv/python"),
    ("hatch", "XDG_DATA_HOME", ".local/share", "hatch"),
    ("pipenv", "XDG_DATA_HOME", ".local/share", "virtualenvs"),
    ("npm", "npm_config_cache", ".npm", "."),
    ("yarn", "YARN_GLOBAL_FOLDER", ".yarn/berry", "."),
    ("bun", "BUN_INSTALL", ".bun", "install/cache"),
    ("cargo", "CARGO_HOME", ".cargo", "registry git .package-cache .package-cache-mutate"),
    ("", "RUSTUP_HOME", ".rustup", "."),
    ("go", "GOPATH", "go", "pkg"),
    ("java", "GRADLE_USER_HOME", ".gradle", "caches wrapper daemon native jdks notifications workers .tmp"),
    ("java", "", ".m2", "repository wrapper"),
    ("sbt", "", ".ivy2", "."),
    ("sbt", "", ".sbt", "boot"),
    ("dotnet", "NUGET_PACKAGES", ".nuget/packages", "."),
    ("dotnet", "XDG_DATA_HOME", ".local/share", "NuGet"),
    ("bundle", "BUNDLE_USER_CACHE", ".bundle/cache", "."),
    ("dart", "PUB_CACHE", ".pub-cache", "."),
    ("mix", "HEX_HOME", ".hex", "packages"),
    ("", "", ".ccache", "."),
)
_LOCK_FILES = ".package-cache"
"""Without these, two cargos would unpack into the registry at once."""
_VARIABLES = (
    *("UV_CACHE_DIR", "PIP_CACHE_DIR", "POETRY_CACHE_DIR", "PRE_COMMIT_HOME", "NPM_CONFIG_CACHE"),
    *("pnpm_config_store_dir", "YARN_CACHE_FOLDER", "BUN_INSTALL_CACHE_DIR", "GOCACHE", "GOMODCACHE"),
    *("UV_PYTHON_INSTALL_DIR", "COREPACK_HOME", "DENO_DIR", "CCACHE_DIR", "SCCACHE_DIR"),
    *("COMPOSER_CACHE_DIR", "PLAYWRIGHT_BROWSERS_PATH", "CYPRESS_CACHE_FOLDER"),
)


def package_caches(env: Mapping[str, str]) -> list[Path]:
    """Return the real paths of the caches that exist for programs run with `env`."""
    found = (path.resolve() for _, path in _places(env) if os.path.exists(path))  # noqa: PTH110
    # A variable that names the home folder, or one above it, must not make all of that writable.
    return [cache for cache in dict.fromkeys(found) if not _home(env).resolve().is_relative_to(cache)]


def installed_toolchains(env: Mapping[str, str]) -> list[Path]:
    """Return the real paths of uv's Pythons, rustup's toolchains, and its choice among those."""
    data = env.get("XDG_DATA_HOME") or _home(env) / ".local/share"
    pythons = Path(env.get("UV_PYTHON_INSTALL_DIR") or Path(data, "uv/python"))
    rustup = Path(env.get("RUSTUP_HOME") or _home(env) / ".rustup")
    found = (*pythons.glob("[!.]*"), *rustup.glob("toolchains/*"), *rustup.glob("settings.toml"))
    return [path.resolve() for path in found if not path.is_symlink()]


def create_package_caches(env: Mapping[str, str]) -> None:
    """Create the caches of the programs that are on PATH. A confined job could not."""
    missing = [(program, path) for program, path in _places(env) if program and not os.path.lexists(path)]
    installed = {name for name in dict(missing) if shutil.which(name, path=env.get("PATH"))}
    for program, path in missing:
        if program in installed:
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch() if path.name.startswith(_LOCK_FILES) else path.mkdir()


def unlinked_installs(env: Mapping[str, str], checkout: Path) -> dict[str, str]:
    """Return the variables with which uv and pnpm use their caches, and make no hard link to them.

    Through a link, an edit in a lane's environment would change the user's too. pnpm would start a new store
    when it finds that it cannot link.
    """
    pnpm = {"store_dir": str(_pnpm_store(env)), "package_import_method": "clone-or-copy"}
    # pnpm 10 reads only npm's variables, and npm warns of those that it does not know.
    may_use_pnpm = (checkout / "pnpm-lock.yaml").exists() or (
        not (checkout / "package-lock.json").exists() and shutil.which("pnpm", path=env.get("PATH"))
    )
    prefixes = ("pnpm", "npm") if may_use_pnpm else ("pnpm",)
    changed = {f"{prefix}_config_{key}": value for prefix in prefixes for key, value in pnpm.items()}
    return changed | {"UV_LINK_MODE": "clone" if _IS_MACOS else "copy"}


def _places(env: Mapping[str, str]) -> Iterator[tuple[str, Path]]:
    """Yield each cache, with the program for which it is created."""
    # In the last two, pnpm keeps the version of itself that a project's `packageManager` names.
    pnpm = (_pnpm_store(env), _pnpm_home(env) / ".tools", _pnpm_home(env) / "package-manager-store")
    places = [("pnpm", path) for path in pnpm]
    places += (("sh", Path(env[name])) for name in _VARIABLES if env.get(name))
    for program, variable, usual, names in _CACHES:
        folder = Path(env.get(variable, "").partition(os.pathsep)[0] or _home(env) / usual)
        places += ((program, folder / name) for name in names.split())
    return (place for place in places if place[1].is_absolute())


def _pnpm_store(env: Mapping[str, str]) -> Path:
    named = (env.get(f"{prefix}_config_store_dir") for prefix in ("pnpm", "npm"))
    return Path(next(filter(None, named), None) or _pnpm_home(env) / "store")


def _pnpm_home(env: Mapping[str, str]) -> Path:
    data = env.get("XDG_DATA_HOME") or _home(env) / ("Library" if _IS_MACOS else ".local/share")
    return Path(env.get("PNPM_HOME") or Path(data, "pnpm"))


def _home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())
