"""A confinement as arguments of bubblewrap, which gives the job its own view of the mounts. Blocking."""

import math
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from lanes.processes.confinement.rules import Access, Confinement

_SHARED = ("--dev-bind", "/dev", "/dev", "--bind", "/proc", "/proc")
_ISOLATED = (
    *("--unshare-all", "--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc"),
    # A read-only mount does not stop a connection to a Unix socket, and the system's daemons listen here.
    *("--tmpfs", "/run"),
)
_VIEW_PARENTS = (Path("/srv"), Path("/mnt"), Path("/run"))
"""The emptiest one is rebuilt to hold the second view."""
_MOST_ENTRIES = 400
"""bubblewrap takes 9,000 arguments."""
_MOST_MOUNTS = 45
"""Those of the rules count too: a machine with many tools has dozens of caches."""


def command(confinement: Confinement, argv: Sequence[str]) -> list[str]:
    """Return the command that runs `argv` confined.

    A state folder is seen as a link, which a recursive delete does not follow. For that its parent is rebuilt
    from its entries, and the link leads into a second view of the real parent.
    """
    rules = dict(confinement.needed_rules()) | dict.fromkeys(confinement.stand_ins, Access.NONE)
    # Unlike the other kinds of mount, this one keeps the devices usable.
    mounts = ["--dev-bind" if rules.pop(Path("/"), None) is Access.WRITE else "--ro-bind", "/", "/"]
    mounts += _ISOLATED if confinement.is_isolated else _SHARED
    linked, view = _linked_state(confinement)
    parents = list(dict.fromkeys(path.parent for path in linked))
    sealed = [view.parent, *parents] if linked else []
    # A folder is rebuilt after its own rule, and before the rules of what it holds.
    steps = sorted([*rules.items(), *((path, None) for path in sealed)], key=lambda step: len(step[0].parts))
    for path, access in steps:
        source, second = str(path), f"{view}{path}"
        target = second if any(map(path.is_relative_to, linked)) else source
        if access is None:
            mounts += _rebuild(path, rules, linked, view)
        elif access is not Access.NONE:
            mounts += ["--bind-try" if access is Access.WRITE else "--ro-bind-try", source, target]
        elif os.path.exists(path):  # noqa: PTH110
            stand_in = confinement.stand_ins.get(path)
            cover = ["--ro-bind-try", str(stand_in)] if stand_in else ["--dev-bind", os.devnull]
            for mount in {target, second} if any(map(path.is_relative_to, parents)) else {target}:
                mounts += ["--tmpfs", mount] if path.is_dir() else [*cover, mount]
                sealed += [Path(mount)] if path.is_dir() else []
    sealed += [Path("/run")] if confinement.is_isolated else []
    mounts += (word for path in sealed for word in ("--remount-ro", str(path)))
    # Through these, a program that is not there ends with 127. A shell would drop oddly named variables.
    start = ("/bin/sh", "-c", 'exec "$@"', "sh") if "=" in "".join(argv[:1]) else ("/usr/bin/env", "--")
    return [confinement.mechanism.program, *mounts, "--", *start, *argv]


def real_paths(confinement: Confinement, paths: Iterable[Path]) -> list[Path]:
    """Return the real path that each of `paths` has for the job."""
    linked, view = _linked_state(confinement)
    return [Path(f"{view}{path}") if any(map(path.is_relative_to, linked)) else path for path in paths]


def _linked_state(confinement: Confinement) -> tuple[list[Path], Path]:
    """Return the state folders that the job sees as links, and the root of the second view."""
    rules = dict(confinement.needed_rules()) if confinement.state else {}
    own = [path for path in confinement.state if rules.get(path) is Access.WRITE]
    linked = [path for path in own if path.parent != Path("/") and _size(path.parent) <= _MOST_ENTRIES]
    places = (parent for parent in _VIEW_PARENTS if linked and confinement.access_to(parent) is Access.READ)
    return linked, min(places, key=_size, default=Path("/run")) / "laneway-state"


def _size(folder: Path) -> float:
    try:
        return math.inf if folder.is_symlink() else len(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return math.inf


def _rebuild(folder: Path, ruled: Collection[Path], linked: Collection[Path], view: Path) -> Iterator[str]:
    """Yield the arguments that make `folder` anew from its entries.

    Each mount takes longer than the last, so files are links, and so are folders beyond `_MOST_MOUNTS`. A
    link changes real paths, so a folder that holds a rule or a part of PATH is always mounted.
    """
    yield from ("--tmpfs", str(folder), "--ro-bind", str(folder), f"{view}{folder}")
    used = {folder for path in (*ruled, *map(Path, os.get_exec_path())) for folder in (path, *path.parents)}
    spare = _MOST_MOUNTS - sum(map(os.path.exists, ruled))
    with os.scandir(folder) as entries:
        for entry in entries:
            path = Path(entry.path)
            if entry.is_symlink():
                yield from ("--symlink", os.readlink(path), entry.path)  # noqa: PTH115
            elif path in linked or not (path in used or path == view or (spare > 0 and entry.is_dir())):
                yield from ("--symlink", f"{view}{path}", entry.path)
            # A network mount whose server has gone would keep bubblewrap from starting.
            elif path not in ruled and path != view and os.access(path, os.F_OK):
                yield from ("--ro-bind-try", entry.path, entry.path)
                spare -= 1
