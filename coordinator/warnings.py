"""What is worth saying before a run, and no reason to refuse it. Blocking."""

from collections.abc import Mapping

from coordinator.proposal import Proposal
from coordinator.staffing import Staff
from kernel.scope import Scope
from lanes.text import listed


def warnings_before(proposal: Proposal, staff: Mapping[str, Staff]) -> list[str]:
    settings, copies, found = proposal.settings, proposal.furnishing.copies, []
    hosts = (host for each in staff.values() for host in (each.executor, each.reviewer) if host)
    if settings.max_cost is not None and (
        silent := sorted({host.name for host in hosts if not host.reports_cost})
    ):
        found.append(
            f"--max-cost cannot count what these hosts spend, since they report no cost: {listed(silent)}"
        )
    if idle := [entry for entry in settings.copy_files if not any(map(Scope([entry]).covers, copies))]:
        found.append(f"`copy` finds no untracked file for {listed(idle)}")
    return found
