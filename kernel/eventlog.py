"""An append-only list of events in SQLite: the storage of both the kernel stores and the journal."""

import errno
import json
import logging
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Generic, TypeVar, dataclass_transform

import msgspec

from kernel.digest import fields_of, plain
from kernel.locks import file_lock

FORMAT_VERSION = 3

E = TypeVar("E")

_ENVIRONMENT_FAULTS = {
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_PERM,
}


_TAGS: dict[type, str] = {}
# What programs and people wrote may hold part of a secret, which nothing could recognize.
_NOT_LOGGED = {"detail", "activity", "remark", "note", "text", "command", "setup", "goal"}
_NOT_LOGGED |= {"flags", "strictness"}  # As JSON, they spell a secret in another way.
_log = logging.getLogger("laneway")


@dataclass_transform(frozen_default=True)
def stored_as(tag: str) -> Callable[[type[E]], type[E]]:
    """Make a frozen dataclass whose values are stored under `tag`, whatever its name becomes."""

    def register(kind: type[E]) -> type[E]:
        _TAGS[kind] = tag
        # Each command defines every kind. Compiling these four for each would take a tenth of `status`.
        shared = {"__eq__": _equals, "__hash__": _hash, "__repr__": _repr, "__doc__": kind.__doc__ or tag}
        for name, value in shared.items():
            setattr(kind, name, value)
        return dataclass(frozen=True, eq=False, repr=False)(kind)

    return register


def _equals(event: object, other: object) -> bool:
    return type(event) is type(other) and fields_of(event) == fields_of(other)


def _hash(event: object) -> int:
    return hash(frozenset(fields_of(event).items()))


def _repr(event: object) -> str:
    shown = ", ".join(f"{name}={value!r}" for name, value in fields_of(event).items())
    return f"{type(event).__name__}({shown})"


class StoreCorrupt(Exception):
    """A store cannot be trusted: it is damaged, or a newer Laneway wrote it."""

    def __init__(self, path: Path, fault: str, *, newer: bool = False) -> None:
        super().__init__(f"{path} {fault}")
        self.path = path
        self.newer = newer


@dataclass(frozen=True)
class Entry(Generic[E]):
    serial: int
    at: float
    """Seconds since the epoch."""
    event: E


