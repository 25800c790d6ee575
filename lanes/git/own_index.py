"""The index that Laneway keeps in each worktree, beside the real one. Blocking.

Whatever an agent does to the real one, or to HEAD, therefore changes nothing about what Laneway sees.
"""

import errno
import os
from collections.abc import Collection
from pathlib import Path
from subprocess import CompletedProcess

from lanes.git.errors import GitError, unread_paths
from lanes.git.files import MAX_DEPTH, TOOL_CACHES, folders_of, is_too_deep, is_verbatim, make_accessible
from lanes.git.location import is_linked_worktree
from lanes.git.objects import FILE, PlumbingObjects, differing_parts, find_file
from lanes.git.program import Git, nul_joined
from lanes.git.repair import WHOLE
from lanes.git.repository import Repository

LARGE_INDEX_BYTES = 16_000
"""Some 200 files. With fewer, reading all is as quick as finding out what to read."""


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

    def check_out(self, commit: str, *, is_clean: bool) -> bool:
        """Read `commit` into the index, and make the tracked files its own. True if all were known to be."""
        objects = self._repository.objects
        old, new = self._trees.tree_in(self.file), objects.tree_of(commit)
        # To look for touched files and then read a part is no quicker than to read all.
        if not (old and self._is_worth_partial_read() and (is_clean or (old == new and not self.touched()))):
            self.on_files("read-tree", "--reset", "-u", commit)
        elif old != new:
            self.on_files("read-tree", "--reset", "-u", *differing_parts(objects, old, new))
        else:
            return True
        self._trees.remember(self.file, new)
        return False

    def reset(self, commit: str) -> None:
        """Read `commit` into the index, and leave the files as they are."""
        tree = self._repository.objects.tree_of(commit)
        if self._trees.tree_in(self.file) != tree:
            self.git.run(*WHOLE, "read-tree", "--reset", commit)
            self._trees.remember(self.file, tree)

    def take_files(self, base: str, leave_out: Collection[str], gitlinks: Collection[str]) -> str:
        """Add the files after `reset(base)`, and return the tree. `gitlinks` are in the index already."""
        objects = self._repository.objects
        tree = objects.tree_of(base)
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
        self.update(gone, "--force-remove")
        self.update([*changed, *new], "--add", "--remove", "--replace")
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
        # The repository's setting describes the user's file system. Believed here, it could lose a file.
        case = ("-c", f"core.ignoreCase={os.path.lexists(self._root / '.GIT')}")
        done = self.git.run(*WHOLE, *case, *args, stdin=stdin, ok=(0, 128))
        if done.returncode or unread_paths(done.stderr, errno.EACCES):
            make_accessible(self._root)
            done = self.git.run(*WHOLE, *case, *args, stdin=stdin)
        return done

    def _is_worth_partial_read(self) -> bool:
        # Through git's plumbing, finding the parts would cost a process for each folder.
        is_quick = not isinstance(self._repository.objects, PlumbingObjects)
        return is_quick and self.file.stat().st_size > LARGE_INDEX_BYTES

    def touched(self) -> list[str]:
        """The tracked files that may not be as git wrote them."""
        return self.on_files("diff-files", "-z", "--name-only", "--ignore-submodules=dirty")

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
