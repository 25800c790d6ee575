"""Writing to standard output and standard error. A closed terminal or pipe must not end a batch."""

import errno
import os
import sys
from contextlib import suppress
from typing import IO, AnyStr, TextIO

from lanes.text import printable


def open_closed_streams() -> None:
    """After `<&-` or `>&-`, the stream is None, and the next file opened would take its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))


def send(stream: IO[AnyStr], text: AnyStr) -> None:
    """Write and flush. Raises `OSError`, unless the cause is that the reader has gone."""
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        if error.errno not in (errno.EIO, errno.EPIPE):
            raise
        # Otherwise Python would fail to flush the stream at exit, and turn the exit status into 120.
        os.dup2(null := os.open(os.devnull, os.O_WRONLY), stream.fileno())
        os.close(null)


def try_send(stream: TextIO, text: str) -> None:
    """Like `send`, but ignores every error: it is better to lose progress lines than the work."""
    with suppress(OSError):
        send(stream, text)


def has_person() -> bool:
    """Return whether someone at a terminal can see a question and answer it."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def say(text: str) -> None:
    """Print progress on standard error."""
    try_send(sys.stderr, f"{printable(text)}\n")


def show(text: str) -> None:
    """Print a result on standard output."""
    send(sys.stdout, f"{printable(text)}\n")
