"""Keeping git's logins from a command that clears its environment, as tox does. Blocking.

Other commands get the same settings through variables. A login in a program or a file of its own is hidden.
For any other, such as a header in the configuration, the programs that could send it are hidden.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from string import Template

from lanes.git.job_config import LOGIN_COMMANDS, Setting, config_text, holds_login, job_settings, no_signing
from lanes.git.program import Git
from lanes.processes.confinement.rules import Access, Confinement
from lanes.workspaces.git_programs import GitPrograms
from lanes.workspaces.toolchains import write_program

_WORD = re.compile(r"""[^\s;&|()<>='"`]+""")
_REFUSAL = """#!/bin/sh
echo "Laneway hides $0, which could send your git login. Start git from the job's own PATH." >&2; exit 1
"""


class GitLogins:
    def __init__(self, root: Path, env: Mapping[str, str]) -> None:
        """Read the configuration of the repository at `root`. Raises `GitError` or `OSError`."""
        self._env, self._programs = env, GitPrograms(env)
        fields = Git.at(root, env).fields("config", "--list", "--show-scope", "--show-origin", "-z")
        real = {origin: os.path.realpath(root / origin.removeprefix("file:")) for origin in set(fields[1::3])}
        self._origins = [Path(real[origin]) for origin in fields[1::3]]
        rows = zip(fields[::3], (field.partition("\n") for field in fields[2::3]), strict=True)
        self._settings = [(scope, key, value if is_set else "true") for scope, (key, is_set, value) in rows]

    def files(self) -> Iterator[Path]:
        """Yield the real paths of the helper programs, stores, keys and sockets that the settings name."""
        for _, key, value in self._settings:
            if re.fullmatch(LOGIN_COMMANDS, key) and value:
                words = self._words(key, value)
                paths = {*self._programs.named(words[0]), *self._paths_in(words)}
                yield from (p for p in paths if self._is_only_for_logins(p, is_whole=len(words) == 1))

    def overriding(self, confinement: Confinement, folder: Path, readable: Collection[Path]) -> Confinement:
        """Return `confinement` with git's settings for jobs in force. Their files go into `folder`."""
        overrides = folder / "config"
        overrides.write_bytes(config_text(job_settings(self._settings, may_sign=False, may_log_in=False)))
        logins = [(key, value) for _, key, value in self._settings if holds_login(key, value)]
        hidden = []
        if any(self._reaches_http(*login, confinement) for login in logins):
            hidden = [p for p in self._programs.speaking_http() if not any(map(p.is_relative_to, readable))]
        if confinement.mechanism.name == "bubblewrap":
            # Unless it finds a program in a transport's place, git goes on to look along PATH.
            write_program(refusal := folder / "refusal", _REFUSAL)
            shown = dict(self._filtered_copies(overrides, confinement)) | dict.fromkeys(hidden, refusal)
            confinement = replace(confinement, stand_ins={**confinement.stand_ins, **shown})
            needs_wrapper = bool(hidden)
        else:  # Git does not start with a configuration that it may not read. But most commands keep PATH.
            needs_wrapper = bool(logins) or any(no_signing(self._settings))
        if not confinement.mechanism.nests_rules:  # Landlock cannot hide a socket.
            confinement = confinement.allowing(Access.NONE, self._using_ssh_agents(logins, readable))
        if not needs_wrapper:
            return confinement
        emptied = [key for key, _ in logins if key.startswith("http.")]
        variables = {**confinement.variables, **self._programs.wrap(folder, overrides, emptied, hidden)}
        confinement = confinement.allowing(Access.NONE, hidden)
        return replace(confinement, wrappers=folder / "bin", variables=variables)

    def _using_ssh_agents(self, logins: Iterable[Setting], readable: Collection[Path]) -> Iterator[Path]:
        """Yield the program of each SSH command that names an agent's socket."""
        for words in (self._words(key, value) for key, value in logins if key == "core.sshcommand"):
            sockets = (path for path in self._paths_in(words) if path.is_socket())
            if any(not any(map(path.is_relative_to, readable)) for path in sockets):
                yield from self._programs.named(words[0])

    def _reaches_http(self, key: str, value: str, confinement: Confinement) -> bool:
        """Return whether git could send this login to a server, despite what `confinement` hides."""
        if not re.fullmatch(LOGIN_COMMANDS, key):
            return True
        if not value or key == "core.sshcommand":
            return False
        words = self._words(key, value)
        match Path(words[0]).name:
            case "git-credential-cache":  # This and the next are built into git.
                return True
            case "git-credential-store" if len(words) == 1:
                return False
            case "git-credential-store":
                needed = list(self._paths_in(words[1:]))
            case "gh":
                return "GH_CONFIG_DIR" not in confinement.variables
            case _:
                needed = self._programs.named(words[0])
        return not needed or any(confinement.access_to(path) is not Access.NONE for path in needed)

    def _words(self, key: str, value: str) -> list[str]:
        """Return the words of the command that a setting names."""
        command = Template(value.removeprefix("!")).safe_substitute(self._env)
        if key.endswith(".helper") and not value.startswith(("!", "/")):
            command = f"git-credential-{command}"
        words = [command]
        with suppress(ValueError):
            words = shlex.split(command) or words
        return [re.sub("^~(?=/)", lambda _: self._env.get("HOME", ""), words[0]), *words[1:]]

    def _paths_in(self, words: Sequence[str]) -> Iterator[Path]:
        # The second reading finds a path inside a word, as in "password=$(cat ~/.token)".
        for name in {word.rpartition("=")[2] for word in (*words, *_WORD.findall(" ".join(words)))}:
            if name.startswith(("/", "~/")):
                yield Path(os.path.realpath(Path(self._env.get("HOME", "/"), name.removeprefix("~/"))))

    def _is_only_for_logins(self, path: Path, *, is_whole: bool) -> bool:
        """A helper's command may also name programs that jobs need, such as `sh`, `gh` or `aws`."""
        if os.path.isdir(path) or path.is_relative_to("/dev") or path in self._origins:  # noqa: PTH112
            return False
        if not (os.path.isfile(path) and os.access(path, os.X_OK)):  # noqa: PTH113
            return True
        if re.search("credential|askpass", path.name):
            return True
        with suppress(OSError), path.open("rb") as file:
            return file.read(2) == b"#!" and (is_whole or not self._programs.named(path.name))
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
