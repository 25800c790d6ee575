"""The index that Laneway keeps in each worktree, beside the real one. Blocking.

Whatever an agent does to the real one, or to HEAD, therefore changes nothing about what Laneway sees.
"""

import errno
import os
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CompletedProcess

from lanes.git.errors import GitError, unread_paths
from lanes.git.files import MAX_DEPTH, TOOL_CACHES, folders_of, is_too_deep, is_verbatim, make_accessible
from lanes.git.location import is_linked_worktree
from lanes.git.objects import EXECUTABLE, FILE, PlumbingObjects, diff, differing_parts, find_file
from lanes.git.program import Git, nul_joined
from lanes.git.repair import WHOLE
from lanes.git.repository import Repository

LARGE_INDEX_BYTES = 16_000
"""Some 200 files. With fewer, reading all is as quick as finding out what to read."""


@dataclass(frozen=True)
class Choices:
    """What is known of a worktree's files beyond what they and the ignore rules show."""

    added: Collection[str] = ()
    """These are wanted although they are ignored, or are to be left out."""
    untracked: Collection[str] = ()
    """These are still there, and are to be tracked no more."""
    modes: Mapping[str, int] = field(default_factory=dict)


class OwnIndex:
    """Every method raises `GitError` or `OSError`."""

    def __init__(self, repository: Repository, git: Git, git_dir: Path) -> None:
        """`git` works in the worktree whose own folder in the repository is `git_dir`."""
        self.file = git_dir / "laneway-index"
        self.git = git.using(GIT_INDEX_FILE=str(self.file))
        self._repository = repository
        self._root = git.cwd
        self._trees = repository.index_trees
        self._ignored = os.fsencode("\n".join([*TOOL_CACHES, ""])) + repository.ignored_patterns

    def check_out(self, commit: str, *, is_untouched: bool) -> None:
        """Read `commit` into the index, and make the tracked files its own."""
        objects = self._repository.objects
        old, new = self._trees.tree_in(self.file), objects.tree_of(commit)
        if old == new and is_untouched:
            return
        if self.file.exists() and self._has_other_attributes(old, new):
            # Attributes decide how a file is written, and git writes only the files that differ.
            self.on_files("read-tree", "--reset", "-u", objects.write_empty_tree())
            is_untouched = False
        if old and is_untouched and self._is_worth_partial_read():
            self.on_files("read-tree", "--reset", "-u", *differing_parts(objects, old, new))
        else:
            self.on_files("read-tree", "--reset", "-u", commit)
        self._trees.remember(self.file, new)

    def _has_other_attributes(self, old: str | None, new: str) -> bool:
        """Return whether the tree `new` has other attributes than the index, whose tree may be `old`."""
        if old:
            paths = [change.path for change in diff(self._repository.objects, old, new)]
        else:
            paths = self.git.fields(*WHOLE, "diff-index", "--cached", "-z", "--name-only", new, "--")
        return any(path.rpartition("/")[2] == ".gitattributes" for path in paths)

    def reset(self, commit: str) -> None:
        """Read `commit` into the index, and leave the files as they are."""
        tree = self._repository.objects.tree_of(commit)
        if self._trees.tree_in(self.file) != tree:
            self.git.run(*WHOLE, "read-tree", "--reset", commit)
            self._trees.remember(self.file, tree)

    def take_files(
        self, base: str, leave_out: Collection[str], gitlinks: Collection[str], choices: Choices
    ) -> str:
        """Add the files after `reset(base)`, and return the tree. `gitlinks` are in the index already."""
        objects = self._repository.objects
        tree = objects.tree_of(base)
        self._follow_renames_of_case()
        paths = self._differing(leave_out)
        while self._uncover_files(paths, leave_out, gitlinks):
            paths = self._differing(leave_out)
        new = {path for path, how in paths.items() if not how and path not in leave_out}
        # What lies beneath a new symbolic link is gone, whatever is found through the link.
        gone = {path for path, how in paths.items() if how == "R" or not new.isdisjoint(folders_of(path))}
        changed = [path for path, how in paths.items() if how and path not in gone and path not in gitlinks]
        # A file that was committed with other line ends than its attributes ask for looks changed.
        changed = [p for p in changed if not is_verbatim(self._root / p, find_file(objects, tree, p))]
        # In this order, a new file can stand where an old one, or its folder, was.
        self.update({*gone, *choices.untracked}, "--force-remove")
        added = {*changed, *new, *filter(self._is_file, choices.added)}.difference(choices.untracked)
        self.update(added, "--add", "--remove", "--replace")
        if not self._has_modes:
            for path, mode in choices.modes.items():
                sign = "+" if mode == EXECUTABLE else "-"
                self.update([path] if self._is_file(path) else [], "--add", f"--chmod={sign}x")
        tree = self._trees.tree_in(self.file) or self.git.text(*WHOLE, "write-tree")
        self._trees.remember(self.file, tree)
        return tree

    def untracked(self, *options: str) -> list[str]:
        """A folder that has no tracked file is listed as a whole."""
        return self.on_files("ls-files", "-z", "--others", "--directory", *options)

    def ignore_rules(self) -> tuple[str, ...]:
        """As options of `git ls-files`."""
        (ignored := self.file.with_name("laneway-exclude")).write_bytes(self._ignored)
        return f"--exclude-from={ignored}", "--exclude-per-directory=.gitignore"

    def update(self, lines: Collection[str], *options: str) -> None:
        if lines:
            source = [] if "--index-info" in options else ["--stdin"]
            self.on_files("update-index", "-z", *options, *source, stdin=nul_joined(lines))

    def on_files(self, *args: str, stdin: bytes = b"") -> list[str]:
        """Run git on the files and this index, and return its fields."""
        return os.fsdecode(self._run_on_files(*args, stdin=stdin).stdout).split("\0")[:-1]

    def _run_on_files(self, *args: str, stdin: bytes = b"") -> CompletedProcess[bytes]:
        # The repository's settings describe the user's file system. Believed here, they could lose a change.
        disk = ("-c", f"core.ignoreCase={self._ignores_case}", "-c", f"core.fileMode={self._has_modes}")
        done = self.git.run(*WHOLE, *disk, *args, stdin=stdin, ok=(0, 128))
        if done.returncode or unread_paths(done.stderr, errno.EACCES):
            make_accessible(self._root)
            done = self.git.run(*WHOLE, *disk, *args, stdin=stdin)
        return done

    @property
    def _ignores_case(self) -> bool:
        return os.path.lexists(self._root / ".GIT")

    @property
    def _has_modes(self) -> bool:
        """A file system that stores no modes shows every file as executable."""
        link = self._root / ".git"
        return not (link.is_file() and os.access(link, os.X_OK))

    def _is_file(self, path: str) -> bool:
        """Return whether `path` is a file or a link, and is not reached through a link."""
        file = self._root / path
        is_there = file.is_symlink() or file.is_file()
        return is_there and file.parent.resolve() == (self._root.resolve() / path).parent

    def _follow_renames_of_case(self) -> None:
        """Give each tracked file the name that it has on disk. Where case is ignored, git sees no change."""
        if not self._ignores_case:
            return
        spelled = self.on_files(
            "-c", "core.ignoreCase=false", "ls-files", "-z", "--others", *self.ignore_rules()
        )
        files = self.on_files("ls-files", "-z") if spelled else []
        tracked, folders = (
            {path.casefold(): path for path in files},
            {f for p in files for f in folders_of(p)},
        )
        # Two tracked folders whose names differ only in case are one folder here, which nobody has renamed.
        spellings = Counter(map(str.casefold, folders))
        renames = {
            tracked[path.casefold()]: path
            for path in spelled
            if path.casefold() in tracked and all(spellings[f.casefold()] == 1 for f in folders_of(path))
        }
        self.update(renames.keys(), "--force-remove")
        self.update(renames.values(), "--add")

    def _is_worth_partial_read(self) -> bool:
        # Through git's plumbing, finding the parts would cost a process for each folder.
        is_quick = not isinstance(self._repository.objects, PlumbingObjects)
        return is_quick and self.file.stat().st_size > LARGE_INDEX_BYTES

    def touched(self) -> list[str]:
        """Return the tracked files that may not be as git wrote them. Nothing may write to them meanwhile."""
        found = self.on_files("diff-files", "-z", "--name-only", "--ignore-submodules=dirty")
        if not found:
            # git has read each file that is no older than the index, and would do so in every later scan.
            os.utime(self.file)
        return found

    def _differing(self, leave_out: Collection[str]) -> dict[str, str]:
        """The paths that differ from the index: R if removed, C if changed, and empty if new."""
        rules = self.ignore_rules()
        paths: dict[str, str] = {}
        done = self._run_on_files("ls-files", "-z", "-t", "--deleted", "--modified", "--others", *rules)
        for line in os.fsdecode(done.stdout).split("\0")[:-1]:
            paths.setdefault(line[2:], line[0].strip("?"))
        too_deep = [
            path
            for path, how in paths.items()
            if not how and path not in leave_out and is_too_deep(self._root, path)
        ]
        if too_deep := too_deep or unread_paths(done.stderr, errno.ENAMETOOLONG):
            raise GitError(
                f"Folders are nested too deeply at {too_deep[0][:80]}... A path may have {MAX_DEPTH} levels,"
                f" within the system's limit on its length. Delete them in {self._root} with `rm -rf`."
            )
        # An agent's worktree for a subagent is a second copy of the repository, and not the task's work.
        return {
            p: how for p, how in paths.items() if not (p.endswith("/") and is_linked_worktree(self._root / p))
        }

    def _uncover_files(
        self, paths: dict[str, str], leave_out: Collection[str], gitlinks: Collection[str]
    ) -> bool:
        """Change the index where it keeps git from seeing plain files. False if there is no such place."""
        # A folder or a pipe that has taken a file's place.
        changed = ((p, self._root / p) for p, how in paths.items() if how == "C" and p not in gitlinks)
        odd = [path for path, file in changed if not (file.is_symlink() or file.is_file())]
        self.update(odd, "--force-remove")
        # git does not look into a repository that an agent made, unless the index has a path in it.
        if nested := [path for path in paths if path.endswith("/") and path not in leave_out]:
            blob = self._repository.objects.write_blob(b"")
            self.update([f"{FILE:o} {blob}\t{folder}.laneway-way-in" for folder in nested], "--index-info")
        return bool(odd or nested)
