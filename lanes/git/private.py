"""The git folder that a job sees in a worktree, in place of the user's repository. Blocking.

It borrows the repository's objects, and has copies of its refs, configuration and hooks. The worktree's
`.git` file leads to it only while a job runs. Submodules have repositories of their own already.
"""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kernel.locks import file_lock
from lanes.git.errors import GitError
from lanes.git.files import delete_tree, files_in, is_real_folder, write_whole
from lanes.git.job_config import Setting, config_text, no_push
from lanes.git.location import PRIVATE_FOLDER, read_pointer
from lanes.git.program import Git
from lanes.git.ref_copies import RefCopy, read_packed
from lanes.git.repair import HALF_DONE
from lanes.git.repository import Repository

_OWN_SCOPES = ("local", "worktree")
_NOT_COPIED = re.compile(
    r"include(if\..*)?\.path|core\.(bare|worktree|sparsecheckout\w*)|index\.sparse|lfs\.storage"
    r"|extensions\.(refstorage|worktreeconfig|relativeworktrees)|remote\..*\.pushurl|url\..*\.pushinsteadof"
)
_OWN_SETTINGS = (
    *(("core.bare", "false"), ("core.splitIndex", "false"), ("core.fsmonitor", "false")),
    *(("gc.auto", "0"), ("maintenance.auto", "false")),
)
_COPIED_FILES = ("shallow", "info/exclude", "info/attributes", "info/grafts")
_GIVEN_ANEW = ("index", "packed-refs", "laneway-given-refs")
_LOOSE_OBJECT = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38,62}")
_SUBMODULE_STATE = re.compile(r"(?:^|/)(?:config|packed-refs|(?:hooks|info|reftable|refs)/.*)$")


