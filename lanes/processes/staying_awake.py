"""Keeping a Mac from sleeping while jobs run."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def staying_awake() -> Iterator[None]:
    """Prevent idle sleep on macOS, until the block ends or this process is killed."""
    with ExitStack() as stack:
        if sys.platform == "darwin":
            with suppress(OSError):  # A run goes on without it.
                caffeinate = subprocess.Popen(
                    ["caffeinate", "-i", "-w", str(os.getpid())],  # With -w, it exits when this process does.
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    start_new_session=True,  # Or Ctrl-C would end it while the run is still stopping.
                )
                stack.enter_context(caffeinate)
                stack.callback(caffeinate.kill)
        yield
