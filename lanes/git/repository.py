"""The user's repository: its objects, refs and history. Blocking: call it off the event loop."""

import codecs
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kernel.locks import file_lock
from lanes.git.errors import GitError, RepositoryMoved, SigningFailed, has_moved
from lanes.git.location import Location, read_pointer, registry_of
from lanes.git.objects import IndexTrees, Objects, PlumbingObjects, find_file, is_regular
from lanes.git.program import Git
from lanes.git.ref_copies import RefCopies

LANEWAY_NAME = "Laneway"
LANEWAY_EMAIL = "laneway@laneway.invalid"
AGENT_EMAIL = "agent@laneway.invalid"
"""The committer of whatever holds an agent's unchecked work, so that it is never taken for a person's."""
SIGNING_TIMEOUT = 60.0

_PLAIN_HEAD = re.compile(r"[0-9a-f]+|ref: refs/heads/[^.\s]\S*")  # With reftable it names `.invalid`.
_IDENTITY = re.compile(r"(.*) <(.*)> ")


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    committer_email: str
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


class Repository:
    """Every method raises `GitError` or `OSError`."""

    def __init__(self, location: Location, env: Mapping[str, str]) -> None:
        self.root = location.root
        self.common_dir = location.common_dir
        self.checkouts = location.checkouts
        self._git = Git.at(self.root, env, self.common_dir)
        self.index_trees = IndexTrees()
        self.ref_copies = RefCopies(self.common_dir, self._git)

    @cached_property
    def git(self) -> Git:
        # git 2.54 turns off a configured hook only by its name.
        hooks = (re.fullmatch(r"(hook\.[^=]+)\.event", key) for key in self.configuration)
        return self._git.setting(*(f"{hook[1]}.enabled=false" for hook in hooks if hook))

    @cached_property
    def objects(self) -> Objects:
        from lanes.git.libgit import LibgitObjects

        # libgit2 cannot fetch what a partial clone lacks, and ignores core.sharedRepository.
        special = ("extensions.partialclone", "extensions.objectformat", "core.sharedrepository")
        if any(key in special or key.endswith(".promisor") for key in self.configuration):
            return PlumbingObjects(self.git)
        try:
            return LibgitObjects(self.common_dir)
        except GitError:
            return PlumbingObjects(self.git)

    @cached_property
    def ignored_patterns(self) -> bytes:
        """The user's ignore file and `info/exclude`. Read once, so that what an agent adds does not count."""
        own = self._user_file("core.excludesfile", "ignore")
        return _rules_in(own) + _rules_in(self.common_dir / "info/exclude")

    @property
    def user_attributes(self) -> bytes:
        return _rules_in(self._user_file("core.attributesfile", "attributes"))

    def _user_file(self, key: str, name: str) -> Path:
        """The file that the setting `key` names, or else `name` in the user's folder of git settings."""
        if key in self.configuration:
            return self.root / self._configured(key, "path")
        env = self.git.env
        return Path(env.get("XDG_CONFIG_HOME") or Path(env.get("HOME", "/"), ".config"), "git", name)

    def inner(self, root: Path, git_dir: Path) -> "Repository":
        """The repository of a submodule, whatever has become of its `.git` file."""
        made = Repository(Location(root, git_dir), self.git.env)
        made._git = self.git_in(root, git_dir)
        return made

    def git_in(self, root: Path, git_dir: Path) -> Git:
        """git for one work tree, whatever its `.git` file or `core.bare` says."""
        return replace(self.git, cwd=root).using(GIT_DIR=str(git_dir), GIT_WORK_TREE=str(root))

    def require_in_place(self) -> None:
        """Raises `RepositoryMoved`. Call it before a failure is blamed on a task."""
        if has_moved(self.common_dir):
            raise RepositoryMoved(self.common_dir)

    # Refs

    def resolve(self, name: str) -> str | None:
        """The commit that `name` stands for, if any."""
        peeled = f"{name}^{{commit}}"
        found = self.git.text("rev-parse", "-q", "--verify", "--end-of-options", peeled, ok=(0, 1, 128))
        return found or None

    def refs(self, *prefixes: str) -> dict[str, str]:
        """Full names and commits of the refs at or beneath `prefixes`."""
        lines = self.git.text("for-each-ref", "--format=%(refname) %(objectname)", *prefixes).splitlines()
        return {name: commit for name, _, commit in (line.rpartition(" ") for line in lines)}

    def set_ref(self, ref: str, commit: str) -> None:
        try:
            self.objects.write_ref(ref, commit)
        except (GitError, OSError):
            # git waits for a lock that `git gc` holds, and its message says what is wrong.
            PlumbingObjects(self.git).write_ref(ref, commit)

    def swap_ref(self, ref: str, new: str, old: str | None) -> bool:
        """Move `ref` only if it is at `old`, or create it if `old` is None. False if it was elsewhere."""
        try:
            self.git.run("-c", "core.fsync=reference", "update-ref", "-m", "laneway", ref, new, old or "")
        except GitError:
            if self.resolve(ref) == old:
                raise
            return False
        return True

    def rename_branches(self, names: Mapping[str, str]) -> None:
        """Give each branch its new name, with its reflog and its settings, as `git branch -m` does.

        That takes a process for each, so the branches that nothing else refers to go in one transaction.
        """
        git_dirs = (self.common_dir, *registry_of(self.common_dir))
        in_use = {
            read_pointer(f"{git_dir}/{file}").removeprefix("ref: ").removeprefix("refs/heads/")
            for git_dir in git_dirs
            for file in ("HEAD", "rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")
        }
        in_use |= {key.removeprefix("branch.").rpartition(".")[0] for key in self.configuration}
        commits, logs, updates = self.refs("refs/heads"), self.common_dir / "logs/refs/heads", []
        for old, new in names.items():
            if self.has_reftable or old in in_use:
                self.git.run("branch", "-m", old, new)
                continue
            if (logs / old).is_file():
                (logs / new).parent.mkdir(parents=True, exist_ok=True)
                (logs / new).write_bytes((logs / old).read_bytes())
            commit = commits[f"refs/heads/{old}"]
            updates.append(f"create refs/heads/{new} {commit}\ndelete refs/heads/{old} {commit}\n")
        self.git.run("update-ref", "-m", "laneway", "--stdin", stdin="".join(updates).encode())

    def clear_ref_locks(self, *prefixes: str) -> None:
        """Remove the locks that a killed git left at or beneath `prefixes`, which nothing else may write."""
        for prefix in prefixes:
            for lock in (self.common_dir / f"{prefix}.lock", *(self.common_dir / prefix).rglob("*.lock")):
                if lock.is_file():
                    lock.unlink(missing_ok=True)

    def checked_out_at(self, branch: str) -> Path | None:
        """A work tree that has `branch` checked out."""
        if not self._may_be_checked_out(branch):
            return None
        with file_lock(self.common_dir):  # git dies on a worktree that is half added.
            path = self.git.text("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{branch}")
        return Path(path) if path else None

    def _may_be_checked_out(self, branch: str) -> bool:
        """Each landing asks, so where HEADs are plain files this saves a process."""
        try:
            git_dirs = (self.common_dir, *registry_of(self.common_dir))
        except OSError:
            return True
        heads = (read_pointer(f"{git_dir}/HEAD") for git_dir in git_dirs)
        return any(not _PLAIN_HEAD.fullmatch(text) or f"refs/heads/{branch}" in text for text in heads)

    # History

    @property
    def is_shallow(self) -> bool:
        return (self.common_dir / "shallow").exists()

    def is_ancestor(self, ancestor: str, commit: str) -> bool:
        return self.git.run("merge-base", "--is-ancestor", ancestor, commit, ok=(0, 1, 128)).returncode == 0

    def merge_base(self, commit: str, *others: str) -> str:
        """Return the best common ancestor of `commit` and `others`, or "" if they have none."""
        return self.git.text("merge-base", commit, *others, ok=(0, 1))

    def has_objects_of(self, commit: str, parent: str) -> bool:
        """Whether `commit` is here, with all that it adds to `parent`."""
        try:
            self.git.run("rev-list", "--objects", "--quiet", commit, f"^{parent}", "--")
        except GitError:
            return False
        return True

    def log(self, *revisions: str, paths: Iterable[str] = (), in_order: bool = True) -> list[Commit]:
        """The commits that `git log` selects by `revisions` and `paths`, parents first.

        Without `in_order` they are oldest first, for which git need not walk the whole history.
        """
        layout = ("-z", "--format=%H%x00%P%x00%ce%x00%B", "--encoding=UTF-8", "--reverse")
        order = ["--topo-order"] if in_order else []
        fields = self.git.fields("log", *layout, *order, *revisions, "--", *paths)
        rows = (fields[start : start + 4] for start in range(0, len(fields), 4))
        return [Commit(commit, tuple(parents.split()), email, text) for commit, parents, email, text in rows]

    def read_file(self, commit: str, path: str) -> bytes | None:
        entry = find_file(self.objects, self.objects.tree_of(commit), path)
        return self.objects.read_blob(entry.id) if entry and is_regular(entry) else None

    def tracked_files(self, commit: str) -> list[str]:
        return self.git.fields("ls-tree", "-rz", "--name-only", "--full-tree", commit)

    def patch(self, old: str, new: str, *pathspecs: str, as_text: bool = False) -> str:
        """The difference between two commits, for reading. `as_text` shows what git would call binary."""
        options = ("-p", "-M", "--no-color", "--ignore-submodules=none", *(["--text"] if as_text else []))
        output = self.git.run("diff-tree", *options, old, new, "--", *pathspecs).stdout
        return output.decode(errors="replace")

    # Commits

    def commit(self, tree: str, parent: str | Sequence[str], message: str) -> str:
        """A commit in the user's name, signed if they sign theirs. Raises `SigningFailed`."""
        parents = [parent] if isinstance(parent, str) else parent
        return self._commit_by(self._identities["AUTHOR"], _now(), tree, parents, message)

    def commit_again(self, original: str, tree: str, parents: Sequence[str], message: str) -> str:
        """`original` as `git rebase` would write it again: its author and its date stay."""
        layout = ("-z", "--format=%an%x00%ae%x00%ad", "--date=raw", "--encoding=UTF-8")
        name, email, date = self.git.fields("log", "-1", *layout, original, "--")
        return self._commit_by((name, email), date, tree, parents, message)

    def _commit_by(
        self, author: tuple[str, str], date: str, tree: str, parents: Sequence[str], message: str
    ) -> str:
        committer = self._identities["COMMITTER"]
        if not self._signs:
            return self._write_commit(tree, parents, message, author, committer, date)
        git = self.git.using(
            GIT_AUTHOR_NAME=author[0],
            GIT_AUTHOR_EMAIL=author[1],
            GIT_AUTHOR_DATE=f"@{date}",
            GIT_COMMITTER_NAME=committer[0],
            GIT_COMMITTER_EMAIL=committer[1],
        )
        text, options = (
            message.encode(errors="surrogateescape"),
            [part for parent in parents for part in ("-p", parent)],
        )
        try:
            done = git.run("commit-tree", "-S", *options, tree, stdin=text, timeout=SIGNING_TIMEOUT)
        except GitError as error:
            raise SigningFailed(str(error)) from error
        return done.stdout.decode().strip()

    def try_signing(self, commit: str) -> None:
        """Sign a commit that nothing will refer to, if the user signs theirs. Raises `SigningFailed`."""
        if self._signs:
            self.commit(self.objects.tree_of(commit), commit, "A test of the signer\n")

    def commit_unchecked(self, tree: str, parent: str, message: str) -> str:
        """A commit of an agent's files, for a lane's branch."""
        committer = (LANEWAY_NAME, AGENT_EMAIL)
        return self._write_commit(tree, [parent], message, self._identities["AUTHOR"], committer, _now())

    @property
    def committer(self) -> str:
        """As `git commit --signoff` writes it."""
        return "{} <{}>".format(*self._identities["COMMITTER"])

    @cached_property
    def agent_identity(self) -> dict[str, str]:
        """The environment under which an agent's own commits can be told from a person's."""
        name, email = self._identities["AUTHOR"]
        author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email}
        return {**author, "GIT_COMMITTER_NAME": LANEWAY_NAME, "GIT_COMMITTER_EMAIL": AGENT_EMAIL}

    def _write_commit(
        self,
        tree: str,
        parents: Sequence[str],
        message: str,
        author: tuple[str, str],
        committer: tuple[str, str],
        date: str,
    ) -> str:
        people = "author {} <{}> {}\ncommitter {} <{}> {}".format(*author, date, *committer, _now())
        ancestry = "".join(f"parent {parent}\n" for parent in parents)
        text = f"tree {tree}\n{ancestry}{people}\n\n{message}"
        return self.objects.write_commit(text.encode(errors="surrogateescape"))

    @cached_property
    def _identities(self) -> dict[str, tuple[str, str]]:
        identities = {}
        for role in ("AUTHOR", "COMMITTER"):
            # Left to itself, git would make up an address from the machine's name.
            line = self.git.text("-c", "user.useConfigOnly=true", "var", f"GIT_{role}_IDENT", ok=(0, 128))
            found = _IDENTITY.match(line)
            usable = found and found[2] != AGENT_EMAIL
            identities[role] = (found[1], found[2]) if found and usable else (LANEWAY_NAME, LANEWAY_EMAIL)
        return identities

    @cached_property
    def _signs(self) -> bool:
        key = "commit.gpgsign"
        return key in self.configuration and self._configured(key, "bool") == "true"

    def _configured(self, key: str, kind: str) -> str:
        return self.git.text("config", f"--type={kind}", key)

    @cached_property
    def configuration(self) -> dict[str, str]:
        return self._git.configuration()

    @cached_property
    def settings(self) -> list[tuple[str, str, str]]:
        """The scope, key and value of every line of the configuration, in order."""
        fields = self._git.fields("config", "--list", "--show-scope", "-z")
        rows = zip(fields[::2], (field.partition("\n") for field in fields[1::2]), strict=True)
        return [(scope, key, value if has_value else "true") for scope, (key, has_value, value) in rows]

    def lacks_lfs(self, commit: str) -> bool:
        """Whether `commit` keeps files in Git LFS, which is not set up here."""
        return self._lacks_filter(commit, "lfs")

    def is_crypt_locked(self, commit: str) -> bool:
        """Whether `commit` has files for git-crypt, which has not been unlocked here."""
        return self._lacks_filter(commit, r"git-crypt\S*")

    def _lacks_filter(self, commit: str, name: str) -> bool:
        attributes = (self.read_file(commit, ".gitattributes") or b"").decode(errors="replace")
        used = re.findall(rf"^[^#\n]*\sfilter=({name})(?!\S)", attributes, re.MULTILINE)
        keys = self.configuration.keys()
        return any(keys.isdisjoint((f"filter.{name}.clean", f"filter.{name}.process")) for name in used)

    @property
    def has_reftable(self) -> bool:
        return (self.common_dir / "reftable").exists()


def _now() -> str:
    return f"{int(time.time())} {time.strftime('%z')}"


def _rules_in(path: Path) -> bytes:
    with suppress(OSError):
        return path.read_bytes().removeprefix(codecs.BOM_UTF8) + b"\n"
    return b""
