"""A batch's tmux windows.

Laneway only opens windows. Each closes when its own program ends, so it never closes the wrong one.
A pane option says what a window shows, since people rename and move them.
"""

import os
import subprocess
import sys
from collections.abc import Collection
from dataclasses import dataclass

from coordinator.batch.layout import Layout
from coordinator.batch.runner_lock import has_runner
from coordinator.batch.state import RUNNING, BatchState, ChildState
from coordinator.refusal import Reason, Refusal, State
from kernel.locks import file_lock
from lanes.text import one_line

MAX_PARKED = 20
_OPTION = "@laneway"


@dataclass(frozen=True)
class Window:
    task_id: str | None
    """None for the live view."""
    is_parked: bool = False


@dataclass(frozen=True)
class Tabs:
    """Every method blocks, and raises `Refusal`."""

    layout: Layout
    session: str
    """As a target for tmux."""

    @classmethod
    def for_caller(cls, layout: Layout) -> "Tabs":
        """In the caller's tmux session, or else in one of the batch's own."""
        if os.environ.get("TMUX"):
            pane = ("-t", os.environ["TMUX_PANE"]) if os.environ.get("TMUX_PANE") else ()
            return cls(layout, cls(layout, "")._tmux("display-message", "-p", *pane, "#{session_id}"))
        # Two repositories may have one slug. With `=`, tmux takes no longer name for it.
        return cls(layout, f"=laneway-{layout.slug.replace('.', '_')}-{layout.key[:4]}")

    def wanted(self, state: BatchState) -> list[Window]:
        """The tasks' windows."""
        states = state.shown_states() if has_runner(self.layout) else {}
        running = [Window(task_id) for task_id, state in states.items() if state in RUNNING]
        return [*running, *(Window(task_id, is_parked=True) for task_id in self.parked(state)[:MAX_PARKED])]

    @staticmethod
    def parked(state: BatchState) -> list[str]:
        """Those with a lane to open a shell in."""
        tasks = state.tasks.items()
        return [name for name, task in tasks if task.shown_state is ChildState.NEEDS_HUMAN and task.lane]

    def open(self, windows: Collection[Window]) -> list[str]:
        """Open those of `windows` that the session lacks, and return their names."""
        with file_lock(self.layout.state / "tabs.lock"):
            marks, opened = self._marks(), list[str]()
            for window in windows:
                # A window that shows a task's logs becomes its shell when it parks.
                if not {self._mark(window), self._mark(Window(window.task_id))} & set(marks or ()):
                    self._open(window, has_session=marks is not None or bool(opened))
                    opened.append(self._name(window))
            return opened

    def become_parked(self, task_id: str) -> bool:
        """For a task's own window. False if the task still has a shell from when it last parked."""
        window, pane = Window(task_id, is_parked=True), os.environ["TMUX_PANE"]
        with file_lock(self.layout.state / "tabs.lock"):
            if self._mark(window) in (self._marks(but=pane) or ()):
                return False
            self._tmux("set-option", "-p", "-t", pane, _OPTION, self._mark(window))
            self._tmux("rename-window", "-t", pane, self._name(window))
            return True

    def _open(self, window: Window, *, has_session: bool) -> None:
        where = (
            ("new-window", "-t", f"{self.session}:")
            if has_session
            else ("new-session", "-s", self.session[1:])
        )
        program = (sys.executable, "-I", "-m", "coordinator.cli.tab", self.layout.slug, window.task_id or "")
        # With no folder named, it starts in that of this call. tmux would expand a `#` in a name.
        pane = self._tmux(*where, "-d", "-P", "-F", "#{pane_id}", "-n", self._name(window), *program)
        # The window may have closed already.
        self._tmux("set-option", "-p", "-t", pane, _OPTION, self._mark(window), may_fail=True)
        self._tmux("set-option", "-p", "-t", pane, "remain-on-exit", "off", may_fail=True)

    def _marks(self, but: str = "") -> list[str] | None:
        """None if there is no such session."""
        panes = self._tmux(
            "list-panes", "-s", "-t", f"{self.session}:", "-F", f"#{{pane_id}} #{{{_OPTION}}}", may_fail=True
        )
        pairs = (line.partition(" ") for line in panes.splitlines())
        return [mark for pane, _, mark in pairs if pane != but] if panes else None

    def _mark(self, window: Window) -> str:
        return f"{self.layout.key}/{window.task_id or ''}{'/parked' * window.is_parked}"

    def _name(self, window: Window) -> str:
        return f"{window.task_id or self.layout.slug}{' (parked)' * window.is_parked}"

    def _tmux(self, *args: str, may_fail: bool = False) -> str:
        instead = (
            f"`laneway status {self.layout.slug} --watch` and `laneway logs -f` show the same without it."
        )
        try:
            ran = subprocess.run(
                ["tmux", *args],
                cwd=self.layout.location.root,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
            )
        except FileNotFoundError:
            raise Refusal(Reason.INVALID_REQUEST, "tmux is not on PATH.", f"Install it. {instead}") from None
        if ran.returncode and not may_fail:
            detail = f"`tmux {args[0]}` failed: {one_line(ran.stderr, 400)}"
            raise Refusal(Reason.IO_ERROR, detail, f"Use tmux 3.0 or newer. {instead}", state=State.FAILED)
        return ran.stdout.strip()
