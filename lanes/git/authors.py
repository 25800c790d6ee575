"""Which commit wrote a line, or changed a file. A path may be any text that an agent gave. Blocking."""

from lanes.git.program import Git

_NO_SUCH_PLACE = (0, 128, 129)


def commit_of_line(git: Git, revisions: str, path: str, line: int | None) -> str | None:
    """None if there is no such line. For one that is older than the range `revisions`, its start."""
    if not path or line is None or line < 1:
        return None
    options = ("--porcelain", "--no-ignore-revs-file", "--no-textconv", f"-L{line},{line}")
    return git.text("blame", *options, revisions, "--", path, ok=_NO_SUCH_PLACE).partition(" ")[0] or None


def changes_to(git: Git, revisions: str, path: str) -> list[str]:
    """The commits in the range `revisions` that changed the file or folder, newest first."""
    if path in ("", "."):
        return []
    return git.text("--literal-pathspecs", "rev-list", revisions, "--", path, ok=_NO_SUCH_PLACE).split()
