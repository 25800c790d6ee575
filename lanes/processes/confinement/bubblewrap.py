"""A confinement as arguments of bubblewrap, which gives the job its own view of the mounts. Blocking."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from lanes.processes.confinement.rules import Access, Confinement

_SHARED = ("--dev-bind", "/dev", "/dev", "--bind", "/proc", "/proc")
_ISOLATED = (
    *("--unshare-all", "--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc"),
    # A read-only mount does not stop a connection to a Unix socket, and the system's daemons listen here.
    *("--tmpfs", "/run"),
)
_STATE = Path("/run/laneway-state")
_MOST_ENTRIES = 400
"""Each entry of a folder that is rebuilt takes a mount, and bubblewrap takes 9,000 arguments."""


def command(confinement: Confinement, argv: Sequence[str]) -> list[str]:
    """Return the command that runs `argv` confined."""
    rules, mounts = confinement.needed_rules(), list[str]()
    linked = _linkable(confinement, rules)
    rebuilt = [_STATE.parent, *dict.fromkeys(each.parent for each in linked)] if linked else []
    sealed = [*rebuilt, *([_STATE.parent] if confinement.is_isolated else [])]
    # A folder is rebuilt after its own rule, and before the rules of what it holds.
    steps = sorted([*rules, *((each, None) for each in rebuilt)], key=lambda step: len(step[0].parts))
    for path, access in steps:
        is_moved = any(map(path.is_relative_to, linked))
        source, target = str(path), f"{_STATE if is_moved else ''}{path}"
        if access is None:
            mounts += _rebuild(path, linked)
        elif access is not Access.NONE:
            mounts += ["--bind-try" if access is Access.WRITE else "--ro-bind-try", source, target]
        elif os.path.isdir(path):  # noqa: PTH112
            mounts += ["--tmpfs", target]
            sealed.append(Path(target))
        elif os.path.exists(path):  # noqa: PTH110
            mounts += ["--dev-bind", os.devnull, target]
    mounts += (word for path in sealed for word in ("--remount-ro", str(path)))
    # Through these, a program that is not there ends with 127. A shell would drop oddly named variables.
    start = ("/bin/sh", "-c", 'exec "$@"', "sh") if "=" in argv[0] else ("/usr/bin/env", "--")
    system = _ISOLATED if confinement.is_isolated else _SHARED
    return [confinement.mechanism.program, "--ro-bind", "/", "/", *system, *mounts, "--", *start, *argv]


def _linkable(confinement: Confinement, rules: Collection[tuple[Path, Access]]) -> list[Path]:
    """Return the state folders that the job is to see as links, which a recursive delete does not follow."""

    def can_rebuild(folder: Path) -> bool:
        try:
            return folder != folder.parent and len(os.listdir(folder)) <= _MOST_ENTRIES  # noqa: PTH208
        except OSError:
            return False

    own = [each for each in confinement.state if (each, Access.WRITE) in rules and can_rebuild(each.parent)]
    return own if own and can_rebuild(_STATE.parent) else []


def _rebuild(folder: Path, linked: Collection[Path]) -> Iterator[str]:
    """Yield the arguments that make `folder` anew from its entries, with links for those in `linked`."""
    yield from ("--tmpfs", str(folder))
    with os.scandir(folder) as entries:
        for entry in entries:
            if Path(entry.path) in linked:
                yield from ("--symlink", f"{_STATE}{entry.path}", entry.path)
            elif entry.is_symlink():
                yield from ("--symlink", os.readlink(entry.path), entry.path)  # noqa: PTH115
            # A network mount whose server has gone would keep bubblewrap from starting.
            elif entry.path != str(_STATE) and os.access(entry.path, os.F_OK):
                yield from ("--ro-bind-try", entry.path, entry.path)
