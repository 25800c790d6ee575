"""Taking a lane's files as a commit, and merging that into the batch. Blocking."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

from kernel import events
from kernel.events import Event
from kernel.evidence import FileChange, Snapshot, TreeEntry
from kernel.policy import Policy
from kernel.record import TaskRecord
from lanes.commit_message import BATCH_TRAILER
from lanes.git.errors import GitError
from lanes.git.files import files_in, is_real_folder, is_tool_cache, write_whole
from lanes.git.merge import MergedTree, merge_onto, with_misplaced_entries
from lanes.git.objects import SUBMODULE, Objects, diff, edit, find_file
from lanes.git.renames import is_litter, with_moved_files
from lanes.git.repository import AGENT_EMAIL, Commit, Repository
from lanes.git.union import added_lines, is_lfs_pointer, only_adds
from lanes.git.worktree import Worktree
from lanes.objections import weakens
from lanes.own_ticks import has_own_ticks
from lanes.secrets import Secrets
from lanes.steward import Place
from lanes.workspaces.caches import Caches
from lanes.workspaces.setup import IgnoredFiles, SetupFiles, SetupSpec, is_install

_MARKER = re.compile(rb"(?:<{7,}|>{7,}) ")
_LEFT_OUT_NAMED = 50
_COMMITS_SEARCHED = 1000


def merge_into_batch(
    repository: Repository, batch_id: str, policy: Policy, files: Snapshot, head: str
) -> MergedTree:
    """Merge `files` into `head`. A union joins only the batch's own tasks, and no person's commit."""

    @cache
    def others(path: str) -> list[str]:
        commits = repository.log("--full-history", f"{files.base}...{head}", paths=[f":(literal){path}"])
        return [commit.id for commit in commits if not _is_own_edit(repository, batch_id, commit, path)]

    def is_union(path: str) -> bool:
        if not (policy.is_union(path) and others(path)):
            return policy.is_union(path)
        # What a person has changed elsewhere in the file need not keep two tasks apart.
        *earlier, last = others(path)
        is_ancestor = repository.is_ancestor
        has_all = is_ancestor(last, head) and all(is_ancestor(commit, last) for commit in earlier)
        return has_all and path not in merge_onto(repository, files, last).conflicts

    def is_new(change: FileChange) -> bool:
        commits = repository.log(
            "--full-history", f"{files.base}..{head}", paths=[f":(literal){change.path}"]
        )
        return not any(_adds_the_same(repository.objects, commit, change) for commit in commits)

    merged = merge_onto(repository, files, head, union=is_union, is_new=is_new)
    combined = {change.path for change in set(merged.changes).difference(files.changes)}
    paths = [path for path in files.paths if path in combined and policy.is_union(path) and others(path)]
    return with_misplaced_entries(repository.objects, files, head, merged, paths)


def _adds_the_same(objects: Objects, commit: Commit, change: FileChange) -> bool:
    """Return whether `commit` adds the lines that `change` adds: as a task's whole entry, or in a squash."""
    ends = (*commit.parents[:1], commit.id)
    *old, new = (find_file(objects, objects.tree_of(end), change.path) for end in ends)
    own, theirs = added_lines(objects, change.old, change.new), added_lines(objects, *old or [None], new)
    return own == theirs if commit.message.count(f"\n{BATCH_TRAILER}: ") == 1 else own <= theirs


def _is_own_edit(repository: Repository, batch_id: str, commit: Commit, path: str) -> bool:
    """Return whether `commit` is a task's, or edits `path` exactly as tasks did, as their squash does."""
    objects, trailer = repository.objects, f"\n{BATCH_TRAILER}: {batch_id}\n"
    if trailer in commit.message:
        return True
    if not commit.parents:
        return False

    def version(commit_id: str) -> TreeEntry | None:
        return find_file(objects, objects.tree_of(commit_id), path)

    reached = {version(commit.parents[0])}
    former = ("--glob=refs/laneway/*/_old/*", f"^{commit.parents[0]}")
    for old in repository.log("--full-history", *former, paths=[f":(literal){path}"]):
        if trailer in old.message and version(old.parents[0]) in reached:
            reached.add(version(old.id))
    return version(commit.id) in reached


def _gains_markers(objects: Objects, base: str, tree: str, path: str) -> bool:
    """Return whether a file has conflict markers beyond those that `base` has, as an example or a fixture."""
    versions = (find_file(objects, side, path) for side in (objects.tree_of(base), tree))
    return any(map(_MARKER.match, added_lines(objects, *versions)))


