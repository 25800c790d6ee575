"""The packages that a project's manifest asks for. Pure."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial

_TABLE = re.compile(r"dependenc|^requires?(-dev)?$|^(dev-)?packages$", re.IGNORECASE)
_REQUIREMENT = re.compile(r"\s*(@?\w[\w./-]*)")


def _in_tables(value: object, *, is_inside: bool = False) -> Iterator[str]:
    """Yield the names under each key that is called like a table of dependencies, at any depth."""
    if isinstance(value, list) and is_inside:
        yield from (
            found[1] for item in value if isinstance(item, str) and (found := _REQUIREMENT.match(item))
        )
    for key, item in value.items() if isinstance(value, dict) else ():
        if is_inside and not isinstance(item, list):
            yield key
        else:  # A list under a name is a group, as in `optional-dependencies`.
            yield from _in_tables(item, is_inside=is_inside or bool(_TABLE.search(key)))


def _parsed(parse: Callable[[str], object], text: str) -> list[str]:
    try:
        return list(_in_tables(parse(text)))
    except (ValueError, RecursionError):
        return []


def _matches(pattern: str) -> Callable[[str], list[str]]:
    return re.compile(pattern, re.MULTILINE).findall


_READERS: dict[str, Callable[[str], list[str]]] = {
    **dict.fromkeys(("package.json", "composer.json"), partial(_parsed, json.loads)),
    **dict.fromkeys(("pyproject.toml", "Cargo.toml", "Pipfile"), partial(_parsed, tomllib.loads)),
    **dict.fromkeys(("*requirements*.txt", "*requirements*.in"), _matches(r"^(\w[\w.-]*)")),
    "go.mod": _matches(r"^(?:require)?[ \t]+(\S+) v\S+[ \t]*$"),
    **dict.fromkeys(("Gemfile", "*.gemspec"), _matches(r"""(?:\bgem|_dependency)[ (]+["']([^"']+)""")),
    "pom.xml": _matches(r"<dependency>(?:(?!</dependency>)[\s\S])*?<artifactId>([^<]+)"),
    "build.gradle*": _matches(r"""["']([\w.-]+:[\w.-]+)(?::[^"'\s]+)?["']"""),
    "*.csproj": _matches(r'<PackageReference\s+Include="([^"]+)'),
}


def is_manifest(path: str) -> bool:
    return _reader(path) is not None


def dependencies_in(path: str, text: str) -> set[str]:
    """Return the names of the packages in the manifest at `path`. One that cannot be read has none."""
    read = _reader(path)
    return set(read(text)) if read else set()


def _reader(path: str) -> Callable[[str], list[str]] | None:
    name = path.rpartition("/")[2]
    return next((read for pattern, read in _READERS.items() if fnmatchcase(name, pattern)), None)
