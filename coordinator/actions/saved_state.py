"""`laneway state save` and `restore`: moving a batch to another clone, as from one CI job to the next.

The file is a zip archive of the batch's state folder, its refs, and the objects that its base lacks. No work
tree is in it: a lane's files are a commit, from which the next run makes the lane again.
"""

import re
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from coordinator.actions.pushing import FormerHeads, Lease
from coordinator.batch.layout import Layout, state_root
from coordinator.batch.lookup import find_layout, open_batch
from coordinator.batch.runner_lock import runner_lock
from coordinator.batch.state import BatchState
from coordinator.batch.tasks import open_store
from coordinator.errors import refusing
from coordinator.preparation.prepared_run import setup_and_secrets
from coordinator.refusal import Reason, Refusal
from coordinator.running.lane_allocation import place_at
from kernel.eventlog import FORMAT_VERSION, StoreCorrupt
from kernel.record import Phase, TaskRecord
from lanes.git.errors import GitError
from lanes.git.objects import diff
from lanes.git.repository import Repository
from lanes.git.transfer import Remote
from lanes.git.worktree import Worktree
from lanes.processes.marks import batch_mark, end_marked
from lanes.secrets import Secrets, first_leak
from lanes.snapshots import Snapshots
from lanes.steward import find_filled
from lanes.text import listed
from lanes.workspaces.setup import SetupFiles, SetupSpec

_MANIFEST, _PACK, _STATE, _LFS = "manifest.json", "objects.pack", "state", "lfs"
_MAX_POINTER_BYTES = 1024
# What belongs to this machine's processes. SQLite's backup takes in the write-ahead log.
_LEFT_OUT = (".lock", "-wal", "-shm", ".new")


class _Manifest(BaseModel):
    slug: str
    needs: list[str]
    """The commits that the clone must have."""
    refs: dict[str, str]


@dataclass(frozen=True)
class Restored:
    initiative: str
    warnings: tuple[str, ...]


def save_state(slug: str, file: Path) -> None:
    """Raises `Refusal`, also while the batch runs."""
    with open_batch(slug, None) as journal, runner_lock(journal.layout):
        journal.catch_up()
        layout, repository = journal.layout, journal.layout.open_repository()
        spec, secrets = setup_and_secrets(repository, journal.state)
        if journal.state.format_version == FORMAT_VERSION:
            end_marked(batch_mark(layout.key))
            _record_files(repository, layout, journal.state, spec, secrets)
        # A killed run leaves its pins of the user's stash, which is no part of the batch.
        refs = repository.refs(*_namespaces(layout))
        refs = {ref: commit for ref, commit in refs.items() if not ref.startswith(f"{layout.stash_pins}/")}
        _check_no_secret(repository, secrets, refs, journal.state.base_head)
        # A base that was never pushed goes along. So does all history, if there is no origin to get it from.
        published = repository.refs("refs/remotes/origin")
        others = [
            commit for ref, commit in published.items() if not ref.startswith("refs/remotes/origin/imm-")
        ]
        fork = repository.merge_base(journal.state.base_head, *others) if others else ""
        manifest = _Manifest(slug=slug, needs=fork.split(), refs=refs)
        wanted = "".join(
            f"{line}\n" for line in (*refs.values(), *(f"^{revision}" for revision in manifest.needs))
        )
        options = ("--revs", "--delta-base-offset", "--stdout", "--quiet")
        pack = repository.git.run("pack-objects", *options, stdin=wanted.encode()).stdout
        with tempfile.TemporaryDirectory(dir=file.absolute().parent, prefix=".laneway-") as scratch:
            draft = Path(scratch, "archive")
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
                archive.writestr(_MANIFEST, manifest.model_dump_json())
                archive.writestr(_PACK, pack, zipfile.ZIP_STORED)
                for path in _lfs_files(repository, wanted):
                    archive.write(path, f"{_LFS}/{path.name}")
                for path in _state_files(layout):
                    source = (
                        _copy_of_store(path, Path(scratch, "store")) if path.suffix == ".sqlite" else path
                    )
                    archive.write(source, f"{_STATE}/{path.relative_to(layout.state)}")
            draft.chmod(0o600)  # It has the project's code.
            draft.replace(file)


