"""Which commit wrote a line, or changed a file. A path may be any text that an agent gave. Blocking."""

import re

from lanes.git.program import Git

_NO_SUCH_PLACE = (0, 128, 129)


def blame(git: Git, path: str, *revisions: str) -> dict[int, str]:
    """The commit of each line. For one that is older than `revisions`, a commit just outside them."""
    options = ("--incremental", "--no-textconv", "--no-ignore-revs-file")
    text = git.text("blame", *options, *revisions, "--", path, ok=_NO_SUCH_PLACE)
    groups = re.findall(r"^([0-9a-f]{40,64}) \d+ (\d+) (\d+)$", text, re.MULTILINE)
    return {int(first) + offset: commit for commit, first, count in groups for offset in range(int(count))}


def changes_to(git: Git, revisions: str, path: str) -> list[str]:
    """The commits in the range `revisions` that changed the file or folder, newest first."""
    if path in ("", "."):
        return []
    return git.text("--literal-pathspecs", "rev-list", revisions, "--", path, ok=_NO_SUCH_PLACE).split()
