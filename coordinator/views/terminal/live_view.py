"""The live view: the board, redrawn in place at the foot of a terminal, under the lines that stay."""

import io
import time
from collections.abc import Iterable, Iterator
from typing import NoReturn, TextIO

import trio
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.live import Live
from rich.segment import Segment, Segments
from rich.style import Style

from coordinator.batch.events import Event
from coordinator.batch.state import BatchState
from coordinator.views.history import History
from coordinator.views.styles import Line, pieces_of, wrapped
from coordinator.views.terminal.background_output import is_behind
from coordinator.views.terminal.board import Board
from coordinator.views.terminal.progress import Progress
from coordinator.views.terminal.streams import try_send
from kernel.eventlog import Entry

_SECONDS_BETWEEN_FRAMES = 0.2
_TICK = 1.0
_STAMP_WIDTH = len("00:00:00 ")


class LiveView:
    def __init__(self, terminal: TextIO, history: History) -> None:
        """`history` may hold the batch's past, and gets the rest through `on_event`."""
        self._terminal = terminal
        self._history = history
        self._board = Board(history)
        self._progress = Progress()
        self._lasting: list[Line] = []
        self._changed = trio.Event()
        # rich draws into memory, so that a frame goes out in one piece.
        self._drawn = io.StringIO()
        self._console = Console(file=self._drawn, force_terminal=True, force_interactive=True)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def on_event(self, entry: Entry[Event], state: BatchState) -> None:
        self._history.on_event(entry, state)
        self._lasting += self._progress.lasting_lines(entry, state)
        self._changed.set()

    async def run(self) -> NoReturn:
        """Draws nothing until there is a batch. Once cancelled, it leaves only the lines that stay."""
        if not self._history.run_starts:
            await self._changed.wait()
        try:
            self._live.start()
            # A hidden cursor would stay so after Ctrl-Z, a kill, or an exit while the terminal is stopped.
            self._console.show_cursor()
            while True:
                # A terminal that is stopped gets no frames that would be stale when it resumes.
                if self._lasting or not is_behind(self._terminal):
                    self._draw()
                    self._flush()
                await trio.sleep(_SECONDS_BETWEEN_FRAMES)
                with trio.move_on_after(_TICK - _SECONDS_BETWEEN_FRAMES):
                    await self._changed.wait()
        finally:
            self._live.stop()

    def close(self) -> None:
        self._print_lasting()
        self._flush()

    def _draw(self) -> None:
        if self._changed.is_set():
            self._changed = trio.Event()
            self._board.update()
        width, height = self._console.size
        frame = self._board.frame(time.time(), width, max(height - 2, 2))
        self._live.update(Segments(_segments(frame, width)))
        if not self._print_lasting():  # Printing redraws the frame too.
            self._live.refresh()

    def _print_lasting(self) -> bool:
        lines, self._lasting = self._lasting, []
        if lines:
            width = self._console.width
            rows = (row for line in lines for row in wrapped(line, width, _STAMP_WIDTH))
            self._console.print(Segments(_segments(rows, None)), crop=False)
        return bool(lines)

    def _flush(self) -> None:
        try_send(self._terminal, self._drawn.getvalue())
        self._drawn.seek(0)
        self._drawn.truncate()


def _segments(lines: Iterable[Line], width: int | None) -> Iterator[Segment]:
    """Segments are cheap to draw, and unlike strings are never read as markup."""
    for line in lines:
        room = width
        for text, tone in pieces_of(line):
            if room is not None and (room := room - cell_len(text)) < 0:
                cut = set_cell_size(text + "  ", max(room + cell_len(text) - 1, 0)) + "…"
                yield Segment(cut, Style.parse(tone))
                break
            yield Segment(text, Style.parse(tone))
        yield Segment.line()
