"""Fetching from a remote and pushing to it. Blocking."""

import logging
import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from lanes.git.errors import GitError
from lanes.git.program import without_repository
from lanes.git.repository import Repository

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_log = logging.getLogger("laneway")


class TransferFailed(GitError):
    """The remote was not reached, or it or a hook turned the push down."""


class PushDeclined(TransferFailed):
    """The remote's own rules or hooks turned the push down."""


@dataclass(frozen=True)
class RefUpdate:
    """Moves `ref` to `commit` only if it is at `expected`, or creates it if that is None."""

    ref: str
    commit: str
    expected: str | None


@dataclass(frozen=True)
class Remote:
    """Every method but `obtain` raises `TransferFailed`."""

    repository: Repository
    name: str

    @property
    def urls(self) -> list[str]:
        """The spellings of the address that a push goes to. Empty if there is no such remote."""
        settings = self.repository.configuration
        written = settings.get(f"remote.{self.name}.pushurl") or settings.get(f"remote.{self.name}.url")
        return [written, self._url("--push")] if written else []

    def tips(self, *refs: str) -> dict[str, str]:
        """Where those of `refs` that the remote has are now."""
        lines = (
            line.partition("\t") for line in self._read("ls-remote", "--", self.name, *refs).splitlines()
        )
        return {ref: commit for commit, _, ref in lines if ref in refs}

    def fetch(self, commit_or_ref: str) -> None:
        """Get its objects. Only a remote-tracking branch may move."""
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")
        self._read("fetch", *options, "--", self.name, commit_or_ref)

    def obtain(self, commit: str) -> bool:
        """Try to fetch a commit that this clone lacks, and return whether it is here now."""
        if not self.repository.resolve(commit):
            with suppress(TransferFailed):
                self.fetch(commit)
        return self.repository.resolve(commit) is not None

    def push(self, *updates: RefUpdate) -> None:
        """Make all of the updates there, or none."""
        options = ["--quiet", "--porcelain", "--no-follow-tags", *(["--atomic"] if len(updates) > 1 else [])]
        leases = (f"--force-with-lease={update.ref}:{update.expected or ''}" for update in updates)
        args = (*options, *leases, "--", self.name, *(f"{update.commit}:{update.ref}" for update in updates))
        # git's advice is to pull, which would bring back the commits that a rebuild has replaced.
        self._run("push", *args, options=("-c", "advice.pushUpdateRejected=false"))

    def _url(self, *options: str) -> str:
        return self.repository.git.text("remote", "get-url", *options, "--", self.name)

    def _read(self, *args: str) -> str:
        """Asks the repository that a push goes to. With `pushurl`, a fetch would ask another."""
        pushed_to = self._url("--push")
        if pushed_to == self._url():
            return self._run(*args)
        args = tuple("laneway-push" if argument == self.name else argument for argument in args)
        return self._run(*args, options=("-c", f"remote.laneway-push.url={pushed_to}"))

    def _run(self, *args: str, options: tuple[str, ...] = ()) -> str:
        # Not through `Git`: ssh may ask for a passphrase on the terminal, and Git LFS uploads from a hook.
        done = subprocess.run(
            ["git", *options, *args],
            cwd=self.repository.root,
            env=without_repository(os.environ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        _log.debug("git %s: exit %d", " ".join(args), done.returncode)
        if done.returncode:
            output = done.stderr + done.stdout.removesuffix("Done\n")
            complaint = _CREDENTIALS.sub("", output).strip()[-2000:]
            kind = PushDeclined if "\t[remote rejected]" in done.stdout else TransferFailed
            raise kind(f"`git {args[0]}` to {self.name} failed: {complaint}", complaint)
        return done.stdout
