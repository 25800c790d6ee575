"""Reading from a Python project's manifests what is to be installed, and which tools can check it."""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from coordinator.starter.catalog import MANIFESTS, Toolchain
from coordinator.starter.folder import Folder, strings_at, table_at, value_at
from coordinator.starter.project import Project, plain_project

_FOR_TESTS = ("dev", "test", "tests", "testing")
_TEST_FILES = ("test_*.py", "*_test.py")
_NAME = re.compile(r"\s*([\w.-]+)\s*(?:\[([^\]]*)\])?")
# A line of a requirements file that names no other file: a comment, a hash, or a name with its versions.
_FROM_AN_INDEX = re.compile(
    r"\s*(#.*|--hash=\S+.*|[A-Za-z][\w.-]*(?<!\.whl)(?<!\.gz)(?<!\.zip)([\s\[<>=!~;][^/@]*)?)?"
)
_UV_BUILDS = {"package", "sources", "workspace", "find-links"}
_ALWAYS_INSTALLED = {
    "uv": ("tool.uv.dev-dependencies",),
    "Poetry": ("tool.poetry.dependencies", "tool.poetry.dev-dependencies"),
}
_NO_TESTS_YET = " || test $? = 5"
"""pytest's status when it finds no test."""


@dataclass(frozen=True)
class _Needs:
    groups: list[str]
    """The groups that tests need, and that `setup` has to name."""
    extras: list[str]
    packages: set[str]
    """The names of the direct dependencies that get installed."""


def python_projects(toolchain: Toolchain, folder: Folder) -> list[Project]:
    """Return the folder's project, and one with no `setup` for each member of its workspace."""
    manifest, project = folder.manifest("pyproject.toml"), plain_project(toolchain, folder)
    members = _members(folder, manifest) if toolchain.name == "uv" else []
    needs = [_needs(toolchain, other.manifest("pyproject.toml")) for other in (folder, *members)]
    packages = {name for need in needs for name in need.packages}
    if toolchain.name == "pip":
        project, lines = _with_pip(project, folder, needs[0])
        packages |= _names(lines)
    else:
        options = ["--all-packages"] if members else []
        options += (f"{toolchain.group} {name}" for need in needs for name in need.groups)
        options += (f"{toolchain.extra} {name}" for need in needs for name in need.extras)
        setup = project.setup.format(options="".join(f" {option}" for option in dict.fromkeys(options)))
        builds = "build-system" in manifest or table_at(manifest, "tool.uv").keys() & _UV_BUILDS
        project = replace(project, setup=setup, inputs=() if builds else project.inputs)
    if toolchain.name == "Pipenv":
        pipfile = folder.manifest("Pipfile")
        packages = _names([*strings_at(pipfile, "packages"), *strings_at(pipfile, "dev-packages")])
    run = toolchain.run
    has_pytest = any(package.partition("-")[0] == "pytest" for package in packages)
    test = f"{run}python -m {'pytest -q' if has_pytest else 'unittest'}"
    linters = [f"{run}ruff check --no-fix --no-fix-only ."] if "ruff" in packages else []
    if "mypy" in packages and table_at(manifest, "tool.mypy").keys() & {"files", "packages"}:
        linters.append(f"{run}mypy")
    # Each member runs its own tests, with its own settings. Several may have a package named `tests`.
    tested = [folder for folder in members if has_pytest and _test_files(folder)]
    inside = tuple(other.path.removeprefix(folder.path) for other in tested)
    suite = None
    if has_pytest and any(not path.startswith(inside) for path in _test_files(folder)):
        suite = test + "".join(f" --ignore {shlex.quote(path)}" for path in inside)
    elif has_pytest and not tested:
        suite = test + _NO_TESTS_YET
    project = replace(
        project,
        linters=tuple(linters),
        suite=suite,
        one_test=f"{test} tests/test_feature.py",
        one_test_file="tests/test_feature.py",
        keep=(".mypy_cache/",) if "mypy" in packages else (),
        members=tuple(folder.path for folder in members),
    )
    return [project, *(Project(toolchain.name, suite=test, folder=folder.path) for folder in tested)]


