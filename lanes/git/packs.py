"""Sending commits to a repository that has no remote, as packs of the objects that it lacks. Blocking."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lanes.git.files import write_whole
from lanes.git.location import Location
from lanes.git.objects import find_file
from lanes.git.program import Git
from lanes.git.repository import Repository

_FILTERS = {"lfs": "it keeps files in Git LFS", "git-crypt[^[:space:]]*": "it encrypts files with git-crypt"}


@dataclass(frozen=True)
class Pack:
    """One commit and its tree, with no history."""

    commit: str
    parents: tuple[str, ...]
    basis: str | None
    """What this commit's tree has is left out, so the receiver must have it already."""
    data: bytes


def why_not_packable(repository: Repository, commit: str) -> str | None:
    """None if the objects of `commit` are all that a checkout of it needs."""
    objects = repository.objects
    if find_file(objects, objects.tree_of(commit), ".gitmodules"):
        return "it has submodules (.gitmodules)"
    for name, why in _FILTERS.items():
        pattern = f"^[^#]*[[:space:]]filter={name}([[:space:]]|$)"
        search = ("grep", "--no-color", "-l", "-z", "-E", pattern, commit, "--", ":(glob)**/.gitattributes")
        if found := repository.git.text(*search, ok=(0, 1)):
            path = found.partition("\0")[0].removeprefix(f"{commit}:")
            return f"{why} ({path})"
    return None


def object_format(repository: Repository) -> str:
    return repository.git.text("rev-parse", "--show-object-format")


class Packer:
    """Packs each commit once: the first whole, and every other as its difference from an earlier one."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._parents_of = cache(lambda commit: repository.log("-1", commit)[0].parents)
        self._packed: dict[str, None] = {}

    def wanted_for(self, commit: str) -> tuple[str, ...]:
        """`commit` after its parents, which a check needs to see what the commit changed."""
        return (*self._parents_of(commit), commit)

    def pack(self, commit: str) -> Pack:
        parents = self._parents_of(commit)
        basis = next((parent for parent in parents if parent in self._packed), next(iter(self._packed), None))
        # As for a shallow fetch: git looks past neither commit, and may refer to any object of the basis.
        without_basis = f"--shallow {basis}\n^{basis}\n" if basis else ""
        request = f"--shallow {commit}\n{without_basis}{commit}\n"
        options = ("--revs", "--thin", "--shallow", "--delta-base-offset", "--stdout", "--quiet")
        data = self._repository.git.run("pack-objects", *options, stdin=request.encode()).stdout
        self._packed[commit] = None
        return Pack(commit, parents, basis, data)


class Mirror:
    """A new repository that holds only what it is sent."""

    def __init__(self, root: Path, object_format: str, env: Mapping[str, str]) -> None:
        root.mkdir(parents=True)
        self.location = Location(root, root / ".git")
        self._git = Git.at(root, env)
        self._git.run("init", "--quiet", "--template=", f"--object-format={object_format}")
        self._parents: dict[str, tuple[str, ...]] = {}

    def __contains__(self, commit: str) -> bool:
        return commit in self._parents

    def add(self, pack: Pack) -> None:
        """Store `pack`, whose basis must be here."""
        # Differences are stored as loose objects, since a thousand small packs would slow every git down.
        command = ("unpack-objects", "-q") if pack.basis else ("index-pack", "--stdin")
        self._git.run(*command, stdin=pack.data)
        known = self._parents | {pack.commit: pack.parents}
        cut = (commit for commit, parents in known.items() if not (parents and known.keys() >= set(parents)))
        write_whole(self.location.common_dir / "shallow", "".join(f"{commit}\n" for commit in cut))
        self._parents = known
