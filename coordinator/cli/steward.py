"""`lane-steward provision`, `list` and `release`."""

from collections.abc import Iterator, Sequence

import click
from rich.filesize import decimal

from coordinator.actions.steward import LaneReport, list_lanes, provision_lanes, release_lanes
from coordinator.cli.arguments import slug_argument, task_argument
from coordinator.cli.output import json_option, show_result

_tasks_argument = task_argument("tasks", nargs=-1, metavar="[TASK]...")


@click.command(epilog="Example: lane-steward provision parser --json > offers.json")
@slug_argument
@_tasks_argument
@json_option
def provision(slug: str, tasks: tuple[str, ...], as_json: bool) -> None:
    """Make the lanes that a run with `--steward external` has asked for, and print the offers."""
    offers = provision_lanes(slug, tasks)
    lines = [f"{offer.task_id}  {offer.path}" for offer in offers]
    show_result(as_json, offers, lines or [f"{slug} is waiting for no lane."])


@click.command("list", epilog="Example: lane-steward list parser")
@slug_argument
@_tasks_argument
@json_option
def list_(slug: str, tasks: tuple[str, ...], as_json: bool) -> None:
    """Show each lane and each checkout that the queue keeps, its disk use, and whether it can be released."""
    lanes = list_lanes(slug, tasks)
    show_result(as_json, lanes, _table(lanes))


@click.command(epilog="Example: lane-steward release parser")
@slug_argument
@_tasks_argument
@json_option
def release(slug: str, tasks: tuple[str, ...], as_json: bool) -> int:
    """Remove the lanes whose work has landed and that have not changed since. Branches stay.

    Without a TASK, the checkouts that the queue keeps go too.
    Exits 1 if the lane of a TASK that you named has to stay.
    """
    lanes = release_lanes(slug, tasks)
    show_result(as_json, lanes, _table(lanes))
    return int(bool(tasks) and not all(lane.released for lane in lanes))


def _table(lanes: Sequence[LaneReport]) -> Iterator[str]:
    if not lanes:
        yield "No lanes."
    width = max((len(lane.task_id) for lane in lanes), default=0)
    for lane in lanes:
        verdict = "released" if lane.released else lane.detail and f"stays: {lane.detail}"
        size = decimal(lane.disk_bytes)
        yield f"{lane.task_id:{width}}  {lane.state:11}  {size:>9}  {verdict or 'safe to release'}"
        if not lane.released:
            yield f"{'':{width}}  {lane.path}"
