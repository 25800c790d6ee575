"""A real terminal to type into and read from: tmux, with a server of its own."""

import re
import shlex
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.project import eventually


class Terminal:
    def __init__(self, socket, env):
        self._argv = ["tmux", "-u", "-f", "/dev/null", "-S", socket]
        self._env = env

    def tmux(self, *args, check=True):
        argv = list(map(str, [*self._argv, *args]))
        return subprocess.run(argv, env=self._env, check=check, capture_output=True, text=True).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, line):
        self.press("-l", line)
        self.press("Enter")

    def run(self, *argv, then=""):
        """On a clean screen. `exit_status` waits for its end."""
        self.press("-R")
        self.tmux("clear-history")
        self.type(f'clear; {shlex.join(map(str, argv))} {then}; echo "exit=$?."')

    def exit_status(self):
        return int(eventually(lambda: re.search(r"exit=(\d+)\.", self.screen()), "the command's end")[1])

    def screen(self, *, colours=False):
        return self.tmux("capture-pane", "-p", *(["-e"] if colours else []))

    def everything(self):
        """With what has scrolled away, and long lines whole."""
        return self.tmux("capture-pane", "-p", "-J", "-S", "-")

    def wait_for(self, *patterns, colours=False):
        """The first screen that shows them all."""
        seen = ""

        def shows_all():
            nonlocal seen
            seen = self.screen(colours=colours)
            return all(re.search(pattern, seen) for pattern in patterns)

        try:
            eventually(shows_all)
        except AssertionError:
            raise AssertionError(f"{patterns} never showed. The last screen:\n{seen}") from None
        return seen

    def close(self):
        """As when its window is closed."""
        self.tmux("kill-server", check=False)


@contextmanager
def open_terminal(cwd, env, columns=80, rows=24):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        terminal = Terminal(Path(folder) / "tmux", {**env, "SHELL": "/bin/sh"})
        shell = ["env", f"PATH={env['PATH']}", "PS1=$ ", "HISTFILE=", "bash", "--norc"]
        terminal.tmux("new-session", "-d", "-x", columns, "-y", rows, "-c", cwd, *shell)
        try:
            terminal.wait_for(r"\$")
            yield terminal
        finally:
            terminal.close()