class EventLog(Generic[E]):
    """Every method raises `StoreCorrupt`, or `OSError` where the disk is at fault and the store is not."""

    def __init__(self, path: Path, kinds: Iterable[type[E]], *, fleeting: tuple[type, ...] = ()) -> None:
        """Creates the file if there is none. One thread at a time may use it.

        Events of the kinds in `fleeting` outlive the process like any other, but a power cut only once an
        event of another kind has followed them.
        """
        self.path = path
        self._fleeting = fleeting
        self._kinds = {_TAGS[kind]: kind for kind in kinds}
        with self._faults():
            if not path.exists():
                _create(path)
            self._db = _connect(path)
        try:
            self.version = self._read_version()
        except BaseException:
            self._db.close()
            raise

    def append(self, *events: E, after: int | None = None) -> list[Entry[E]]:
        """Store all of `events`, or none. With `after`, none unless that is the last entry's serial."""
        entries = []
        with self._faults(), self._db:
            can_wait = all(isinstance(event, self._fleeting) for event in events)
            self._db.execute(f"PRAGMA synchronous = {'NORMAL' if can_wait else 'FULL'}")
            self._db.execute("BEGIN IMMEDIATE")
            (last,) = self._db.execute("SELECT coalesce(max(serial), 0) FROM events").fetchone()
            for serial, event in enumerate(events if after in (None, last) else (), last + 1):
                kind, body, at = _TAGS[type(event)], json.dumps(plain(event)), time.time()
                row = (serial, at, kind, body, _checksum(kind, body))
                self._db.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?)", row)
                entries.append(Entry(serial, at, event))
        for entry in entries if _log.isEnabledFor(logging.DEBUG) else ():
            _log.debug("%s %d: %s %s", self.path.parent.name, entry.serial, *_describe(entry.event))
        return entries

    def read(self, after: int = 0) -> Iterator[Entry[E]]:
        """The entries whose serial is greater than `after`."""
        with self._faults():
            rows = self._db.execute("SELECT * FROM events WHERE serial > ? ORDER BY serial", (after,))
            for expected, (serial, at, kind, body, checksum) in enumerate(rows.fetchall(), after + 1):
                if serial != expected or checksum != _checksum(kind, body):
                    raise StoreCorrupt(self.path, f"is damaged at event {expected}")
                event = self._decode(serial, kind, body)
                if after:
                    _log.debug("read %s %d: %s %s", self.path.parent.name, serial, *_describe(event))
                yield Entry(serial, at, event)

    def close(self) -> None:
        self._db.close()

    def back_up(self) -> None:
        """Keep a store of an older format as `NAME.format-N.sqlite`."""
        if self.version < FORMAT_VERSION:
            copy = self.path.with_suffix(f".format-{self.version}.sqlite")
            with self._faults(), closing(_connect(copy)) as target:
                self._db.backup(target)

    def raise_version(self) -> None:
        with self._faults():
            self._db.executescript(f"PRAGMA synchronous = FULL; PRAGMA user_version = {FORMAT_VERSION}")
        self.version = FORMAT_VERSION

    def _read_version(self) -> int:
        with self._faults():
            found: int = self._db.execute("PRAGMA user_version").fetchone()[0]
        if found > FORMAT_VERSION:
            fault = f"has format {found}; this Laneway reads up to {FORMAT_VERSION}"
            raise StoreCorrupt(self.path, fault, newer=True)
        if found < 1:
            raise StoreCorrupt(self.path, "is empty, or no store of Laneway's")
        return found

    def _decode(self, serial: int, kind: str, body: str) -> E:
        if kind not in self._kinds:
            raise StoreCorrupt(self.path, f"has a {kind}, which this Laneway does not know", newer=True)
        try:
            return from_plain(self._kinds[kind], json.loads(body))
        except ValueError as error:
            raise StoreCorrupt(self.path, f"has an unreadable {kind} at event {serial}") from error

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_FULL:
                raise OSError(errno.ENOSPC, str(error), str(self.path)) from error
            if code in _ENVIRONMENT_FAULTS:
                raise OSError(f"{self.path}: {error}") from error
            raise StoreCorrupt(self.path, f"is damaged: {error}") from error


def _connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
    db.execute("PRAGMA fullfsync = ON")  # On macOS, a plain `fsync` leaves the data in the drive's cache.
    return db


def _create(path: Path) -> None:
    """The file appears whole. So no reader meets it half made, and an empty one is known to be damaged."""
    draft = path.with_name(f"{path.name}.new")
    path.parent.mkdir(parents=True, exist_ok=True)
    with file_lock(path.parent):
        if path.exists():
            return
        # SQLite would replay the write-ahead log of a deleted store into its successor.
        for leftover in (draft, *(Path(f"{file}-{end}") for file in (draft, path) for end in ("wal", "shm"))):
            leftover.unlink(missing_ok=True)
        with closing(_connect(draft)) as db:
            db.executescript(
                "PRAGMA journal_mode = OFF; BEGIN; CREATE TABLE events (serial INTEGER PRIMARY KEY,"
                " at REAL NOT NULL, kind TEXT NOT NULL, body TEXT NOT NULL, checksum INTEGER NOT NULL);"
                f" PRAGMA user_version = {FORMAT_VERSION}; COMMIT; PRAGMA journal_mode = WAL"
            )
        draft.rename(path)


def from_plain(kind: type[E], data: object) -> E:
    """The inverse of `plain`. Raises `ValueError`."""
    return msgspec.convert(data, kind, strict=False)  # pydantic's import would be a third of `status`.


def _describe(event: object) -> tuple[str, str]:
    """Its tag, and its simple fields with those of its parts."""
    values = (event, *filter(is_dataclass, fields_of(event).values()))
    pairs = (pair for value in values for pair in fields_of(value).items() if pair[0] not in _NOT_LOGGED)
    shown = (f"{name}={value}" for name, value in pairs if isinstance(value, str | int | float))
    return _TAGS[type(event)], " ".join(shown)


def _checksum(kind: str, body: str) -> int:
    return zlib.crc32(f"{kind} {body}".encode())
