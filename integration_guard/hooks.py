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
from kernel.failure import Cause, Failure
from kernel.intent import Command
from lanes.commit_message import harmless
from lanes.git.files import delete_tree
from lanes.git.repository import Repository
from lanes.text import printable, shortened
from lanes.verdict import Checker, HookRun, Verdict

HOOKS = ("pre-commit", "commit-msg")
_SCRIPT = files("integration_guard").joinpath("run_hook.sh").read_text("utf-8")
_CHANGE_ID = re.compile(r"^Change-Id: \S+$", re.MULTILINE)
_MOST_SHOWN = 6000


def installed_hooks(repository: Repository) -> dict[str, Path]:
    """Return those of `HOOKS` that a `git commit` in the user's checkout would run. Blocking."""
    # Laneway's own git commands have the hooks turned off, on their command line.
    paths = [
        value for scope, key, value in repository.settings if key == "core.hookspath" and scope != "command"
    ]
    folder = repository.root / Path(paths[-1]).expanduser() if paths else repository.common_dir / "hooks"
    return {name: folder / name for name in HOOKS if os.access(folder / name, os.X_OK)}


class Hooks:
    def __init__(self, checker: Checker, logs: Path) -> None:
        """`checker` works on this machine, since no other has the user's hooks."""
        self._checker, self._logs = checker, logs
        self._passed: dict[tuple[str, str], str] = {}
        """The messages that the hooks have left, by the commit and the message that they were given."""

    async def judge(self, branch: Branch, delivery: Delivery, old_commit: str | None) -> Delivery | Failure:
        """Return `delivery` with the message that the hooks leave, or their refusal. Raises `HookBroken`.

        `old_commit` is the one with which the task had landed before a rebuild.
        """
        repository, written = branch.repository, harmless(delivery.audit.message)
        draft = await run_sync(
            message, repository, branch.batch, delivery.intent, written, branch.policy.style
        )
        if (key := (delivery.snapshot.commit, draft)) not in self._passed:
            result = await self._run_all(repository, delivery, draft)
            if isinstance(result, Failure):
                return result
            self._passed[key] = await run_sync(_finished, repository, result, draft, old_commit)
        return replace(delivery, message=self._passed[key])

    async def _run_all(self, repository: Repository, delivery: Delivery, draft: str) -> str | Failure:
        snapshot, installed = delivery.snapshot, await run_sync(installed_hooks, repository)
        stem = f"{snapshot.commit[:12]}-{delivery.task_id}"
        file = self._logs / f"message-{secrets.token_hex(4)}" / "COMMIT_EDITMSG"

        async def run(name: str, commit: str, log: str) -> Verdict:
            arguments = name, snapshot.base, str(installed.get(name, "")), str(file)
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
