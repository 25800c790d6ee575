"""The folders in which package managers keep what they download. A sandbox must let an agent write there."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

# Each entry is a variable that moves a folder, its usual place in the home folder, and the cache within it.
# The rest of such a folder may hold programs that are on PATH, or a login.
_CACHES = (
    ("XDG_CACHE_HOME", ".cache", ""),  # uv, pip, Poetry, pre-commit, Yarn 1, Deno and Go's builds.
    ("", "Library/Caches", ""),  # Most of those, on macOS.
    ("npm_config_cache", ".npm", ""),
    ("XDG_DATA_HOME", ".local/share", "pnpm/store"),
    ("PNPM_HOME", "Library/pnpm", "store"),
    ("YARN_GLOBAL_FOLDER", ".yarn/berry", ""),
    ("BUN_INSTALL", ".bun", "install/cache"),
    ("CARGO_HOME", ".cargo", "registry"),
    ("CARGO_HOME", ".cargo", "git"),
    ("GOPATH", "go", "pkg"),
)
_VARIABLES = (
    *("UV_CACHE_DIR", "PIP_CACHE_DIR", "POETRY_CACHE_DIR", "PRE_COMMIT_HOME", "NPM_CONFIG_CACHE"),
    *("pnpm_config_store_dir", "YARN_CACHE_FOLDER", "BUN_INSTALL_CACHE_DIR", "GOCACHE", "GOMODCACHE"),
)


def package_caches(env: Mapping[str, str]) -> list[Path]:
    """Return the cache folders that exist for programs run with `env`. Blocking.

    A program in a sandbox could not create its cache, so the general one, and those that a variable names,
    are created here.
    """
    home = Path(env.get("HOME") or Path.home())
    usual = [Path(env.get(name) or home / default, within) for name, default, within in _CACHES]
    named = [Path(env[name]) for name in _VARIABLES if env.get(name)]
    for folder in filter(Path.is_absolute, (usual[0], *named)):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    found = (each.resolve() for each in (*usual, *named) if each.is_absolute() and os.path.isdir(each))  # noqa: PTH112
    # A variable that names the home folder, or one above it, must not make all of that writable.
    return [each for each in dict.fromkeys(found) if not home.resolve().is_relative_to(each)]
