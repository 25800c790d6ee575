"""The branch that a batch began from, and how far that has moved. Blocking."""

from coordinator.batch.layout import Layout
from lanes.git.repository import Repository


def branch_named(repository: Repository, name: str) -> str | None:
    """`main` or `origin/main`, if `name` stands for a branch."""
    options = ("-q", "--verify", "--symbolic-full-name", "--end-of-options")
    ref = repository.git.text("rev-parse", *options, name, ok=(0, 1, 128))
    is_branch = ref.startswith(("refs/heads/", "refs/remotes/"))
    return ref.split("/", 2)[2] if is_branch else None


def began_from(repository: Repository, layout: Layout) -> str | None:
    """The branch of the user's checkout. In a clone that may be the batch's own."""
    branch = branch_named(repository, "HEAD")
    return branch_named(repository, "origin/HEAD") if branch == layout.branch else branch


def commits_behind(repository: Repository, base_ref: str | None, head: str | None) -> int | None:
    """None if there is no such branch, or no longer."""
    if not (base_ref and head):
        return None
    count = repository.git.text(
        "rev-list", "--count", "--end-of-options", f"{head}..{base_ref}", "--", ok=(0, 128)
    )
    return int(count) if count else None
