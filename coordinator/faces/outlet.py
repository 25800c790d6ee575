"""Writing to someone who may have left. A closed terminal or pipe must not end a batch."""

import errno
import os
from contextlib import suppress
from typing import TextIO


def send(stream: TextIO, text: str) -> None:
    """Raises `OSError` unless the fault is that nobody reads any more."""
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        if error.errno not in (errno.EIO, errno.EPIPE):
            raise
        # Otherwise Python would fail to flush the stream at exit, and turn the exit status into 120.
        os.dup2(null := os.open(os.devnull, os.O_WRONLY), stream.fileno())
        os.close(null)


def offer(stream: TextIO, text: str) -> None:
    """For progress, which is better lost than the work that it tells of."""
    with suppress(OSError):
        send(stream, text)
