"""The arguments that commands share: SLUG and TASK."""

from functools import partial

import click

from coordinator.cli.endings import SLUG_KEY


def _remember_slug(context: click.Context, _: click.Parameter, slug: str | None) -> str | None:
    context.ensure_object(dict)[SLUG_KEY] = slug
    return slug


def _complete(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from coordinator.cli import suggestions

    if parameter.name == "slug":
        return suggestions.slugs(start)
    return suggestions.task_ids(context.params["slug"] or "", start)


slug_argument = click.argument("slug", callback=_remember_slug, shell_complete=_complete)
optional_slug_argument = click.argument(
    "slug", required=False, callback=_remember_slug, shell_complete=_complete
)
task_argument = partial(click.argument, shell_complete=_complete)
"""Like `click.argument`, for one that names a child of the batch SLUG."""
