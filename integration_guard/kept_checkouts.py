"""The guard's checkouts between runs. Blocking.

They belong to the repository, in numbered folders. A run holds one folder, so no two write to one checkout.
"""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kernel.digest import digest
from kernel.locks import file_lock
from lanes.git.files import delete_tree
from lanes.git.location import other_owner
from lanes.git.repository import Repository
from lanes.git.worktree import Worktree, worktrees, worktrees_under
from lanes.text import one_line
from lanes.workspaces.context import Context

FOLDER = "_guard"
"""Beside the batches' folders. No slug starts like this."""

_KEPT = re.compile(rf"/{FOLDER}/\d+/check-[0-9a-f]+$")
_SEAL = "laneway-left-whole"
_GIT_SETTINGS = ("core.autocrlf", "core.eol", "core.symlinks", "core.filemode", "filter.", "lfs.fetch")
_TOOL_VARIABLES = ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX")


@contextmanager
def hold_free_folder(repository: Repository, beside: Path) -> Iterator[Path]:
    """The first folder that no run holds. `beside` is a batch's folder of lanes."""
    for number in itertools.count(1):
        folder = beside.parent / FOLDER / str(number)
        with _holding(repository, folder) as is_held:
            if is_held:
                yield folder
                return


def seal(context: Context, worktree: Worktree) -> None:
    """Offer a checkout to the next run. Nothing may be running in it."""
    with suppress(OSError):  # A check may have deleted it.
        (worktree.git_dir / _SEAL).write_text(_conditions(context))


def unseal(worktree: Worktree) -> None:
    (worktree.git_dir / _SEAL).unlink()


def sealed_in(context: Context, folder: Path) -> list[Worktree]:
    """The checkouts that can be used again. The others are removed, unless a person has locked them."""
    found, conditions = [], _conditions(context).encode()
    registered = {worktree.path: worktree for worktree in worktrees_under(context.repository, folder)}
    for path in sorted({*folder.resolve().glob("check-*"), *registered}):
        if path.parent != folder.resolve():
            continue
        if (worktree := registered.get(path)) is None:
            delete_tree(path)
        elif worktree.lock_reason is None:
            file = worktree.git_dir / _SEAL
            if path.is_dir() and file.is_file() and file.read_bytes() == conditions:
                found.append(worktree)
            else:
                worktree.remove()
    return found


def kept_checkouts(repository: Repository) -> list[Worktree]:
    """Under any `lanes_dir`. A copy of the repository has the original's on record, and they are left out."""
    found = (worktree for worktree in worktrees(repository) if _KEPT.search(str(worktree.path)))
    own = (worktree for worktree in found if not other_owner(repository.common_dir, worktree.path))
    return sorted(own, key=lambda worktree: worktree.path)


def why_kept(worktree: Worktree, *, release: bool = False) -> str | None:
    """Why a kept checkout must stay. If it need not, `release` removes it."""
    repository, folder = worktree.repository, worktree.path.parent
    if (reason := worktree.lock_reason) is not None:
        return f"it is locked ({one_line(reason) or 'no reason given'}): see `git worktree unlock`"
    if worktree.path == repository.root:
        return "this command was started inside it"
    if not folder.exists():  # Its disk may be away.
        if release:
            worktree.remove()
        return None
    with _holding(repository, folder) as is_held:
        if is_held and release:
            (worktree.git_dir / _SEAL).unlink(missing_ok=True)  # A kill may leave half of it.
            worktree.remove()
            if not worktrees_under(repository, folder):
                for rest in folder.iterdir():  # What `setup` put beside the checkouts.
                    delete_tree(rest)
    return None if is_held else "a running batch uses it"


@contextmanager
def _holding(repository: Repository, folder: Path) -> Iterator[bool]:
    """False if another process has it. The folder is there only while it is held, or has something in it."""
    with ExitStack() as held:
        # Under the repository's lock, so that nobody gets the lock of a folder that has just been removed.
        with file_lock(repository.common_dir):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(file_lock(folder, wait=False))
            except BlockingIOError:
                is_held = False
            else:
                is_held = True
                held.callback(_remove_if_empty, repository, folder)
        yield is_held


def _remove_if_empty(repository: Repository, folder: Path) -> None:
    with suppress(OSError), file_lock(repository.common_dir, shared=True):
        for path in (folder, folder.parent, folder.parent.parent):
            path.rmdir()


def _conditions(context: Context) -> str:
    """What a checkout's files depend on, beside its commit and its `SetupSpec`."""
    repository = context.repository
    settings = {key: text for key, text in repository.configuration.items() if key.startswith(_GIT_SETTINGS)}
    attributes = repository.user_attributes
    with suppress(OSError):
        attributes += (repository.common_dir / "info/attributes").read_bytes()
    # Some version managers give each shell a link of its own to the same tools.
    entries = (entry for name in _TOOL_VARIABLES for entry in context.env.get(name, "").split(os.pathsep))
    tools = dict.fromkeys(os.path.realpath(entry) if entry.startswith("/") else entry for entry in entries)
    return digest(
        (
            settings,
            attributes.hex(),
            list(tools),
            context.sandbox,
            context.confinement_spec,
            str(repository.common_dir),
        )
    )
