"""`laneway completion`."""

from importlib.metadata import distribution

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

_SHELLS: dict[str, type[ShellComplete]] = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command(epilog='Example: eval "$(laneway completion bash)"')
@click.argument("shell", type=click.Choice(list(_SHELLS)))
def completion(shell: str) -> None:
    """Print the script by which a shell completes commands, flags, slugs and task ids."""
    for program in sorted(distribution("laneway").entry_points.select(group="console_scripts").names):
        variable = f"_{program.replace('-', '_').upper()}_COMPLETE"
        click.echo(_SHELLS[shell](click.Command(program), {}, program, variable).source())
