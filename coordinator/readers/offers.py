"""Lane offers: the worktrees that an external steward made, as given to `--lane-offers`."""

from pathlib import Path

from coordinator.fields import Name, Text
from coordinator.input_faults import Fault, Faults, shown
from coordinator.readers.files import MIB, parse_json, read_text
from coordinator.readers.validation import Table, validate
from coordinator.refusal import Reason

MAX_OFFERS_BYTES = 4 * MIB


class _Offer(Table):
    task_id: Name
    path: Text


def read_offers(path: Path) -> dict[str, Path]:
    """Each task's offered lane. A relative path is taken from the current folder. Raises `Refusal`."""
    faults = Faults()
    offers: dict[str, Path] = {}
    with faults.at(str(path)):
        items = parse_json(read_text(path, MAX_OFFERS_BYTES))
        if not isinstance(items, list):
            raise Fault(f"must be a list of offers, not {shown(items)}")
        for number, item in enumerate(items, 1):
            where = f"{path}: offer {number}"
            if offer := validate(_Offer, item, faults, where):
                lane = Path(offer.path).absolute()
                if offers.setdefault(offer.task_id, lane) != lane:
                    faults.add(where, f"task_id: {offer.task_id!r} is offered two lanes")
    recovery = 'Give a file like [{"task_id": "a", "path": "/…"}], as `lane-steward provision --json` prints.'
    faults.raise_any(Reason.SETTINGS_INVALID, recovery)
    return offers
