"""The arguments that commands share: SLUG and TASK."""

import re
from contextlib import suppress
from functools import partial

import click

from coordinator.batch.lookup import find_repository, open_batch, slugs_in, whole_id
from coordinator.cli.error_handler import SLUG_KEY
from coordinator.refusal import Refusal


def _remember_slug(context: click.Context, _: click.Parameter, slug: str | None) -> str | None:
    context.ensure_object(dict)[SLUG_KEY] = slug
    return slug


def _whole_ids(context: click.Context, _: click.Parameter, given: str | tuple[str, ...] | None) -> object:
    if not given or context.resilient_parsing:
        return given
    slug = context.params["slug"]
    return whole_id(slug, given) if isinstance(given, str) else tuple(whole_id(slug, name) for name in given)


def _complete(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    # Only now, since `status` and the like need no reader of plans.
    from coordinator.fields import NAME_PATTERN
    from coordinator.readers.initiative import plan_files

    names: list[str] = []
    with suppress(Refusal):
        if parameter.name == "slug":
            location = find_repository(None)
            names = sorted({path.stem for path in plan_files(location.root)}.union(slugs_in(location)))
        else:
            with open_batch(context.params["slug"] or "", None) as journal:
                names = list(journal.state.tasks)
    # A file can be called anything, and bash would put its name on the command line unquoted.
    return [name for name in names if name.startswith(start) and re.fullmatch(NAME_PATTERN, name)]


slug_argument = click.argument("slug", callback=_remember_slug, shell_complete=_complete)
optional_slug_argument = click.argument(
    "slug", required=False, callback=_remember_slug, shell_complete=_complete
)
task_argument = partial(click.argument, callback=_whole_ids, shell_complete=_complete)
"""Like `click.argument`, for one that names a task of the batch SLUG, or the start of its id."""