@dataclass(frozen=True)
class Snapshots:
    """The snapshots of one lane. Every method raises `GitError` or `OSError`."""

    worktree: Worktree
    place: Place
    policy: Policy
    setup_spec: SetupSpec
    secrets: Secrets

    def take(self, record: TaskRecord) -> list[Event]:
        """Commit the lane's files to its branch. Returns the events that tell `record` what is new.

        If the agent has put HEAD on other history, that is `Moved`, and the lane must then be restored.
        """
        last, repository = record.files, self.worktree.repository
        if found := self._off_its_base(record):
            merged = merge_onto(repository, found, last.base)
            return [self.move(record, found, last.base, merged)]
        snapshot = self.of_files(record, last.base)
        self.worktree.set_head(snapshot.commit, self.place.branch)
        guarded = (change for change in snapshot.changes if self.policy.is_protected(change.path))
        protected = tuple(change for change in guarded if weakens(repository.objects, change))
        left_out = tuple(islice(self._left_out(record, snapshot), _LEFT_OUT_NAMED))
        is_known = (snapshot, protected, left_out) == (last, record.protected_lines, record.left_out)
        return [] if is_known else [events.Snapshotted(snapshot, protected, left_out)]

    def of_files(self, record: TaskRecord, base: str) -> Snapshot:
        """Return the lane's files as a change to `base`, with any secrets masked.

        It moves no ref, and changes no file but to take the agent's own ticks out of the task list.
        """
        made, objects = SetupFiles(self.worktree).kept, self.worktree.repository.objects
        conflicted = sorted(self.worktree.unmerged().union(record.files.unmerged))

        def snapshot(ignored: Collection[str]) -> str:
            def choose(staged: list[str]) -> set[str]:
                return self._wanted(record, staged, made).union(ignored)

            return self.worktree.snapshot(base, made, choose=choose)

        tree = with_moved_files(self.worktree, objects.tree_of(base), snapshot, self._made_by_tools)
        ticks = record.intent.ticks
        if ticks and has_own_ticks(objects, tree, objects.tree_of(base), ticks):
            # Left in the lane, they would later count as work that has not landed.
            git = self.worktree.repository.git
            unticked = git.run("cat-file", "--filters", f"{base}:{ticks.path}").stdout
            (self.worktree.path / ticks.path).write_bytes(unticked)
            tree = with_moved_files(self.worktree, objects.tree_of(base), snapshot, self._made_by_tools)
        changes = diff(objects, objects.tree_of(base), tree) if self.secrets or record.files.masked else ()
        masked = self._mask(record.files, changes)
        tree = edit(objects, tree, dict.fromkeys(masked) | dict(masked.values()), force=True)
        names = tuple(name for name, _ in masked.values())
        unmerged = tuple(path for path in conflicted if _gains_markers(objects, base, tree, path))
        return replace(self._commit(record, base, tree), masked=names, unmerged=unmerged)

    def move(self, record: TaskRecord, files: Snapshot, base: str, merged: MergedTree) -> events.Moved:
        """Return the event that puts the lane on `base`, where `files` amount to `merged`."""
        repository = self.worktree.repository
        moved = replace(self._commit(record, base, merged.tree), masked=files.masked, unmerged=files.unmerged)
        self.place.pin(repository, files.commit, "before-move")
        self.place.pin(repository, moved.commit, "after-move")
        self.list_ignored_files()
        return events.Moved(moved, tuple(dict.fromkeys(record.conflicts + merged.conflicts)))

    def list_ignored_files(self) -> set[str]:
        """Write down the lane's own untracked files, which a restore is then told to keep. Returns them."""
        made = SetupFiles(self.worktree).kept
        # What someone has put into a folder of `setup`'s is theirs, unless the folder is a tool's.
        shared = {path for path in made if path.endswith("/") and not is_install(path)}
        but = {*Caches(self.worktree, self.setup_spec.keep).find(), *made.keys() - shared}
        return IgnoredFiles(self.worktree).save(but)

    def _made_by_tools(self) -> set[str]:
        return {*Caches(self.worktree, self.setup_spec.keep).find(), *SetupFiles(self.worktree).kept}

    def _commit(self, record: TaskRecord, base: str, tree: str) -> Snapshot:
        repository, last = self.worktree.repository, record.files
        changes = diff(repository.objects, repository.objects.tree_of(base), tree)
        # An agent may have moved the branch off the last snapshot, and git pruned that since.
        if (base, tree) == (last.base, last.tree) and (not changes or repository.resolve(last.commit)):
            commit = last.commit
        else:
            message = f"lane({record.intent.task_id}): the files after attempt {record.attempts}\n"
            commit = repository.commit_unchecked(tree, base, message) if changes else base
        unions = (change for change in changes if self.policy.is_union(change.path))
        rewritten = tuple(change.path for change in unions if not only_adds(repository.objects, change))
        return Snapshot(base, commit, tree, changes, rewritten)

    def _wanted(self, record: TaskRecord, staged: list[str], made: Collection[str]) -> set[str]:
        """Return the new files that are the task's work although they are ignored, or are by-products."""
        scope, root = record.intent.paths, self.worktree.path
        by_products = {path for path in staged if path in made or is_tool_cache(path)}
        named = [entry.path for entry in scope.entries if entry.path and not entry.is_glob]
        folders = [path for path in named if is_real_folder(root / path)]
        ignored = set(self.worktree.ignored_among([*by_products, *folders]))
        # `git add --all` stages every by-product that git does not ignore, so that alone says little.
        wanted = {
            path
            for path in staged
            if path not in by_products
            or path in ignored
            or (scope.covers(path) and not is_litter(path) and not (path in made and is_tool_cache(path)))
        }
        wanted.update(path for path in named if path not in folders)
        for folder in folders:
            if folder in ignored or is_tool_cache(folder):
                inside = (f"{folder}/{name}" for name in files_in(root / folder) if not is_tool_cache(name))
                wanted.update(path for path in inside if path not in made and "/.git/" not in path)
        return wanted.difference(self.setup_spec.copies)

    def _left_out(self, record: TaskRecord, snapshot: Snapshot) -> Iterator[str]:
        """Yield the files that the agent wrote and may change, and that `snapshot` lacks."""
        worktree, intent = self.worktree, record.intent
        written = {
            *(path for path in self.list_ignored_files() if not path.endswith("/")),
            *SetupFiles(worktree).edited(),
            *worktree.set_aside(snapshot.base),
        }
        paths = sorted(path for path in written.difference(snapshot.paths) if not is_litter(path))
        yield from (self.secrets.mask(path) for path in paths if intent.paths.covers(path))
        grown = self.policy.grown(intent, paths)
        if len(grown) <= self.policy.max_growth:  # More are a build's.
            yield from map(self.secrets.mask, grown)

    def _mask(self, last: Snapshot, changes: Iterable[FileChange]) -> dict[str, tuple[str, TreeEntry]]:
        """Return for each file that holds a secret its name and its content with the secret masked.

        What `last` has masked stays so until it is edited. Otherwise a mask that a restore wrote into the
        lane would land, and so would the value itself in a run that lacks the variable.
        """
        file = self.worktree.git_dir / "laneway-masked.json"  # An id could give a short secret away.
        names = json.loads(file.read_bytes()) if last.masked and file.exists() else {}
        before = {change.path: change.new for change in last.changes if change.path in last.masked}
        masked, seen = {}, {}
        for change in changes:
            key = f"{change.new and change.new.id} {change.path}"
            name = names.get(key, change.path)
            if entry := self._masked(change):
                name = self.secrets.mask(change.path)
            elif not ((entry := before.get(name)) and (key in names or entry == change.new)):
                continue
            masked[change.path], seen[key] = (name, entry), name
        if seen != names:
            write_whole(file, json.dumps(seen))
        return masked

    def _masked(self, change: FileChange) -> TreeEntry | None:
        """Return the changed file without its secrets, if it has gained one or is named after one."""
        if change.new is None or change.new.mode == SUBMODULE:
            return None
        objects, secrets = self.worktree.repository.objects, self.secrets
        data = objects.read_blob(change.new.id)
        old = objects.read_blob(change.old.id) if change.old and change.old.mode != SUBMODULE else b""
        # A push uploads the file itself.
        content = (self.worktree.path / change.path).read_bytes() if is_lfs_pointer(data) else data
        if not (secrets.are_new_in(content, old) or secrets.mask(change.path) != change.path):
            return None
        data = secrets.mask_bytes(data)
        # What an archive holds, or what a pointer leads to, cannot be masked.
        data = b"" if is_lfs_pointer(data) or secrets.are_new_in(data, old) else data
        return TreeEntry(change.new.mode, objects.write_blob(data))

    def _off_its_base(self, record: TaskRecord) -> Snapshot | None:
        """Return the agent's change, if it made that on other files than the lane's, as by `git switch`."""
        last, objects = record.files, self.worktree.repository.objects
        if self.worktree.is_at(self.place.branch, last.commit) or not (start := self._start(last.base)):
            return None
        found = self.of_files(record, start)
        # After `git commit --amend` or a soft reset HEAD is elsewhere too, but the files are the lane's.
        lacking = diff(objects, objects.tree_of(start), objects.tree_of(last.base))
        now = [(change, find_file(objects, found.tree, change.path)) for change in lacking]
        is_rewound = any(entry == change.old for change, entry in now)
        return found if is_rewound or not any(entry == change.new for change, entry in now) else None

    def _start(self, base: str) -> str | None:
        """Return the last commit under HEAD that was not made in the lane, unless HEAD builds on `base`."""
        repository = self.worktree.repository
        try:
            branch, head = self.worktree.head()
        except GitError:  # HEAD is on a branch that has no commit.
            return None
        if repository.is_ancestor(base, head):
            return None
        own = (f"--exclude={name}" for name in {branch or self.place.branch, self.place.branch})
        elsewhere = (*own, "--branches", "--remotes", "--tags", base)
        new = set(repository.git.text("rev-list", head, "--not", *elsewhere, "--").split())
        line = reversed(repository.log("--first-parent", f"--max-count={_COMMITS_SEARCHED}", head))
        return next((c.id for c in line if c.id not in new and c.committer_email != AGENT_EMAIL), None)
