import json
from pathlib import Path

import pytest

from coordinator.readers.offers import read_offers
from coordinator.refusal import Reason
from tests.support.plans import refused, write


def test_offers_map_tasks_to_absolute_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    offers = [{"task_id": "a", "path": "/lanes/ä b"}, {"task_id": "b", "path": "here"}]
    file = write(tmp_path, "sub/offers.json", json.dumps(offers).encode("utf-8-sig"))
    assert read_offers(file) == {"a": Path("/lanes/ä b"), "b": tmp_path / "here"}
    assert read_offers(write(tmp_path, "none.json", "[]")) == {}


@pytest.mark.parametrize(
    ("offers", "fault"),
    [
        (None, "does not exist"),
        ({"a": "/x"}, "must be a list of offers, not a table"),
        ([{"task_id": "a"}], "offer 1: path: is missing"),
        ([{"task_id": "a", "path": "/\0"}], "offer 1: path: '/\\x00' has a NUL character"),
        (
            [{"task_id": "a", "path": path} for path in ("/x", "/y")],
            "offer 2: task_id: 'a' is offered two lanes",
        ),
    ],
)
def test_faulty_offers_are_refused(tmp_path, offers, fault):
    file = tmp_path / "offers.json"
    if offers:
        file.write_text(json.dumps(offers))
    assert refused(Reason.SETTINGS_INVALID, read_offers, file).detail == f"{file}: {fault}"