class PrivateGit:
    """Every method raises `GitError` or `OSError`."""

    def __init__(self, repository: Repository, git: Git, git_dir: Path) -> None:
        """`git` works in the worktree whose own folder in the repository is `git_dir`."""
        self.folder = git_dir / PRIVATE_FOLDER
        self.modules = git_dir / "modules"
        self._repository, self._git, self._git_dir = repository, git, git_dir
        self._in_use = git_dir / "laneway-git-in-use"
        """It has the HEAD that the job was given, and outlasts a kill."""

    @contextmanager
    def in_use(self, *, is_taken_back: bool) -> Iterator[None]:
        """Have git in the worktree use this folder. `is_taken_back` keeps the job's HEAD and index."""
        with file_lock(self._git_dir):
            self._take_back_locked()
            try:
                head = self._fill()
                write_whole(self._in_use, json.dumps(head if is_taken_back else None))
                self._link_to(self.folder)
                yield
            finally:
                self._take_back_locked()

    def take_back(self) -> None:
        """Make it an ordinary worktree again, unless a job is running. It can be repeated after a kill."""
        if self._in_use.exists():
            with suppress(BlockingIOError), file_lock(self._git_dir, wait=False):
                self._take_back_locked()

    def save(self, name: str) -> None:
        """Remember what jobs have left here, for `reset`."""
        delete_tree(saved := self._saved(name))
        if self.folder.is_dir():
            self._unpack_own_refs()
            shutil.copytree(self.folder, saved, symlinks=True, ignore=shutil.ignore_patterns(*_GIVEN_ANEW))

    def has_saved(self, name: str) -> bool:
        return self._saved(name).is_dir()

    def reset(self, name: str | None = None) -> None:
        """Drop what jobs have left here since `save(name)`, or all of it."""
        self.take_back()
        delete_tree(self.folder)
        if name and (saved := self._saved(name)).is_dir():
            shutil.copytree(saved, self.folder, symlinks=True)

    def set_aside(self, base: str) -> list[str]:
        """Return the paths that jobs have changed in their stash, or on branches that HEAD lacks."""
        given, refs = self.folder / "laneway-given-refs", self.folder / "refs"
        with suppress(GitError):  # An agent may have spoiled the folder.
            self._unpack_own_refs()
            current = read_pointer(f"{self.folder}/HEAD").removeprefix("ref: refs/heads/")
            tips = [f"refs/heads/{name}" for name in files_in(refs / "heads") if name != current]
            git = self._repository.git_in(self._git.cwd, self.folder)
            tips += (
                git.text("rev-list", "-g", "refs/stash", "--").split() if (refs / "stash").exists() else []
            )
            if tips:
                known = (f"^{commit}" for commit in ("HEAD", base, *read_packed(given).values()))
                options = ("-z", "--format=", "--name-only", "--root", "--diff-merges=first-parent")
                lines = os.fsencode("".join(f"{line}\n" for line in (*tips, *known)))
                return git.text("log", *options, "--stdin", stdin=lines).split("\0")[:-1]
        return []

    def submodule_state(self) -> dict[str, int]:
        """Return the times of the submodules' refs, settings and hooks."""
        names = filter(_SUBMODULE_STATE.search, files_in(self.modules))
        return {name: (self.modules / name).lstat().st_mtime_ns for name in names}

    def refusing_pushes_of(self, submodules: Iterable[Repository]) -> Setting:
        """Return the setting under which no push leaves a submodule. A person's git is not to have it."""
        file = self._git_dir / "laneway-no-push"
        _write(
            file, config_text(no_push([line for repository in submodules for line in repository.settings]))
        )
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", str(self.modules.resolve()))
        return f"includeIf.gitdir:{pattern}/.path", str(file)

    def including(self, settings: Iterable[Setting]) -> Setting:
        """Return one setting that stands for `settings`, which may be many and may hold a password."""
        _write(file := self._git_dir / "laneway-job-config", config_text(settings))
        return "include.path", str(file)

    def _saved(self, name: str) -> Path:
        return self._git_dir / f"laneway-git-after-{name}"

    def _link_to(self, git_dir: Path) -> None:
        if self._git.cwd.is_dir():
            _write(self._git.cwd / ".git", os.fsencode(f"gitdir: {git_dir}\n"))

    # Before a job

    def _fill(self) -> tuple[str, str]:
        """Bring the folder up to date. What earlier jobs added stays. Returns HEAD's text and commit."""
        folder, common_dir = self.folder, self._repository.common_dir
        if is_new := not all(is_real_folder(folder / name) for name in ("objects/info", "refs", "info")):
            delete_tree(folder)
            for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
                (folder / name).mkdir(parents=True)
            _copy_hooks(common_dir / "hooks", folder / "hooks")
        head = self._real_head()
        branch = head.removeprefix("ref: ")
        refs = self._repository.ref_copies.now(branch if branch != head else None)
        if not is_new:
            self._clear_leftovers(refs)
        _write(folder / "packed-refs", refs.packed)
        _link_or_copy(folder / "packed-refs", folder / "laneway-given-refs")
        for name, value in refs.symbolic.items():
            self._write_ref(name, value)
        self._write_configuration()
        self._borrow_objects()
        for name in _COPIED_FILES:
            if (common_dir / name).is_file() and (name == "shallow" or not (folder / name).exists()):
                _write(folder / name, (common_dir / name).read_bytes())
        if (keys := self._git_dir / "git-crypt").is_dir() and not (folder / keys.name).exists():
            shutil.copytree(keys, folder / keys.name)
        if not os.path.lexists(folder / "modules"):
            (folder / "modules").symlink_to("../modules")
        _copy_index(self._git_dir, folder)
        _write(folder / "HEAD", os.fsencode(f"{head}\n"))
        return head, refs.values.get(branch, head)

    def _real_head(self) -> str:
        if not self._repository.has_reftable:
            return read_pointer(f"{self._git_dir}/HEAD")
        branch = self._git.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1))
        return f"ref: {branch}" if branch else self._git.text("rev-parse", "HEAD")

    def _clear_leftovers(self, refs: RefCopy) -> None:
        """Remove what a job left half done, and its own versions of the repository's refs."""
        for name in os.listdir(self.folder):  # noqa: PTH208
            if name in HALF_DONE or name.endswith(".lock") or name == "config.worktree":
                delete_tree(self.folder / name)
        self._unpack_own_refs()
        for name in list(files_in(self.folder / "refs")):
            if f"refs/{name}" in refs.values or name.endswith(".lock"):
                (self.folder / "refs" / name).unlink()

    def _unpack_own_refs(self) -> None:
        """`git gc` moves a job's own branches into `packed-refs`, which the next job gets anew."""
        packed, given = self.folder / "packed-refs", self.folder / "laneway-given-refs"
        if packed.is_file() and given.is_file() and not packed.samefile(given):
            refs = read_packed(packed)
            for name in refs.keys() - read_packed(given).keys():
                if ".." not in name and not os.path.lexists(self.folder / name):
                    self._write_ref(name, refs[name])

    def _write_ref(self, name: str, value: str) -> None:
        with suppress(FileExistsError, NotADirectoryError):  # A job's own branch has its folder's name.
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            _write(self.folder / name, os.fsencode(f"{value}\n"))

    def _write_configuration(self) -> None:
        """Copy the repository's, unless a job has changed the last copy and git can still use that."""
        file, given = self.folder / "config", self.folder / "laneway-given-config"
        if file.is_file() and given.is_file() and file.read_bytes() != given.read_bytes():
            with suppress(GitError):
                if self._git.configuration("--file", str(file)).get("core.bare") == "false":
                    return
        lines = self._repository.settings
        seen = [line for line in lines if line[0] not in _OWN_SCOPES or not _NOT_COPIED.fullmatch(line[1])]
        copied = ((key, value) for scope, key, value in seen if scope in _OWN_SCOPES)
        text = config_text([*copied, *_OWN_SETTINGS, *no_push(seen)])
        for path in (file, given):
            _write(path, text)

    def _borrow_objects(self) -> None:
        common_dir = self._repository.common_dir
        lenders = [common_dir / "objects"]
        if storage := self._repository.configuration.get("lfs.storage"):
            # Git LFS borrows from the folder `lfs` beside each lender of objects.
            lenders.append(empty := self.folder / "laneway-lfs/objects")
            delete_tree(empty.parent)
            empty.mkdir(parents=True)
            empty.with_name("lfs").symlink_to(common_dir / storage)
        _write(
            self.folder / "objects/info/alternates", os.fsencode("".join(f"{lender}\n" for lender in lenders))
        )

    # After a job

    def _take_back_locked(self) -> None:
        """Undo `in_use`. The lock must be held."""
        if not self._in_use.exists():
            return
        if given := json.loads(self._in_use.read_bytes()):
            with suppress(GitError):  # An agent may have spoiled the folder. Its files still count.
                self._take_head_and_index(*given)
        self._link_to(self._git_dir)
        self._in_use.unlink()
        with suppress(OSError):
            self.modules.rmdir()  # Where there is none, nothing looks for submodules.

    def _take_head_and_index(self, given_head: str, given_commit: str) -> None:
        if not is_real_folder(self.folder / "objects"):
            return
        head = commit = read_pointer(f"{self.folder}/HEAD")
        if head.startswith("ref: refs/"):
            name = head.removeprefix("ref: ")
            loose = read_pointer(f"{self.folder}/{name}")
            commit = loose or self._packed_value(name, given_commit if head == given_head else None)
        has_moved = (head, commit) != (given_head, given_commit)
        has_staged = _stamp(self.folder / "index") != _stamp(self._git_dir / "index")
        if has_moved or has_staged:
            self._take_objects()
        if has_staged:
            _copy_index(self.folder, self._git_dir)
        if (patterns := self.folder / "info/sparse-checkout").is_file():  # `repair` brings the files back.
            (self._git_dir / "info").mkdir(exist_ok=True)
            patterns.replace(self._git_dir / "info/sparse-checkout")
        if has_moved and re.fullmatch("[0-9a-f]+", commit):
            # Only the lane's own branch follows. Any other is the job's copy, so HEAD is then detached.
            (self._git_dir / "HEAD.lock").unlink(missing_ok=True)
            self._git.run("update-ref", *([] if head == given_head else ["--no-deref"]), "HEAD", commit)

    def _packed_value(self, name: str, given: str | None) -> str:
        with suppress(OSError):
            if given and (self.folder / "packed-refs").samefile(self.folder / "laneway-given-refs"):
                return given
        return read_packed(self.folder / "packed-refs").get(name, "")

    def _take_objects(self) -> None:
        """Copy the job's objects through git, which checks each one."""
        objects, real = self.folder / "objects", self._repository.common_dir / "objects"
        self._borrow_objects()
        loose = filter(_LOOSE_OBJECT.fullmatch, files_in(objects))
        if new := "".join(f"{name.replace('/', '')}\n" for name in loose if not (real / name).exists()):
            packing = self._git.using(GIT_OBJECT_DIRECTORY=str(objects))
            pack = packing.run("pack-objects", "-q", "--window=0", "--stdout", stdin=new.encode()).stdout
            self._git.run("unpack-objects", "-q", stdin=pack)
        for file in objects.glob("pack/*.pack"):
            self._git.run("unpack-objects", "-q", stdin=file.read_bytes())