def _check_no_secret(repository: Repository, secrets: Secrets, refs: Mapping[str, str], base: str) -> None:
    """Raises `Refusal` if an unpushed commit adds a secret, as a person's may."""
    known = "--not", "--remotes", base
    if first_leak(repository, secrets, *set(refs.values()), *known):
        leaks = ((ref, first_leak(repository, secrets, ref, *known)) for ref in refs)
        ref, leak = next((ref, leak) for ref, leak in leaks if leak)
        detail = f"A secret from the environment, `.env` or a `copy` file is in {leak}, so nothing was saved."
        action = (
            f"Take that commit off {ref}, or delete that ref if it is under refs/laneway/. Then save again."
        )
        raise Refusal(Reason.INVALID_REQUEST, detail, action)


def _record_files(
    repository: Repository, layout: Layout, state: BatchState, spec: SetupSpec, secrets: Secrets
) -> None:
    """After a kill, a lane has work that no commit has. Only a run in this clone would find it.

    Raises `Refusal` if a person has edited a parked task's lane, which is theirs until they retry it.
    """
    for task in state.tasks.values():
        if task.commit or not (task.lane and (worktree := find_filled(repository, Path(task.lane)))):
            continue
        with suppress(StoreCorrupt), closing(open_store(layout, task)) as store:
            record, place = store.record, place_at(layout, task.id, worktree.path)
            is_active = record.phase in (Phase.WORKING, Phase.JUDGING) and record.snapshot
            snapshots = Snapshots(worktree, place, state.policy, spec, secrets)
            if is_active and not record.disturbed and (news := snapshots.take(record)):
                store.apply(*news)
            if record.phase is Phase.PARKED and (paths := _edited_since(worktree, record)):
                detail = f"The lane of {task.id} has edits that the task does not have yet: {listed(paths)}"
                action = f"Run `laneway retry {layout.slug} {task.id}`, perhaps with --as-is. Then save."
                raise Refusal(Reason.INVALID_REQUEST, f"{detail}\nNothing was saved.", action)


def _edited_since(worktree: Worktree, record: TaskRecord) -> list[str]:
    """Return the files that a person has changed in the lane of a parked task. It moves no HEAD."""
    files, objects = record.snapshot, worktree.repository.objects
    if files is None or record.disturbed or files.masked:  # Laneway itself has then left them different.
        return []
    try:
        tree = worktree.snapshot(files.commit, SetupFiles(worktree).kept, repair=False)
        return [change.path for change in diff(objects, files.tree, tree)]
    except GitError:  # A damaged lane must not cost the rest of the state.
        return []


def restore_state(slug: str, file: Path) -> Restored:
    """Into a clone that has no state of this batch. Raises `Refusal`."""
    layout = find_layout(slug, None)
    repository = layout.open_repository()
    with refusing(slug):
        if layout.state.exists() and any(layout.state.iterdir()):
            detail = f"This clone has a batch {slug} already."
            action = (
                f"Restore it in a fresh clone, or first put this one aside with `laneway abandon {slug}`."
            )
            raise Refusal(Reason.BRANCH_EXISTS, detail, action)
        state_root(layout.location).mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=state_root(layout.location), prefix="_restoring-") as scratch:
            manifest = _unpack(file, Path(scratch), layout)
            _check_clone(repository, layout, manifest)
            repository.git.run("index-pack", "--stdin", stdin=Path(scratch, _PACK).read_bytes())
            for content in Path(scratch, _LFS).glob("*"):
                (target := _lfs_path(repository, content.name)).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(content, target)
            updates = "".join(f"update {ref} {commit}\n" for ref, commit in manifest.refs.items())
            repository.git.run("update-ref", "--stdin", stdin=updates.encode())
            # Last, so that the command can be repeated after a kill.
            Path(scratch, _STATE).rename(layout.state)
        return Restored(slug, tuple(_take_in_pushes(repository, slug)))


def _namespaces(layout: Layout) -> tuple[str, ...]:
    return layout.ref, layout.audit_ref, layout.lane_refs, layout.pins("").rstrip("/")


