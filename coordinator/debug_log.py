"""The debug log: each git command, process and stored event. It goes to a file, and `--verbose` shows it.

Every package writes to the logger `laneway`. Nothing logs what an agent or a check has printed.
"""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from lanes.secrets import URL_PASSWORD, Secrets
from lanes.text import one_line

MAX_BYTES = 10_000_000
_SHORTEST_SECRET = 6
_HARMLESS = re.compile(r"PATH|LANG|LC_\w+|TERM|COLORTERM|TZ|USER|LOGNAME|HOSTNAME")

log = logging.getLogger("laneway")


def environment_values(env: Mapping[str, str]) -> Secrets:
    """Return every value in `env` but paths, for a log that will be sent on. Any of them may be a secret."""
    return Secrets(
        {
            part: name
            for name, value in env.items()
            if not (_HARMLESS.fullmatch(name) or (value.startswith("/") and os.path.lexists(value)))
            for part in (value.strip(), *URL_PASSWORD.findall(value))
            if len(part) >= _SHORTEST_SECRET
        }
    )


class _WithoutSecrets(logging.Formatter):
    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__("%(asctime)s %(module)s: %(message)s")
        self._values = environment_values(env)

    def format(self, record: logging.LogRecord) -> str:
        text = self._values.mask(super().format(record))
        return text if text.isprintable() and len(text) <= 2000 else one_line(text, 2000)


class _File(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        Path(self.baseFilename).touch(0o600)  # The settings' commands are in it.
        return super()._open()

    def shouldRollover(self, record: logging.LogRecord) -> bool:
        """Quicker than its parent's, which formats each record twice."""
        return self.stream is not None and self.stream.tell() >= MAX_BYTES

    def handleError(self, record: logging.LogRecord) -> None:
        """A log that cannot be written must not disturb the run."""


class _Verbose(logging.Handler):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self._write = write

    def emit(self, record: logging.LogRecord) -> None:
        self._write(self.format(record))


def be_verbose(write: Callable[[str], None]) -> None:
    if not is_verbose():
        _add(_Verbose(write))


def is_verbose() -> bool:
    return any(isinstance(handler, _Verbose) for handler in log.handlers)


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """When the file is full it becomes `NAME.1`, in place of the one before."""
    _add(handler := _File(path, maxBytes=MAX_BYTES, backupCount=1, encoding="utf-8", delay=True))
    try:
        yield
    except Exception as error:
        log.debug("ended with %s", type(error).__name__)
        raise
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()


def _add(handler: logging.Handler) -> None:
    handler.setFormatter(_WithoutSecrets(os.environ))
    log.propagate = False  # The handlers of a program that uses the API would not hide secrets.
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
