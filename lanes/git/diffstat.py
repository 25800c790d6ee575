"""What commits change, for people to read. No file is loaded that is too large to show. Blocking."""

from collections.abc import Sequence
from dataclasses import dataclass

from lanes.git.program import Git

# git takes a larger file for a binary one.
_DIFF = ("-c", "core.bigFileThreshold=512k", "-c", "core.quotePath=false", "diff-tree", "-r", "--no-renames")


@dataclass(frozen=True)
class FileStat:
    path: str
    added: int = 0
    removed: int = 0
    is_text: bool = True


def stats_of(git: Git, commits: Sequence[str]) -> dict[str, list[FileStat]]:
    """Each commit against its parent, from one process. A commit that is gone is left out."""
    found: dict[str, list[FileStat]] = {}
    files: list[FileStat] = []
    asked = "".join(f"{commit}\n" for commit in commits).encode()
    for field in git.fields(*_DIFF, "--stdin", "--numstat", "-z", stdin=asked):
        match field.split("\t", 2):
            case [commit]:
                files = found[commit] = []
            case ["-", "-", path]:
                files.append(FileStat(path, is_text=False))
            case [added, removed, path]:
                files.append(FileStat(path, int(added), int(removed)))
    return found


def patch_of(git: Git, commit: str, paths: Sequence[str]) -> str:
    done = git.run("--literal-pathspecs", *_DIFF, "-p", "--no-commit-id", "--no-color", commit, "--", *paths)
    return done.stdout.decode(errors="replace")
