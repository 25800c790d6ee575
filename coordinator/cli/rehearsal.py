"""`laneway plan --rehearse`."""

from functools import partial

from coordinator.actions.rehearsal import Outcome, Rehearsal, rehearse
from coordinator.cli.trials import evidence, until_signal
from coordinator.faces.streams import say
from coordinator.preparation.proposal import Proposal
from lanes.text import one_line


def run_rehearsal(proposal: Proposal) -> Rehearsal:
    say("Rehearsing: set-up and every check run on the base, in a scratch checkout.")
    return until_signal(partial(rehearse, proposal))


def rehearsal_text(rehearsal: Rehearsal) -> str:
    lines = ["", f"Rehearsal on {rehearsal.base[:12]}", *evidence(rehearsal.setup_failure)]
    for each in rehearsal.checks:
        outcome, owner = each.outcome.replace("_", " "), each.task_id or "guard_checks"
        lines.append(f"  {outcome:12} {each.seconds:6.1f} s  {owner}: {one_line(each.command)}")
        if each.outcome is Outcome.CANNOT_START or (each.outcome is Outcome.FAILS and not each.task_id):
            lines += evidence(each.detail, each.log)
    warnings = [f"Warning: {warning}" for warning in rehearsal.warnings]
    return "\n".join([*lines, *(warnings or ["Every task's checks start, and fail until it is done."])])
