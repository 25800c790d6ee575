"""`python -m benchmarks`: every workload beside its baseline."""

import compileall
import os
import platform
import subprocess
import time
from pathlib import Path

import click
import psutil

from benchmarks.bench import InvalidRun, open_bench, trivial_tasks
from benchmarks.figures import Figure, table
from benchmarks.workloads import WORKLOADS

_PACKAGES = ("coordinator", "integration_guard", "kernel", "lanes")


@click.command(epilog="Example: uv run python -m benchmarks chain wide --runs 1")
@click.argument("workloads", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="Runs for each median.")
@click.option("--markdown", is_flag=True, help="Print the table as docs/performance.md has it.")
def main(workloads: tuple[str, ...], runs: int, markdown: bool) -> None:
    """Time Laneway with scripted agents, and print its ratio to each baseline. By default, all workloads."""
    figures: list[Figure] = []
    try:
        _warm_up()
        for name in workloads or WORKLOADS:
            started = time.monotonic()
            figures += WORKLOADS[name](runs)
            seconds, load = time.monotonic() - started, os.getloadavg()[0]
            click.echo(f"{name} took {seconds:.0f} s, at a load of {load:.1f}", err=True)
    except InvalidRun as error:
        raise click.ClickException(str(error)) from error
    finally:
        if figures:
            click.echo(f"{table(figures, markdown=markdown)}\n\nMedians of {runs}. {_machine()}")


def _warm_up() -> None:
    """An installed Laneway has its bytecode. A clone may not, where PYTHONDONTWRITEBYTECODE is set."""
    for package in _PACKAGES:
        compileall.compile_dir(Path(__file__).parent.parent / package, quiet=1)
    with open_bench() as bench:
        bench.run_batch(trivial_tasks(1), 1)


def _machine() -> str:
    git = subprocess.run(["git", "--version"], capture_output=True, text=True).stdout.strip()
    hardware = (
        f"{os.cpu_count()} cores ({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GiB"
    )
    return f"{hardware}, {platform.system()}, Python {platform.python_version()}, {git}."


if __name__ == "__main__":
    main()
