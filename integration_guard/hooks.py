"""The repository's `pre-commit` and `commit-msg` hooks, run on a delivery as `git commit` would run them."""

import os
import re
import secrets
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from trio.to_thread import run_sync

from integration_guard.branch import Branch
from integration_guard.candidate import message
from integration_guard.errors import HookBroken
from integration_guard.old_commits import commit_named
from kernel.audit import Delivery
from kernel.evidence import Snapshot
from kernel.failure import Cause, Failure
from kernel.intent import Command
from lanes.commit_message import harmless
from lanes.git.files import delete_tree
from lanes.git.merge import merge_onto
from lanes.git.objects import diff, edit, find_file
from lanes.git.program import Git
from lanes.git.repository import Repository
from lanes.snapshots import merge_into_batch
from lanes.text import printable, shortened
from lanes.verdict import Checker, HookRun, Verdict

HOOKS = ("pre-commit", "commit-msg")
_SCRIPT = files("integration_guard").joinpath("run_hook.sh").read_text("utf-8")
_CHANGE_ID = re.compile(r"^Change-Id: \S+$", re.MULTILINE)
_MOST_SHOWN = 6000


def has_hooks(repository: Repository) -> bool:
    """Return whether a `git commit` in the user's checkout would run one of `HOOKS`. Blocking."""
    git = Git.at(repository.root, repository.git.env)  # The repository's own disables configured hooks.
    # An older git has no `hook list`. A disabled hook has a mark and a tab before its name.
    listed = (line for name in HOOKS for line in git.text("hook", "list", name, ok=(0, 1, 129)).splitlines())
    folder = _users_folder(repository)
    return any(os.access(folder / name, os.X_OK) for name in HOOKS) or any(
        "\t" not in line for line in listed
    )


def _users_folder(repository: Repository) -> Path:
    # Laneway's own git commands have the hooks turned off, on their command line.
    paths = [
        value for scope, key, value in repository.settings if key == "core.hookspath" and scope != "command"
    ]
    return repository.root / Path(paths[-1]).expanduser() if paths else repository.common_dir / "hooks"


class Hooks:
    def __init__(self, checker: Checker, logs: Path) -> None:
        """`checker` works on this machine, since no other has the user's hooks."""
        self._checker, self._logs = checker, logs
        self._passed: dict[tuple[str, str], str] = {}
        """The messages that the hooks have left, by the tree and the message that they were given."""

    async def judge(self, branch: Branch, delivery: Delivery, old_commit: str | None) -> Delivery | Failure:
        """Return `delivery` with the message that the hooks leave, or their refusal. Raises `HookBroken`.

        `old_commit` is the one with which the task had landed before a rebuild.
        """
        repository, written = branch.repository, harmless(delivery.audit.message)
        draft = await run_sync(
            message, repository, branch.batch, delivery.intent, written, branch.policy.style
        )
        snapshot = await run_sync(_on_head, branch, delivery.snapshot)
        if (key := (snapshot.tree, draft)) not in self._passed:
            result = await self._run_all(repository, delivery.task_id, snapshot, draft)
            if isinstance(result, Failure):
                return result
            self._passed[key] = await run_sync(_finished, repository, result, draft, old_commit)
        return replace(delivery, message=self._passed[key])

    async def _run_all(
        self, repository: Repository, task_id: str, snapshot: Snapshot, draft: str
    ) -> str | Failure:
        users_folder, stem = await run_sync(_users_folder, repository), f"{snapshot.commit[:12]}-{task_id}"
        file = self._logs / f"message-{secrets.token_hex(4)}" / "COMMIT_EDITMSG"

        async def run(name: str, commit: str, log: str) -> Verdict:
            arguments = name, snapshot.base, str(users_folder), str(file)
            hook = HookRun(Command(("sh", "-c", _SCRIPT, *arguments)), folder=file.parent, name=name)
            return await self._checker.check(commit, hook, self._logs / f"{log}-{name}.log")

        await run_sync(_write, file, draft)
        try:
            refusals = []  # Both at once, so that one repair round is enough.
            for name in HOOKS:
                if (verdict := await run(name, snapshot.commit, stem)).passed:
                    continue
                cannot_run = verdict.not_started or verdict.refusal
                if cannot_run and not (alone := await run(name, snapshot.base, f"{stem}-base")).passed:
                    raise HookBroken(alone.detail)
                refusals.append(_refusal(name, verdict, draft))
                if verdict.setup_failed:
                    break
            if refusals:
                return replace(refusals[0], detail="\n\n".join(refusal.detail for refusal in refusals))
            return await run_sync(file.read_text, "utf-8", "replace")
        finally:
            delete_tree(file.parent)


def _on_head(branch: Branch, files: Snapshot) -> Snapshot:
    """Return `files` merged onto the head, which may have other hooks, or other rules for them. Blocking.

    If that conflicts they stay as they are: the queue turns them down, and the repair meets the hooks.
    """
    repository, objects = branch.repository, branch.repository.objects
    base = repository.resolve(branch.ref) or files.base
    if base == files.base:
        return files
    if (fork := repository.merge_base(files.base, base)) and fork != files.base:
        # In a rebuild, the commits that it builds on may still be in the queue.
        tree, head_tree = objects.tree_of(files.base), objects.tree_of(base)
        earlier = Snapshot(fork, files.base, tree, diff(objects, objects.tree_of(fork), tree))
        merged = merge_onto(repository, earlier, base)
        as_landed = {path: find_file(objects, head_tree, path) for path in merged.conflicts}
        base = repository.commit_unchecked(edit(objects, merged.tree, as_landed), base, "Earlier commits\n")
    merged = merge_into_batch(repository, branch.batch.id, branch.policy, files, base)
    if merged.conflicts or not merged.changes:
        return files
    commit = repository.commit_unchecked(merged.tree, base, "For the hooks\n")
    return Snapshot(base, commit, merged.tree, merged.changes)


def _write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True)
    file.write_text(text, "utf-8")


def _refusal(name: str, verdict: Verdict, draft: str) -> Failure:
    detail = verdict.detail
    if verdict.patch:
        detail += "\nWhat a hook writes does not land, so the change itself must have these edits:\n"
        detail += shortened(printable(verdict.patch), _MOST_SHOWN)
    elif name == "commit-msg" and not verdict.setup_failed:
        detail += "\nIt was given this message. Write a better one to the file $LANEWAY_MESSAGE_FILE.\n\n"
        detail += shortened(draft, _MOST_SHOWN)
    return Failure(Cause.INTEGRATION_CHECK_FAILED, detail.strip(), verdict.log)


def _finished(repository: Repository, text: str, draft: str, old_commit: str | None) -> str:
    """Return a hook's message as git would store it, with the trailers by which the commit is known."""
    own = draft.rstrip().rpartition("\n\n")[2].splitlines()
    text = repository.git.text("stripspace", stdin=text.replace("\0", "").encode())
    if not set(own) <= set(text.rpartition("\n\n")[2].splitlines()):
        rest = "".join(f"{line}\n" for line in text.splitlines() if line not in own)
        rest = repository.git.text("stripspace", stdin=rest.encode()) or draft.partition("\n")[0]
        has_trailers = repository.git.text("interpret-trailers", "--parse", stdin=f"{rest}\n".encode())
        text = "\n".join([rest, *([] if has_trailers else [""]), *own])
    # To Gerrit, a commit with another id is another change.
    if old_commit and (known_as := _CHANGE_ID.search(commit_named(repository, old_commit).message)):
        text = _CHANGE_ID.sub(lambda _: known_as[0], text)
    return f"{text}\n"
