"""A log file that keeps the start and the end of what a process printed, however much that is."""

from pathlib import Path
from types import TracebackType

from lanes.text import printable

MAX_LOG_BYTES = 10_000_000
_END_BYTES = 1_000_000
_START_BYTES = MAX_LOG_BYTES - _END_BYTES - 100  # Room for the line that marks the cut.
_TAIL_BYTES = 6000


class CappedLog:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("wb")
        self._end = bytearray()
        self.size = 0

    def write(self, chunk: bytes) -> None:
        if self.size < _START_BYTES:
            self._file.write(chunk[: _START_BYTES - self.size])
            self._file.flush()
        self.size += len(chunk)
        self._end += chunk
        del self._end[: -(_END_BYTES if self.size > _START_BYTES - _END_BYTES else _TAIL_BYTES)]

    @property
    def tail(self) -> str:
        text = printable(self._end[-_TAIL_BYTES:].decode(errors="replace")).rstrip()
        return text if self.size <= _TAIL_BYTES else "…" + text

    def __enter__(self) -> "CappedLog":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._file:
            unwritten = self.size - _START_BYTES
            if unwritten > len(self._end):
                self._file.write(f"\n[{unwritten - len(self._end)} bytes left out]\n".encode())
            if unwritten > 0:
                self._file.write(self._end[-unwritten:])
