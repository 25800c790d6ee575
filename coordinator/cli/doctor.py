"""`laneway doctor`."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import click

from coordinator.actions.doctor import Diagnosis, Health, diagnose
from coordinator.cli.flags import given_settings, setting_flags
from coordinator.cli.output import json_option, show_json
from coordinator.views.styles import Line, Styled, Tone, render, wants_colour
from coordinator.views.terminal.streams import send
from lanes.git.location import current_folder

_TONES = {Health.OK: Tone.GOOD, Health.WARNING: Tone.WARNING, Health.FAULT: Tone.BAD}


@dataclass(frozen=True)
class DoctorReport:
    ok: bool
    diagnoses: list[Diagnosis]


@click.command(epilog="Example: laneway doctor --host pi --sandbox")
@json_option
@setting_flags(
    *("host", "model", "effort", "host_command", "reviewer_host"),
    *("max_parallel", "check_jobs", "confine", "writable", "sandbox", "lanes_dir"),
)
def doctor(as_json: bool, **flags: object) -> int:
    """Check git, the repository, the settings, the hosts, the tools, the disk and confinement.

    It asks an agent program only for its version. It runs `setup` and guard_checks confined, in a throw-away
    checkout, for at most 30 s. Exits with 1 if it finds a fault.
    """
    diagnoses = []
    for diagnosis in diagnose(given_settings(flags), current_folder(), os.environ):
        diagnoses.append(diagnosis)
        if not as_json:
            send(sys.stdout, f"{render(_lines(diagnosis), colour=wants_colour(sys.stdout))}\n")
    is_ok = all(diagnosis.health is not Health.FAULT for diagnosis in diagnoses)
    if as_json:
        show_json(DoctorReport(is_ok, diagnoses))
    return 0 if is_ok else 1


def _lines(diagnosis: Diagnosis) -> Iterator[Line]:
    label = [
        Styled(f"{diagnosis.health:9}", _TONES[diagnosis.health]),
        Styled(f"{diagnosis.topic:12}", Tone.STRONG),
    ]
    indent = " " * sum(len(piece.text) for piece in label)
    width = max(shutil.get_terminal_size().columns - len(indent), 40) if sys.stdout.isatty() else sys.maxsize
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    text = f"{diagnosis.detail}\nRemedy: {diagnosis.remedy}" if diagnosis.remedy else diagnosis.detail
    first, *more = (line for paragraph in text.splitlines() for line in wrapper.wrap(paragraph))
    yield [*label, first]
    yield from ([indent, line] for line in more)
