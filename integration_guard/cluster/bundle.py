"""What a node gets once for a run: the setup, the `copy` files and the version of the code. Blocking."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from kernel.digest import digest
from lanes.git.files import files_in
from lanes.git.packs import object_format
from lanes.git.repository import Repository
from lanes.workspaces.confining import DEFAULT_CONFINEMENT, ConfinementSpec
from lanes.workspaces.setup import SetupSpec, copy_files_into

_RUN_ON_WORKERS = ("integration_guard", "kernel", "lanes")


@cache
def code_version() -> str:
    """The version, and a hash of the source, since builds between two releases share a version."""
    source = hashlib.sha256()
    for package in _RUN_ON_WORKERS:
        for path in sorted(Path(str(files(package))).rglob("*.py")):
            source.update(path.read_bytes())
    return f"{version('laneway')} (source {source.hexdigest()[:12]})"


@dataclass(frozen=True)
class Bundle:
    object_format: str
    setup_spec: SetupSpec
    sandbox: bool
    copies: Mapping[str, tuple[int, bytes]]
    """The mode of each `copy` file, and its content or link target."""
    kept_as: str | None = None
    """The name under which a node keeps the checkouts for the next run, if it does."""
    confinement_spec: ConfinementSpec = DEFAULT_CONFINEMENT

    @classmethod
    def of(
        cls,
        repository: Repository,
        setup_spec: SetupSpec,
        *,
        sandbox: bool,
        confinement_spec: ConfinementSpec = DEFAULT_CONFINEMENT,
    ) -> "Bundle":
        copies = _read_copies(repository, setup_spec.copies) if setup_spec.copies else {}
        spec, place = (
            replace(setup_spec, copies=tuple(copies)),
            (os.uname().nodename, str(repository.common_dir)),
        )
        # `copy` files often hold secrets, and a build may hold them too.
        kept_as = digest(place)[-12:] if spec.keep and not copies else None
        return cls(object_format(repository), spec, sandbox, copies, kept_as, confinement_spec)

    def unpack(self, root: Path) -> None:
        """Put the `copy` files where a checkout of the user's would have them."""
        for name, (mode, content) in self.copies.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISLNK(mode):
                path.symlink_to(os.fsdecode(content))
            else:
                path.write_bytes(content)
                path.chmod(mode)


def _read_copies(repository: Repository, names: Sequence[str]) -> dict[str, tuple[int, bytes]]:
    """The files as a lane would get them, so that links out of the checkout are followed here."""
    root, objects = repository.root, repository.objects
    tree = objects.tree_of(repository.resolve("HEAD") or "HEAD")
    found = {}
    for name in names:
        # A link to a tracked file must lead to the checked commit's, and not to a copy of the user's.
        path = root / name
        real = Path(os.path.realpath(path))
        if path.is_symlink() and root in real.parents and objects.find(tree, str(real.relative_to(root))):
            found[name] = stat.S_IFLNK, os.fsencode(os.path.relpath(real, path.parent))
    with tempfile.TemporaryDirectory() as folder:
        stage = Path(folder).resolve()
        copy_files_into((name for name in names if name not in found), root, stage)
        for name in files_in(stage):
            path = stage / name
            content = os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
            found[name] = path.lstat().st_mode, content
    return found
