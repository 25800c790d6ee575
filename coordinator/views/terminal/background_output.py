"""Standard output and standard error that never block, so that no reader can hold up a batch."""

import errno
import fcntl
import io
import os
import select
import signal
import sys
import tempfile
import termios
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

MAX_IN_MEMORY = 1 << 20
STUCK_SECONDS = 2.0
"""The seconds after which a reader that takes nothing counts as stuck."""


class Writer:
    """Writes to a descriptor from a thread. What the reader has yet to take waits in a temporary file."""

    def __init__(self, descriptor: int) -> None:
        self.error: OSError | None = None
        """Why some of the output was lost."""
        self._descriptor = descriptor
        self._changed = threading.Condition()
        self._backlog = self._new_backlog()
        self._is_writing = False
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def is_behind(self) -> bool:
        return self._is_writing or self._taken < self._stored

    def put(self, data: bytes) -> None:
        with self._changed:
            try:
                self._backlog.seek(self._stored)
                self._backlog.write(data)
                self._backlog.flush()
                self._stored += len(data)
            except OSError as error:
                self.error = error
                self._clear()
            self._changed.notify_all()

    def wait(self, timeout: float | None) -> None:
        """Wait until all is written, or the reader has taken nothing for `timeout` seconds."""
        with self._changed:
            while self.is_behind:
                unread = self._unread()
                if not self._changed.wait(timeout) and self._unread() == unread:
                    return

    def _unread(self) -> bytes | None:
        """How much a pipe holds. This shows a slow reader long before it has made room for another write."""
        with suppress(OSError):
            return fcntl.ioctl(self._descriptor, termios.FIONREAD, bytes(4))
        return None

    def _run(self) -> None:
        # Signals are for the main thread. And under `stty tostop`, SIGTTOU would stop a background job.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while True:
            try:
                self._write(self._take())
            except OSError as error:
                self.error = error
            with self._changed:
                self._is_writing = False
                self._changed.notify_all()

    def _take(self) -> bytes:
        """The next whole lines that fit in one atomic write, so that giving up cuts no line in two."""
        with self._changed:
            self._changed.wait_for(lambda: self.is_behind)
            self._is_writing = True
            try:
                self._backlog.seek(self._taken)
                data = self._backlog.read(select.PIPE_BUF)
            except OSError:
                self._clear()
                raise
            data = data[: data.rfind(b"\n") + 1] or data
            self._taken += len(data)
            if self._taken == self._stored:
                self._clear()
            return data

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:  # Another program that shares the descriptor has made it non-blocking.
                select.select([], [self._descriptor], [])

    def _clear(self) -> None:
        with suppress(OSError):
            self._backlog.close()
        self._backlog = self._new_backlog()

    def _new_backlog(self) -> "tempfile.SpooledTemporaryFile[bytes]":
        self._taken = self._stored = 0
        return tempfile.SpooledTemporaryFile(MAX_IN_MEMORY)


class _Stream(io.RawIOBase):
    def __init__(self, descriptor: int, writer: Writer) -> None:
        self._descriptor = descriptor
        self._writer = writer

    def write(self, data: "ReadableBuffer") -> int:
        self._writer.put(data := bytes(data))
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)


_writers: dict[int, Writer] = {}
_signals: list[threading.Event] = []


def write_in_background() -> None:
    """Replace `sys.stdout` and `sys.stderr`. The program must call `finish_output` before it exits."""
    if _writers:
        return
    _writers[1] = Writer(1)
    # After `2>&1` they share a writer, which keeps their lines in order.
    _writers[2] = _writers[1] if os.path.sameopenfile(1, 2) else Writer(2)
    sys.stdout, sys.stderr = _replacement(sys.stdout, 1), _replacement(sys.stderr, 2)


def give_up_on_readers_after(signalled: threading.Event) -> None:
    """Stop waiting for stuck readers once `signalled` is set, even if the exit status does not show it."""
    _signals.append(signalled)


def is_behind(stream: TextIO) -> bool:
    """Whether its reader has yet to take some of what was written."""
    writer = _writers.get(stream.fileno())
    return writer is not None and writer.is_behind


def finish_output(*, is_interrupted: bool) -> None:
    """Wait for the readers. A stuck reader is waited for only on standard output, and until a signal."""
    if not _writers:
        return
    results, progress = _writers[1], _writers[2]
    if not (is_interrupted or any(event.is_set() for event in _signals)):
        with suppress(KeyboardInterrupt):
            results.wait(None)
    with suppress(KeyboardInterrupt):
        results.wait(STUCK_SECONDS)
        if progress is not results:
            if (error := results.error) and error.errno not in (errno.EIO, errno.EPIPE):
                sys.stderr.write(f"warning: some output was lost ({error.strerror}). See `laneway status`.\n")
            progress.wait(STUCK_SECONDS)


def _replacement(stream: TextIO, descriptor: int) -> TextIO:
    stream.flush()
    raw = _Stream(descriptor, _writers[descriptor])
    return io.TextIOWrapper(raw, stream.encoding, stream.errors, write_through=True)  # type: ignore[type-var]
