"""The repositories behind a worktree's submodules. Blocking.

Each worktree has its own, so that nothing in one can move another's HEAD, or the user's. They borrow the
objects of the user's submodules, and so need neither the network nor the disk space.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from lanes.git.files import delete_tree, linked_git_dir
from lanes.git.location import Location
from lanes.git.program import Git

FETCH_TIMEOUT = 1800.0


def declared(git: Git, root: Path) -> dict[str, str]:
    """The name of each submodule in the `.gitmodules` at `root`, by its path."""
    query = ("config", "-z", "--file", str(root / ".gitmodules"), "--get-regexp", r"^submodule\..*\.path$")
    names = {}
    for field in git.text(*query, ok=(0, 1, 128)).split("\0")[:-1]:
        key, _, path = field.partition("\n")
        name = key.removeprefix("submodule.").removesuffix(".path")
        # The name becomes a folder. git refuses the same ones.
        if name and not name.startswith("/") and ".." not in name.split("/"):
            names[path.rstrip("/")] = name
    return names


def lenders_for(parents: Sequence[Location], name: str, path: str) -> list[Location]:
    """The user's own copies of a submodule, given those of the repository that contains it."""
    found = {}
    for parent in parents:
        root = parent.root / path
        for git_dir in (linked_git_dir(root), root / ".git", parent.common_dir / "modules" / name):
            if git_dir and (git_dir / "objects").is_dir():
                found[git_dir] = Location(root, git_dir)
    return list(found.values())


def borrow(git: Git, lenders: Sequence[Location], git_dir: Path, root: Path) -> None:
    """Make the repository `git_dir` for the folder `root`, with the first lender's remotes and tags."""
    source, draft = lenders[0].common_dir, git_dir.with_name(f"{git_dir.name}.draft")
    # Given a work tree, git does not mind that a lender's own has gone.
    lender, made = (git.using(GIT_DIR=str(each), GIT_WORK_TREE=str(root)) for each in (source, draft))
    delete_tree(draft)
    draft.mkdir(parents=True)
    made.run("init", "--template=", f"--object-format={lender.text('rev-parse', '--show-object-format')}")
    made.run("config", "include.path", str(source / "config"))
    alternates = "".join(f"{each.common_dir / 'objects'}\n" for each in lenders)
    (draft / "objects/info/alternates").write_bytes(os.fsencode(alternates))
    if (source / "shallow").exists():
        shutil.copyfile(source / "shallow", draft / "shallow")
    refs = lender.run("for-each-ref", "--format=create %(refname) %(objectname)", "refs/remotes", "refs/tags")
    made.run("update-ref", "--stdin", stdin=refs.stdout)
    draft.rename(git_dir)


def fetch(git: Git, path: str, *, is_cloned: bool) -> None:
    """Have git get the commit that the index names for `path`, unless the user has turned that one off."""
    # `--init` would write the repository's shared configuration.
    update = ("-c", "submodule.active=.", "--literal-pathspecs", "submodule", "update", "--force")
    git.run(*update, *(["--checkout"] if is_cloned else []), "--", path, timeout=FETCH_TIMEOUT)


def has_unpublished(git: Git, *revisions: str) -> bool:
    """Whether `revisions` select a commit that no remote branch and no tag has."""
    return bool(git.text("rev-list", "-n1", "--not", "--remotes", "--tags", "--not", *revisions, "--"))
