"""Writing into the user's checkout, for the commands that are asked to."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from coordinator.refusal import Reason, Refusal, State


def write_new(path: Path, text: str) -> bool:
    """False if something is at `path` already, even a link to nothing. Raises `Refusal`."""
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
        try:
            path.write_text(text, "utf-8")
        except OSError:
            path.unlink()  # The next try would keep half a file.
            raise
    except OSError as error:
        raise Refusal(
            Reason.IO_ERROR,
            f"{path} cannot be written: {error}",
            "Fix what the message names, and run this again.",
            state=State.FAILED,
        ) from error
    return True


def replace_file(path: Path, text: str) -> None:
    """For a command whose job is to change the file. It is whole before and after. Raises `Refusal`."""
    path = Path(os.path.realpath(path))
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        if os.path.lexists(scratch):  # From a killed command. In a container, each has the same process id.
            scratch.unlink()
        write_new(scratch, text)
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()


def edit_file(path: Path, edit: Callable[[str], str]) -> None:
    """Replace a file's text with what `edit` makes of it. Raises `Refusal`.

    The file keeps its BOM and its CRLF line ends, and `edit` sees neither.
    """
    old = path.read_bytes().decode()
    new = edit(old.removeprefix("\ufeff").replace("\r\n", "\n"))
    line_end = "\r\n" if "\r\n" in old else "\n"
    replace_file(path, "\ufeff" * old.startswith("\ufeff") + new.replace("\n", line_end))