def _with_pip(project: Project, folder: Folder, needs: _Needs) -> tuple[Project, list[str]]:
    """Return the project with pip's `setup`, and the lines of its requirements files."""
    names = sorted(path.name for path in (folder.root / folder.path).glob("*.txt"))
    requirements = [name for name in names if re.fullmatch(MANIFESTS["python"], name)]
    lines = [line for name in requirements for line in folder.text(name).splitlines()]
    manifest, has_script = folder.manifest("pyproject.toml"), folder.has("setup.py")
    targets = [*(f"-r {name}" for name in requirements), *(f"--group {name}" for name in needs.groups)]
    if has_script or manifest.keys() & {"project", "build-system"}:
        targets.append(f"-e '.[{','.join(needs.extras)}]'" if needs.extras else "-e .")
    steps = [project.setup]
    if needs.groups:
        steps.append(".venv/bin/pip install -q 'pip>=25.1'")  # The first that has --group.
    if targets:
        steps.append(f".venv/bin/pip install -q {' '.join(targets)}")
    is_plain = not manifest and not has_script and all(map(_FROM_AN_INDEX.fullmatch, lines))
    inputs = (*requirements, ".python-version") if is_plain else ()
    return replace(project, setup=" && ".join(steps), inputs=inputs), lines


def _needs(toolchain: Toolchain, manifest: dict[str, object]) -> _Needs:
    groups = dict(table_at(manifest, "dependency-groups"))
    extras = table_at(manifest, "project.optional-dependencies")
    by_default = []
    if toolchain.name == "uv":
        given = value_at(manifest, "tool.uv.default-groups")
        by_default = list(groups) if given == "all" else ["dev"] if given is None else strings_at(given)
    elif toolchain.name == "PDM":
        groups |= table_at(manifest, "tool.pdm.dev-dependencies")
        by_default = list(groups)
    elif toolchain.name == "Poetry":
        own = table_at(manifest, "tool.poetry.group")
        groups |= {name: found for name, group in own.items() if (found := table_at(group, "dependencies"))}
        by_default = [name for name in groups if not value_at(own.get(name), "optional")]
    named = [name for name in _FOR_TESTS if name in groups and name not in by_default]
    for_tests = [name for name in _FOR_TESTS if name in extras]
    keys = ("project.dependencies", *_ALWAYS_INSTALLED.get(toolchain.name, ()))
    lines = [line for key in keys for line in strings_at(manifest, key)]
    own_name = str(value_at(manifest, "project.name"))
    lines += _expanded(groups, [*by_default, *named], own_name, set())
    # A requirement on the project itself brings in the extras that it names.
    wanted = [*for_tests, *(name for line in lines for name in _own_extras(line, own_name))]
    return _Needs(named, for_tests, _names([*lines, *_expanded(extras, wanted, own_name, set())]))


def _expanded(lists: dict[str, object], names: Iterable[str], project: str, seen: set[str]) -> Iterator[str]:
    """Yield the requirements of the named groups or extras, with those of the ones that they include."""
    for name in names:
        if name not in seen and isinstance(entries := lists.get(name), list | dict):
            seen.add(name)
            yield from strings_at(entries)
            included = [str(entry.get("include-group")) for entry in entries if isinstance(entry, dict)]
            included += (extra for line in strings_at(entries) for extra in _own_extras(line, project))
            yield from _expanded(lists, included, project, seen)


def _own_extras(requirement: str, project: str) -> list[str]:
    found = _NAME.match(requirement)
    return re.findall(r"[\w.-]+", found[2] or "") if found and _names([project]) == _names([found[1]]) else []


def _names(requirements: Iterable[str]) -> set[str]:
    return {re.sub(r"[_.]", "-", found[1].lower()) for line in requirements if (found := _NAME.match(line))}


def _members(folder: Folder, manifest: dict[str, object]) -> list[Folder]:
    included, excluded = (strings_at(manifest, f"tool.uv.workspace.{key}") for key in ("members", "exclude"))
    return folder.matching("pyproject.toml", [*included, *(f"!{pattern}" for pattern in excluded)])


def _test_files(folder: Folder) -> list[str]:
    names = ((path, PurePosixPath(path).name) for path in folder.files)
    return [path for path, name in names if any(fnmatchcase(name, file) for file in _TEST_FILES)]
