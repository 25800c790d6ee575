"""Finding the paths in manifests, links and commands that lead elsewhere from a lane. Blocking."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from lanes.git.objects import SYMLINK
from lanes.git.repository import Repository

_MANIFEST = re.compile(
    r"(?:^|/)(?:package\.json|pnpm-workspace\.yaml|tsconfig[\w.-]*\.json|Cargo\.toml|\.cargo/config\.toml"
    r"|pyproject\.toml|uv\.toml|setup\.cfg|Pipfile|[\w.-]*requirements[\w./-]*\.(?:txt|in)|environment\.ya?ml"
    r"|go\.mod|go\.work|Gemfile|composer\.json|pubspec\.yaml|mix\.exs|settings\.gradle(?:\.kts)?)$"
)
_COMMENT = re.compile(r"(?:^|\s)(?:#|//).*")
# Manifests differ in all but how they spell a path. One that starts at a quote may have spaces.
_PATH = re.compile(
    r"""["'](?:file:|link:|portal:)?((?:\./)?\.\./[^"'\n]*|/[^"'\n]+)["']"""
    r"""|(?:^|[\s=:"'])(?://)?((?:\./)?\.\./[^\s"',;#)\]\[]*|/[^\s"',;#)\]\[]+)""",
    re.MULTILINE,
)


@dataclass(frozen=True)
class OutsidePath:
    source: str
    """The link, the manifest or the command that has it."""
    path: str
    """As it is written there."""
    target: Path
    """Where it leads from the user's checkout."""


def outside_paths(repository: Repository) -> Iterator[OutsidePath]:
    """The outside paths in tracked links and manifests."""
    root = repository.root
    for entry in repository.git.fields("ls-files", "-z", "--stage"):
        name = entry.partition("\t")[2]
        with suppress(OSError):
            if entry.startswith(f"{SYMLINK:o}"):
                yield from _leaving(name, str((root / name).readlink()), (root / name).parent, root)
            elif _MANIFEST.search(name):
                text = (root / name).read_text(encoding="utf-8-sig", errors="replace")
                yield from outside_paths_in(_COMMENT.sub("", text), name, (root / name).parent, root)
                if name.endswith((".txt", ".in")):  # pip starts from the folder that it runs in.
                    installs = "\n".join(re.findall(r"(?m)^\s*(?:-e\s|--editable|\.\./).*", text))
                    yield from outside_paths_in(installs, name, root, root)


def outside_paths_in(text: str, source: str, folder: Path, root: Path) -> Iterator[OutsidePath]:
    """The outside paths in `text`, whose relative paths start at `folder` in the checkout `root`."""
    for quoted, bare in _PATH.findall(text):
        # What is quoted may also be a command that starts with a path.
        spellings = (quoted, quoted.split(" ")[0], quoted.partition("*")[0]) if quoted else (bare,)
        found = (other for path in spellings for other in _leaving(source, path, folder, root))
        yield from islice(found, 1)


def _leaving(source: str, path: str, folder: Path, root: Path) -> Iterator[OutsidePath]:
    target = Path(os.path.normpath(folder / path))
    if os.path.isabs(path):  # noqa: PTH117
        differs = Path(os.path.realpath(target)).is_relative_to(root)
    else:
        differs = f"{os.path.normpath(folder.relative_to(root) / path)}/".startswith("../")
    # What the user lacks too is no dependency: a build's output, or a fixture's.
    if differs and os.path.exists(target):  # noqa: PTH110
        yield OutsidePath(source, path, target)
