"""Giving each worktree its own local Maven repository, for `mvn install` and `publishToMavenLocal`. Blocking.

It is made of links into the user's, so that downloads stay shared. Only the folders of what the project
itself publishes are the worktree's own.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

BUILD_FILES = ("pom.xml", "*.gradle", "*.gradle.kts", "gradle.properties")
_PROPERTY = "-Dmaven.repo.local="
_GRADLE_GROUP = re.compile(r"""\bgroup(?:Id)?(?:\s*=\s*["']?|\s+["'])([\w.-]*)(?!["']?,)""", re.IGNORECASE)
_GRADLE_PUBLISHES = re.compile(r"""maven.?publish|["']maven["']""", re.IGNORECASE)

Coordinates = tuple[str, ...]
"""The path of a group's or an artifact's folder. The empty one stands for the whole repository."""


def own_repository(folder: Path, build_files: Iterable[Path], env: Mapping[str, str]) -> dict[str, str]:
    """Bring the repository in `folder` up to date, and return the options to append to some variables."""
    _link(folder, _users_repository(env), set(_published(build_files)))
    option = f"{_PROPERTY}{folder}"
    if re.fullmatch(r"[\w/.=@+-]+", option):
        return dict.fromkeys(("MAVEN_OPTS", "GRADLE_OPTS"), option)
    # Maven's script splits its variable at each space. Java's own knows quotes, but every Java then says so.
    return {"JAVA_TOOL_OPTIONS": f'"{option}"'}


def published_in(folder: Path) -> Iterator[Path]:
    """Yield a file for each artifact that was published into the repository in `folder`."""
    for path, _, names in os.walk(folder):  # It follows no link.
        yield from (Path(path, name) for name in names if name == "maven-metadata-local.xml")


def _users_repository(env: Mapping[str, str]) -> Path:
    home = Path(env.get("HOME") or Path.home())
    named = re.findall(rf"{re.escape(_PROPERTY)}(/\S+)", env.get("MAVEN_OPTS", ""))
    with suppress(OSError, ElementTree.ParseError):
        named.insert(
            0, ElementTree.parse(home / ".m2/settings.xml").findtext("{*}localRepository", "").strip()
        )
    chosen = named[-1].replace("${user.home}", str(home)) if named else ""
    return Path(chosen) if chosen.startswith("/") else home / ".m2/repository"


def _published(build_files: Iterable[Path]) -> Iterator[Coordinates]:
    gradle = ""
    for file in build_files:
        with suppress(OSError, ValueError, ElementTree.ParseError):  # It is for the tool to complain.
            if file.name != "pom.xml":
                gradle += f"{file.read_text(errors='replace')}\n"
                continue
            pom = ElementTree.parse(file)
            group = pom.findtext("{*}groupId") or pom.findtext("{*}parent/{*}groupId", "")
            yield _known_part((*group.strip().split("."), pom.findtext("{*}artifactId", "").strip()))
    # Only running Gradle's scripts would give the artifacts' names, so their whole group is taken.
    groups = [_known_part(name.split(".")) for name in _GRADLE_GROUP.findall(gradle) if "." in name]
    if _GRADLE_PUBLISHES.search(gradle):
        yield from groups or [()]


def _known_part(names: Collection[str]) -> Coordinates:
    """Return the names before the first that is a property, or missing."""
    unknown = (place for place, name in enumerate(names) if not re.fullmatch(r"\w[\w.-]*", name))
    return tuple(names)[: next(unknown, None)]


def _link(own: Path, shared: Path, private: Collection[Coordinates]) -> None:
    """Link each entry of `shared` into `own`, except for those that are `private` or lead to one that is."""
    if own.is_symlink():
        own.unlink()
    own.mkdir(parents=True, exist_ok=True)
    if () in private:
        for link in filter(Path.is_symlink, list(own.iterdir())):
            link.unlink()
        return
    for name in (on_the_way := {path[0] for path in private}):
        _link(own / name, shared / name, [path[1:] for path in private if path[0] == name])
    for entry in shared.glob("*/"):
        if entry.name not in on_the_way:
            with suppress(FileExistsError):
                (own / entry.name).symlink_to(entry)
