"""A proposal as plain text: all that a person authorizes."""

from coordinator.proposal import Proposal
from coordinator.settings import AUTHORIZED


def plan_text(proposal: Proposal) -> str:
    lines = [f"{proposal.plan.slug}: {proposal.plan.title}"]
    for task in proposal.plan.tasks:
        lines += [f"\n{task.id}: {task.intent.goal}", f"  scope: {', '.join(task.intent.scope)}"]
        lines += [f"  check: {descriptor}" for descriptor in task.intent.descriptors]
    settings = proposal.settings.model_dump(exclude_defaults=True)
    lines += ["", *(f"{key}: {value}" for key, value in settings.items() if key in AUTHORIZED)]
    return "\n".join([*lines, f"digest: {proposal.digest}"])
