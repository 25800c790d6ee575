import dataclasses
import json

from coordinator.views.machine.event_lines import SHAPES, event_line
from tests.support.chronicle import Chronicle, task


def test_each_public_key_is_still_a_field_of_its_event():
    for kind, shape in SHAPES.items():
        own = {field.name: field.type for field in dataclasses.fields(kind)}
        inner = {
            f.name
            for each in own.values()
            if dataclasses.is_dataclass(each)
            for f in dataclasses.fields(each)
        }
        renamed = {
            public for field, public in (("cause", "reason"), ("by", "agent")) if field in {*own, *inner}
        }
        assert set(shape.keys.split()) <= own.keys() | inner | renamed


def test_a_line_is_flat_and_has_every_key():
    batch = Chronicle([task("a")])
    batch.park("a", "It failed.\n\x1b[2J\udcff")
    line = event_line(batch.entries[-1])
    assert line.isascii() and line[:-1].isprintable()
    assert json.loads(line) == {
        "serial": 4,
        "time": "2027-01-15T08:00:00.000+00:00",
        "event": "child_parked",
        "task_id": "a",
        "reason": "qa_failed",
        "detail": "It failed.\n\x1b[2J\udcff",
        "log": "/logs/a.log",
    }
