"""Telling from a failed check's output that it lacks a dependency, and not the work that a task is to do."""

import re
from collections.abc import Iterable

_NOT_FOUND = re.compile(
    r"""(?:No module named|Cannot find (?:module|package)|cannot load such file --)"""
    r""" ['"]?(?P<module>@?[A-Za-z_][\w@/.-]*)"""
    r"|^\S*sh: (?:(?:line )?\d+: )?(?P<program>\w[\w.+-]*): (?:command )?not found",
    re.MULTILINE,
)


def names_in(paths: Iterable[str]) -> set[str]:
    """Return the names of these files and their folders, as code would import them."""
    return {part.partition(".")[0].replace("-", "_") for path in paths for part in path.split("/")}


def missing_dependency(output: str, own_names: set[str]) -> str | None:
    """Return a package or a program that `output` reports as missing, and that is none of `own_names`."""
    for found in _NOT_FOUND.finditer(output):
        name = (found["module"] or found["program"]).rstrip(".")
        # An npm package's name may have a scope before it, and a path or a submodule after it.
        package = name.split("/")[:2][-1] if name.startswith("@") else name.split("/")[0]
        if not names_in([package]) <= own_names:
            return name
    return None
