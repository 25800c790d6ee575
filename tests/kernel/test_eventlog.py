import contextlib
import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from kernel.eventlog import FORMAT_VERSION, EventLog, StoreCorrupt, stored_as


@stored_as("Spoken")
class Said:
    text: str
    times: int = 1


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.sqlite"


def opened(path, kinds=(Said,)):
    return contextlib.closing(EventLog(path, kinds))


def write(path, *events, **options):
    with opened(path, **options) as log:
        return log.append(*events)


def read(path, after=0, **options):
    with opened(path, **options) as log:
        return [entry.event for entry in log.read(after)]


def test_events_come_back_in_order_whatever_their_text(path):
    events = [Said("plain"), Said("nul \0, quote ', Zoë", 2), Said(os.fsdecode(b"not \xff UTF-8"))]
    assert [entry.serial for entry in write(path, *events)] == [1, 2, 3]
    assert read(path) == events
    assert read(path, after=2) == events[2:]


def test_events_are_frozen_values():
    @stored_as("Sung")
    class Sung:
        text: str
        times: int = 1

    assert {Said("a"), Said("a", 1)} == {Said(times=1, text="a")}
    assert Said("a") not in (Said("a", 2), Said("b"), Sung("a"), None)
    assert repr(Said("a")) == "Said(text='a', times=1)"
    with pytest.raises(AttributeError):
        Said("a").times = 2


def test_an_append_is_all_or_nothing(path):
    with opened(path) as log:
        with pytest.raises(TypeError):
            log.append(Said("first"), Said(object()))
        assert [entry.serial for entry in log.append(Said("second"))] == [1]
    assert read(path) == [Said("second")]


def test_writers_at_the_same_time_lose_nothing(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: write(path, Said("first", n), Said("second", n)), range(20)))
    events = read(path)
    assert sorted(each.times for each in events[::2]) == list(range(20))
    assert events[1::2] == [Said("second", each.times) for each in events[::2]]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM events WHERE serial = 1",
        "UPDATE events SET body = replace(body, 'one', 'won')",
        "UPDATE events SET kind = 'Sung'",
        "DROP TABLE events",
        "PRAGMA user_version = 0",
    ],
)
def test_a_changed_row_is_found(path, statement):
    write(path, Said("one"), Said("two"))
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)
    with pytest.raises(StoreCorrupt) as raised:
        read(path)
    assert not raised.value.newer


@pytest.mark.parametrize("size", [0, 1, 100, 4096, 8192, 10_000])
def test_a_truncated_file_is_refused(path, size):
    write(path, *(Said("long " * 100, n) for n in range(30)))
    os.truncate(path, size)
    with pytest.raises(StoreCorrupt):
        read(path)


@pytest.mark.parametrize(("version", "kinds"), [(FORMAT_VERSION + 1, (Said,)), (FORMAT_VERSION, ())])
def test_a_newer_format_or_kind_is_refused_and_left_as_it_is(path, version, kinds):
    write(path, Said("one"))
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {version}")
    before = path.read_bytes()
    with pytest.raises(StoreCorrupt) as raised:
        read(path, kinds=kinds)
    assert raised.value.newer
    assert path.read_bytes() == before


def test_an_event_is_read_back_after_its_class_was_renamed(path):
    @stored_as("Spoken")
    class Uttered:
        text: str

    write(path, Said("one"))
    assert read(path, kinds=(Uttered,)) == [Uttered("one")]


def test_what_a_killed_writer_left_beside_a_deleted_store_is_not_taken_in(path, tmp_path):
    with opened(path) as log:
        log.append(Said("old"))
        shutil.copy(f"{path}-wal", tmp_path / "kept")
    path.unlink()
    shutil.copy(tmp_path / "kept", f"{path}-wal")
    (tmp_path / "log.sqlite.new").write_bytes(b"half made")
    assert read(path) == []


def test_a_fault_of_the_disk_is_not_called_corruption(tmp_path):
    (tmp_path / "gone").touch()
    with pytest.raises(OSError, match="gone"):
        write(tmp_path / "gone" / "log.sqlite")


def test_every_connection_flushes_the_drives_cache_on_macos(path, monkeypatch):
    settings = []

    class Watched(sqlite3.Connection):
        def close(self):
            settings.append(self.execute("PRAGMA fullfsync").fetchone())
            super().close()

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Watched))
    with opened(path) as log:
        log.append(Said("hello"))
    assert settings == [(1,), (1,)]
