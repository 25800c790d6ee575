"""`laneway clean`."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

import click

from coordinator.actions.clean import Cleaned
from coordinator.actions.clean import clean as clean_batch
from coordinator.cli.arguments import slug_argument
from coordinator.cli.output import json_option, show_result
from coordinator.refusal import Reason, Refusal
from coordinator.views.terminal.streams import has_person, say
from coordinator.views.wording import count
from kernel.policy import audit_branch


@click.command(epilog="Example: git pull && laneway clean parser")
@slug_argument
@click.option("--yes", is_flag=True, help="Do not ask. Work that is nowhere else still stays.")
@json_option
def clean(slug: str, yes: bool, as_json: bool) -> None:
    """Once the batch is merged, remove its lanes, branches, refs and logs from this clone.

    It refuses if any work is nowhere else. Audit records that were never pushed are kept in a git bundle.
    It names the remote's branches that can go, and deletes none.
    """

    def confirm(found: Cleaned) -> None:
        if yes:
            return
        detail = f"{slug} is merged into {found.merged_into}. This removes {_things(found)}."
        if not has_person():
            raise Refusal(Reason.NOT_AUTHORIZED, detail, f"laneway clean {slug} --yes")
        say(detail)
        if not click.confirm("Remove them?", err=True):
            raise Refusal(Reason.NOT_AUTHORIZED, "You declined.", "Nothing was removed.")

    cleaned = clean_batch(slug, confirm)
    show_result(as_json, cleaned, _lines(cleaned))


def _things(cleaned: Cleaned) -> str:
    lanes, refs = count(len(cleaned.lanes), "lane"), count(len(cleaned.refs), "ref")
    return f"{lanes}, its branches ({refs} in all), and its journal and logs"


def _lines(cleaned: Cleaned) -> Iterator[str]:
    slug = cleaned.initiative
    if cleaned.merged_into is None:
        yield f"This clone has nothing of a batch {slug}."
        return
    yield f"{slug} is merged into {cleaned.merged_into}. Removed {_things(cleaned)}."
    yield "Its plan stays. Delete it, or give your next plan another name."
    if cleaned.audit_bundle:
        branch = audit_branch(slug)
        yield "Its audit records were never pushed, and are kept in a file. To get them back:"
        yield f"  {shlex.join(['git', 'fetch', cleaned.audit_bundle, f'{branch}:{branch}'])}"
    by_remote = defaultdict(list)
    for name in cleaned.remote_branches:
        remote, start, rest = name.partition("/imm-")
        by_remote[remote].append(start[1:] + rest)
    for remote, branches in by_remote.items():
        yield f"As last fetched, these can go from {remote}:"
        yield f"  {shlex.join(['git', 'push', remote, '--delete', *branches])}"
