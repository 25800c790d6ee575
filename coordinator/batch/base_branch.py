"""The branch that a batch began from, and how far that has moved. Blocking."""

from contextlib import suppress
from dataclasses import replace

from coordinator.batch.layout import Layout
from coordinator.batch.report import Report
from lanes.git.errors import GitError
from lanes.git.repository import Repository


def branch_named(repository: Repository, name: str) -> str | None:
    """`main` or `origin/main`, if `name` stands for a branch."""
    options = ("-q", "--verify", "--symbolic-full-name", "--end-of-options")
    ref = repository.git.text("rev-parse", *options, _unambiguous(repository, name), ok=(0, 1, 128))
    is_branch = ref.startswith(("refs/heads/", "refs/remotes/"))
    return ref.split("/", 2)[2] if is_branch else None


def tip_of(repository: Repository, name: str) -> str | None:
    """Return the commit that `name` stands for. Unlike in git, a branch wins over a tag of the same name."""
    return repository.resolve(_unambiguous(repository, name))


def _unambiguous(repository: Repository, name: str) -> str:
    if name == "HEAD":
        return repository.git.text("symbolic-ref", "--quiet", name, ok=(0, 1)) or name
    branches = f"refs/heads/{name}", f"refs/remotes/{name}"
    return next(filter(repository.refs(*branches).__contains__, branches), name)


def began_from(repository: Repository, layout: Layout) -> str | None:
    """The branch of the user's checkout. In a clone that may be the batch's own."""
    branch = branch_named(repository, "HEAD")
    return branch_named(repository, "origin/HEAD") if branch == layout.branch else branch


def with_distance(repository: Repository, report: Report) -> Report:
    """`behind` stays None if git cannot tell, as when that branch has gone."""
    with suppress(GitError, OSError):
        if report.base_ref and report.head:
            news = f"{report.head}..{_unambiguous(repository, report.base_ref)}"
            return replace(report, behind=int(repository.git.text("rev-list", "--count", news, "--")))
    return report
