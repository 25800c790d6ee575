"""Undoing what a killed git or a careless agent left in a worktree. Blocking."""

import os
from contextlib import suppress
from pathlib import Path

from lanes.git.files import delete_tree
from lanes.git.location import linked_git_dir, read_pointer
from lanes.git.program import Git, nul_joined

WHOLE = ("-c", "core.sparseCheckout=false", "-c", "index.sparse=false")
"""A check must see the whole tree, and a file outside a sparse cone must not look deleted."""

_HALF_DONE_REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "BISECT_EXPECTED_REV")
"""Files like the rest, except with reftable."""
HALF_DONE = frozenset(
    {"index.lock", "HEAD.lock", "laneway-index.lock", "MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "SQUASH_MSG"}
    | {"rebase-merge", "rebase-apply", "sequencer", *_HALF_DONE_REFS}
    | {"BISECT_LOG", "BISECT_START", "BISECT_TERMS", "BISECT_NAMES"}
)


def repair_worktree(git: Git, git_dir: Path) -> None:
    """`git` works in the worktree, on its real index. Nothing else may run there at this time."""
    present = set(os.listdir(git_dir))  # noqa: PTH208
    for name in present & HALF_DONE:
        delete_tree(git_dir / name)
    if "reftable" in present:
        for lock in git_dir.glob("reftable/*.lock"):
            lock.unlink()
        deletions = "".join(f"delete {name}\n" for name in _HALF_DONE_REFS)
        git.run("update-ref", "--no-deref", "--stdin", stdin=deletions.encode())
    link = f"gitdir: {git_dir}"
    if read_pointer(f"{git.cwd}/.git") != link and linked_git_dir(git.cwd) != git_dir.resolve():
        delete_tree(git.cwd / ".git")
        (git.cwd / ".git").write_bytes(os.fsencode(f"{link}\n"))
    if "info" in present and (patterns := git_dir / "info/sparse-checkout").exists():
        skipped = nul_joined(entry[2:] for entry in git.fields(*WHOLE, "ls-files", "-zt") if entry[0] == "S")
        git.run(*WHOLE, "update-index", "-z", "--no-skip-worktree", "--stdin", stdin=skipped)
        git.run(*WHOLE, "checkout-index", "-z", "--quiet", "--stdin", stdin=skipped, ok=(0, 1))
        leave_sparse_checkout(git, git_dir)
        patterns.unlink()


def leave_sparse_checkout(git: Git, git_dir: Path) -> None:
    """For the agent's git, too. A new worktree inherits these settings from the user's."""
    own = git_dir / "config.worktree"
    with suppress(FileNotFoundError):
        if b"sparse" in own.read_bytes().lower():
            for key in ("core.sparseCheckout", "index.sparse"):
                git.run("config", "--file", str(own), "--replace-all", key, "false")
