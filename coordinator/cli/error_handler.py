"""How a command ends: one handler turns every error into a message, or JSON, and an exit status."""

import io
import os
import sys
import tempfile
import traceback
from contextlib import suppress

import click

from coordinator.refusal import Reason, Refusal, State
from coordinator.views.terminal.background_output import finish_output
from coordinator.views.terminal.streams import open_closed_streams, say, try_send
from lanes.text import printable

SLUG_KEY = "laneway.slug"
"""Under this key a command's context holds its slug, which a refusal names."""


def run_program(command: click.Command, name: str) -> int:
    """Run `command`, and return the exit status: what the command returns, or 0."""
    open_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A terminal may lack characters that a goal or a path has.
    status = _run_command(command, name)
    finish_output(is_interrupted=status == State.INTERRUPTED.exit_status)
    return status


def _run_command(command: click.Command, name: str) -> int:
    seen: dict[str, str | None] = {}
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
    try:
        return int(command.main(prog_name=name, standalone_mode=False, obj=seen, **settings) or 0)  # type: ignore[call-overload]
    except click.exceptions.NoArgsIsHelpError as error:
        say(error.format_message())
        return State.REJECTED.exit_status
    except click.ClickException as error:
        context = error.ctx if isinstance(error, click.UsageError) else None
        action = f"{context.command_path if context else name} --help"
        refusal = Refusal(Reason.SETTINGS_INVALID, error.format_message(), action)
    except (click.Abort, KeyboardInterrupt):
        refusal = Refusal(None, "Interrupted.", "Run the same command again.", state=State.INTERRUPTED)
    except Exception as error:
        from coordinator.errors import explain

        slug = seen.get(SLUG_KEY) or "SLUG"
        refusal = explain(error, slug) or _unexpected(error, slug)
    if "--json" in sys.argv[1:]:
        from coordinator.batch.report import refusal_report

        try_send(sys.stdout, f"{refusal_report(refusal, seen.get(SLUG_KEY)).to_json()}\n")
    say(f"{name}: {refusal.detail}\nNext: {refusal.recovery_action}")
    return refusal.state.exit_status


def _unexpected(error: Exception, slug: str) -> Refusal:
    from coordinator.debug_log import environment_values

    mask = environment_values(os.environ).mask
    action = "Run the same command again; no work is lost. If it repeats, report it with"
    action += f" .git/laneway/{slug}/debug.log"
    with (
        suppress(OSError),
        tempfile.NamedTemporaryFile("w", prefix="laneway-error-", suffix=".log", delete=False) as log,
    ):
        log.write(mask(printable("".join(traceback.format_exception(error)))))
        action += f" and {log.name}"
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return Refusal(
        Reason.INTERNAL_ERROR, mask(f"A fault in Laneway: {error!r}"), f"{action}.", state=State.FAILED
    )
