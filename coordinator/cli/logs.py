"""`laneway logs`."""

import click

from coordinator.batches import child_named, open_batch
from coordinator.cli.endings import show, slug_argument
from lanes.hosts.transcript import readable


@click.command(epilog="Example: laneway logs parser cli-carets")
@slug_argument
@click.argument("task")
def logs(slug: str, task: str) -> None:
    """Show what a child's agent, checks and reviewers printed, attempt by attempt."""
    with open_batch(slug, None) as journal:
        child_named(journal.state, task)
        for log in sorted(
            journal.layout.task_folder(task).glob("*/*.log"), key=lambda path: path.stat().st_mtime
        ):
            show(f"==> {log.parent.name}/{log.name}")
            for line in log.read_text(errors="replace").splitlines():
                if (text := readable(line)) is not None:
                    show(text)