def _copy_hooks(source: Path, target: Path) -> None:
    for name in files_in(source):
        hook, copy = source / name, target / name
        if not name.endswith(".sample") and hook.is_file():
            copy.parent.mkdir(parents=True, exist_ok=True)
            if hook.is_symlink() and os.access(hook, os.X_OK):  # It may look for files beside its target.
                copy.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(str(hook))} "$@"\n'))
                copy.chmod(0o755)
            else:
                with suppress(PermissionError):
                    shutil.copy(hook, copy)


def _copy_index(source: Path, target: Path) -> None:
    """With its time kept, git still knows which entries are too recent to be trusted."""
    if not (source / "index").is_file():
        delete_tree(target / "index")
        return
    for file in (*source.glob("sharedindex.*"), source / "index"):
        delete_tree(draft := target / "index.lock")
        shutil.copy2(file, draft)
        if is_real_folder(target / file.name):
            delete_tree(target / file.name)
        draft.replace(target / file.name)


def _stamp(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = file.stat()
        return status.st_size, status.st_mtime_ns
    return None


def _write(path: Path, data: bytes) -> None:
    """Replace whatever a job has put at `path`, and never write through a link."""
    delete_tree(path)
    path.write_bytes(data)


def _link_or_copy(source: Path, target: Path) -> None:
    delete_tree(target)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)