def _lfs_files(repository: Repository, revisions: str) -> list[Path]:
    """Return the files of Git LFS to which these commits point. No server has those of unfinished tasks."""
    if not _lfs_path(repository, "").is_dir():
        return []
    listing = ("rev-list", "--objects", "--no-object-names", f"--filter=blob:limit={_MAX_POINTER_BYTES}")
    ids = repository.git.run(*listing, "--stdin", stdin=revisions.encode()).stdout
    found = re.findall(
        rb"\noid sha256:([0-9a-f]{64})\n", repository.git.run("cat-file", "--batch", stdin=ids).stdout
    )
    return sorted(filter(Path.is_file, {_lfs_path(repository, name.decode()) for name in found}))


def _lfs_path(repository: Repository, name: str) -> Path:
    storage = repository.common_dir / repository.configuration.get("lfs.storage", "lfs")
    return storage.joinpath("objects", name[:2], name[2:4], name)


def _state_files(layout: Layout) -> Iterator[Path]:
    for path in sorted(layout.state.rglob("*")):
        if path.is_file() and not path.is_symlink() and not path.name.endswith(_LEFT_OUT):
            yield path


def _copy_of_store(store: Path, copy: Path) -> Path:
    """A store that is damaged goes along as it is, and the next run names it."""
    copy.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(store)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
    except sqlite3.OperationalError as error:
        raise OSError(f"{store}: {error}") from error
    except sqlite3.DatabaseError:
        return store
    return copy


def _unpack(file: Path, folder: Path, layout: Layout) -> _Manifest:
    action = f"Name a file that `laneway state save {layout.slug} FILE` wrote."
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = _Manifest.model_validate_json(archive.read(_MANIFEST))
            archive.getinfo(_PACK), archive.getinfo(f"{_STATE}/{layout.journal.name}")
            archive.extractall(folder)
    except (FileNotFoundError, IsADirectoryError) as error:
        raise Refusal(Reason.INVALID_REQUEST, f"{file} cannot be read: {error.strerror}.", action) from None
    # zipfile raises RuntimeError for a password, or a compression that it lacks.
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError):
        raise Refusal(Reason.INVALID_REQUEST, f"{file} is no saved batch, or is damaged.", action) from None
    folders = tuple(f"{namespace}/" for namespace in _namespaces(layout))
    if manifest.slug != layout.slug or not all(f"{ref}/".startswith(folders) for ref in manifest.refs):
        raise Refusal(Reason.INVALID_REQUEST, f"{file} holds another batch, {manifest.slug}.", action)
    return manifest


def _check_clone(repository: Repository, layout: Layout, manifest: _Manifest) -> None:
    for commit in manifest.needs:
        if not repository.resolve(commit):
            detail = f"This clone lacks the commit {commit[:12]}, on which the saved batch is built."
            action = "git fetch --unshallow" if repository.is_shallow else f"git fetch origin {commit}"
            raise Refusal(Reason.REPOSITORY_UNSUPPORTED, detail, action)
    for ref, commit in repository.refs(
        "refs/heads/imm-batch", "refs/heads/imm-audit", layout.lane_refs
    ).items():
        if manifest.refs.get(ref, commit) != commit:
            name = ref.removeprefix("refs/heads/")
            detail = f"The branch {name} exists here, and is not where the saved batch has it."
            raise Refusal(Reason.BRANCH_EXISTS, detail, f"Rename it: `git branch -m {name} NEW-NAME`.")


def _take_in_pushes(repository: Repository, slug: str) -> Iterator[str]:
    """Move the branch up to what people have added on origin since, as a run with no state would."""
    former = FormerHeads()
    with open_batch(slug, None, former.on_event) as journal:
        layout = journal.layout
    lease = Lease(layout, Remote(repository, "origin"), former.commits)
    ours, theirs = repository.resolve(layout.ref), repository.resolve(layout.origin_ref)
    if not (ours and theirs) or lease.is_known(theirs, ours):
        return
    if lease.can_follow(theirs, ours):
        repository.swap_ref(layout.ref, theirs, ours)
    else:
        yield (
            f"{layout.branch} on origin is at {theirs[:12]}, which does not build on the saved batch."
            f" `laneway pr {slug}` will not overwrite it."
        )
