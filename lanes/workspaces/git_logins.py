"""Keeping git's logins from a command that clears its environment, as tox does. Blocking.

Other commands get the same settings through variables, which is all that they need.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from string import Template

from lanes.git.job_config import LOGIN_COMMANDS, config_text, holds_login, job_settings, no_signing
from lanes.git.program import Git
from lanes.processes.confinement.rules import Access, Confinement

_WORD = re.compile(r"""[^\s;&|()<>='"`]+""")


class GitLogins:
    def __init__(self, root: Path, env: Mapping[str, str]) -> None:
        """Read the configuration of the repository at `root`. Raises `GitError` or `OSError`."""
        self._git, self._env = Git.at(root, env), env
        fields = self._git.fields("config", "--list", "--show-scope", "--show-origin", "-z")
        real = {origin: os.path.realpath(root / origin.removeprefix("file:")) for origin in set(fields[1::3])}
        self._origins = [Path(real[origin]) for origin in fields[1::3]]
        rows = zip(fields[::3], (field.partition("\n") for field in fields[2::3]), strict=True)
        self._settings = [(scope, key, value if is_set else "true") for scope, (key, is_set, value) in rows]

    def files(self) -> Iterator[Path]:
        """Yield the real paths of the helper programs, stores, keys and sockets that the settings name."""
        for _, key, value in self._settings:
            if not (re.fullmatch(LOGIN_COMMANDS, key) and value):
                continue
            command, search = Template(value.removeprefix("!")).safe_substitute(self._env), self._search_path
            if key.endswith(".helper") and not value.startswith(("!", "/")):
                command = f"git-credential-{command}"
                search = f"{self._git.text('--exec-path')}{os.pathsep}{search}"
            words = [command]
            with suppress(ValueError):
                words = shlex.split(command) or words
            # The second reading finds a path inside quotes, as in "password=$(cat ~/.token)".
            names = {word.rpartition("=")[2] for word in (*words, *_WORD.findall(command))}
            names.add(shutil.which(words[0], path=search) or "")
            for name in (name for name in names if name.startswith(("/", "~/"))):
                path = Path(os.path.realpath(Path(self._env.get("HOME", "/"), name.removeprefix("~/"))))
                if self._is_only_for_logins(path, is_whole=len(words) == 1):
                    yield path

    def overriding(self, confinement: Confinement, folder: Path) -> Confinement:
        """Return `confinement` with git's settings for jobs in force. Their files go into `folder`."""
        overrides = folder / "config"
        overrides.write_bytes(config_text(job_settings(self._settings, may_sign=False, may_log_in=False)))
        if confinement.mechanism.name == "bubblewrap":
            copies = dict(self._filtered_copies(overrides, confinement))
            return replace(confinement, stand_ins={**confinement.stand_ins, **copies})
        # Git does not start with a configuration that it may not read. But most such commands keep PATH.
        needs_key = any(holds_login(key, value) for _, key, value in self._settings)
        if not (needs_key or any(no_signing(self._settings))):
            return confinement
        git = os.path.abspath(shutil.which("git", path=self._search_path) or "git")  # noqa: PTH100
        start = shlex.join([git, "-c", f"include.path={overrides}"])
        (wrapper := folder / "bin/git").parent.mkdir()
        wrapper.write_bytes(os.fsencode(f'#!/bin/sh\nexec {start} "$@"\n'))
        wrapper.chmod(0o700)
        return replace(confinement, wrappers=wrapper.parent)

    @property
    def _search_path(self) -> str:
        return os.pathsep.join(os.get_exec_path(self._env))

    def _is_only_for_logins(self, path: Path, *, is_whole: bool) -> bool:
        """A helper's command may also name programs that jobs need, such as `sh`, `gh` or `aws`."""
        if os.path.isdir(path) or path.is_relative_to("/dev") or path in self._origins:  # noqa: PTH112
            return False
        if not (os.path.isfile(path) and os.access(path, os.X_OK)):  # noqa: PTH113
            return True
        if re.search("credential|askpass", path.name):
            return True
        with suppress(OSError), path.open("rb") as file:
            return file.read(2) == b"#!" and (is_whole or not shutil.which(path.name, path=self._search_path))
        return False

    def _filtered_copies(self, overrides: Path, confinement: Confinement) -> Iterator[tuple[Path, Path]]:
        """Yield each file of the user's and the system's configuration, with a copy that has no login."""
        lines = list(zip(self._origins, self._settings, strict=True))
        origins = {origin for origin, (scope, _, _) in lines if scope in ("system", "global")}
        for number, path in enumerate(sorted(origins)):
            if confinement.access_to(path) is Access.READ:
                own = ((key, value) for origin, (_, key, value) in lines if origin == path)
                kept = [setting for setting in own if not holds_login(*setting)]
                copy = overrides.with_name(f"config-{number}")
                copy.write_bytes(config_text([*kept, ("include.path", str(overrides))]))
                yield path, copy
