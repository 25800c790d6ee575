"""Choosing the checks of a Node project, and of its workspace's packages, from their scripts."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from coordinator.input_faults import Fault
from coordinator.starter.catalog import Toolchain
from coordinator.starter.folder import Folder, strings_at, table_at
from coordinator.starter.npm_scripts import Package, Scripts, Step
from coordinator.starter.project import Project, plain_project

_MANIFEST = "package.json"
_TYPE_CHECKER = re.compile(r"\b(tsc|tsgo|tsd|flow|svelte-check|astro check|typecheck)\b")
_TYPE_SCRIPTS = ("typecheck", "type-check", "check-types", "check:types", "types:check")
_MAY_CHECK_TYPES = re.compile(
    r"((check|test|lint)[:-])?(types?|ts|tsc|typescript|typecheck)([:-]?check)?|check"
)
"""A script of such a name counts only if it runs a type checker. It may just as well generate types."""
_CHECKS_NOTHING = re.compile(r"\s*((echo\b[^;&|]*|true|exit \d+|:)\s*(&&|;|$)\s*)*")
_FINDS_ALL_TESTS = re.compile(r"\b(jest|vitest|bun test)\b")
_ORDERS_BUILDS = re.compile(r"\b(turbo|nx|wireit|tsc (-b|--build))\b")
_BUN_TESTS = re.compile(r"[._](test|spec)\.[cm]?[jt]sx?$")
_INSTALL_SCRIPTS = re.compile(r"(pre|post)?(install|prepare|publish|dependencies)|pnpm:.*")
_LOCAL_VERSIONS = ("file:", "link:", "portal:", "patch:", ".", "/", "~/")
_LOCAL_SETTINGS = re.compile(r"\b(file|link|portal|patch):|inject|pnpmfile", re.IGNORECASE)
_BUILDS = ("binding.gyp", ".pnpmfile.cjs", ".pnpmfile.mjs", ".patch")


@dataclass(frozen=True)
class _Check:
    package: Package
    """It runs in this one's folder."""
    command: str
    steps: Sequence[Step]


def node_projects(toolchain: Toolchain, folder: Folder) -> list[Project]:
    """Return the folder's project, and one with no `setup` for each package that is checked on its own."""
    manifests = {folder.path: folder.manifest(_MANIFEST)}
    for other in folder.holders_of(_MANIFEST):
        with suppress(Fault):  # It may be a fixture.
            manifests[other.path] = other.manifest(_MANIFEST)
    packages = {path: _package(path, manifest) for path, manifest in manifests.items()}
    root, members = packages[folder.path], [packages[p] for p in _members(toolchain, folder) if p in packages]
    chooser = _Chooser(Scripts(toolchain, list(packages.values())), root, members)
    tests, types, lint = chooser.checks("test"), chooser.checks("types"), chooser.checks("lint")
    # What `test` or `lint` runs anyway need not run twice.
    covered = {step for check in (*tests, *lint) for step in check.steps}
    types = [check for check in types if not covered.issuperset(check.steps)]
    if "build" in root.scripts and not chooser.scripts.habit(root, "build"):
        unbuilt = _unbuilt(folder, {package.path: manifests[package.path] for package in (root, *members)})
        tests, types = (
            [_built(check, root, toolchain, unbuilt) for check in some] for some in (tests, types)
        )
    project = plain_project(toolchain, folder)
    has_own_runner = "test" not in root.scripts and not tests and any(map(_BUN_TESTS.search, folder.files))
    found = {
        root: replace(
            project,
            suite=project.suite if has_own_runner else None,
            inputs=() if _install_builds(folder, list(manifests.values())) else project.inputs,
            members=tuple(package.path for package in members),
        )
    }
    for package in (root, *members):
        own = found.get(package) or Project(toolchain.name, folder=package.path)
        linters = tuple(check.command for check in (*lint, *types) if check.package is package)
        suite = next((check.command for check in tests if check.package is package), own.suite)
        if (left_out := tuple(chooser.left_out[package])) or linters or suite:
            found[package] = replace(own, linters=linters, suite=suite, left_out=left_out)
    return list(found.values())


class _Chooser:
    def __init__(self, scripts: Scripts, root: Package, members: Sequence[Package]) -> None:
        self.scripts, self._root, self._members = scripts, root, members
        self.left_out: defaultdict[Package, list[str]] = defaultdict(list)

    def checks(self, kind: str) -> list[_Check]:
        """Return the root's check of this kind, and those of the members that it does not stand for."""
        own, members = self._check(self._root, kind), self._members
        if own:
            # A linter at the root reads the whole tree, and so do some test runners.
            if kind != "test" or any(
                _FINDS_ALL_TESTS.search(s.text) for s in own.steps if s.package is self._root
            ):
                return [own]
            if any(step.package in members and step.name.startswith(kind) for step in own.steps):
                return [own]  # The author has chosen the members.
        checks = [check for package in members if (check := self._check(package, kind))]
        if not own and (name := self._script(self._root, kind)):
            # Its members' checks stand for it, unless it does something wrong itself.
            alone = replace(self.scripts, packages=[self._root])
            if checks and not alone.habit(self._root, name):
                self.left_out[self._root].pop()
        return [own, *checks] if own else self._as_one(checks, kind)

    def _as_one(self, checks: list[_Check], kind: str) -> list[_Check]:
        """Return one command for all members if there is one, since that covers a new member too."""
        toolchain, names = self.scripts.toolchain, {self._script(check.package, kind) for check in checks}
        if len(names) != 1 or not toolchain.in_members or not (name := names.pop()):
            return checks
        having = [package for package in self._members if name in package.scripts]
        if len(having) > len(checks) or any(self.scripts.habit(package, name) for package in having):
            return checks
        steps = [step for check in checks for step in check.steps]
        return [_Check(self._root, self.scripts.in_ci(toolchain.in_members.format(name=name), steps), steps)]

    def _check(self, package: Package, kind: str) -> _Check | None:
        if name := self._script(package, kind):
            if command := self.scripts.checking_command(package, name):
                return _Check(package, command, self.scripts.steps(package, name))
            self.left_out[package].append(
                f"`{self.scripts.toolchain.run}{name}` {self.scripts.habit(package, name)}"
            )
        return None

    def _script(self, package: Package, kind: str) -> str | None:
        def checks_types(name: str) -> bool:
            return any(_TYPE_CHECKER.search(step.text) for step in self.scripts.steps(package, name))

        others = filter(checks_types, filter(_MAY_CHECK_TYPES.fullmatch, package.scripts))
        names = (*_TYPE_SCRIPTS, *others) if kind == "types" else (kind,)
        return next((n for n in names if not _CHECKS_NOTHING.fullmatch(package.scripts.get(n, ""))), None)


def _package(path: str, manifest: dict[str, object]) -> Package:
    scripts = {name: text for name, text in table_at(manifest, "scripts").items() if isinstance(text, str)}
    return Package(path, str(manifest.get("name", "")), scripts)


def _members(toolchain: Toolchain, folder: Folder) -> list[str]:
    if toolchain.name == "pnpm":
        patterns = strings_at(folder.manifest("pnpm-workspace.yaml"), "packages")
    else:
        manifest = folder.manifest(_MANIFEST)
        patterns = strings_at(
            manifest, "workspaces.packages" if table_at(manifest, "workspaces") else "workspaces"
        )
    return [other.path for other in folder.matching(_MANIFEST, patterns)]


def _dependencies(manifest: dict[str, object]) -> Iterator[tuple[str, object]]:
    for key, table in manifest.items():
        if key.lower().endswith("dependencies"):
            yield from table_at(table).items()


def _unbuilt(folder: Folder, manifests: dict[str, dict[str, object]]) -> bool:
    """Return whether a package imports another one by an entry point that only a build makes."""
    imported = {name for manifest in manifests.values() for name, _ in _dependencies(manifest)}
    return any(
        posixpath.normpath(path + entry) not in folder.tracked
        for path, manifest in manifests.items()
        if str(manifest.get("name")) in imported and "build" in table_at(manifest, "scripts")
        for entry in re.findall(
            r"[\w./-]+\.[cm]?[jt]s\b", str([manifest.get("main"), manifest.get("exports")])
        )
    )


def _built(check: _Check, root: Package, toolchain: Toolchain, is_needed: bool) -> _Check:
    """The build is part of the check and not of `setup`, so that an agent's own run of it is never stale."""
    if not is_needed or any(step.name == "build" or _ORDERS_BUILDS.search(step.text) for step in check.steps):
        return check
    build = f"{toolchain.run}build"
    if check.package is not root:
        build = f"(cd {posixpath.relpath(root.path or '.', check.package.path)} && {build})"
    command = f"({check.command})" if ";" in check.command or "||" in check.command else check.command
    return replace(check, command=f"{build} && {command}")


def _install_builds(folder: Folder, manifests: list[dict[str, object]]) -> bool:
    """Return whether an install may run or copy any of the repository's own code. The root's comes first."""
    settings = [folder.text(name) for name in ("pnpm-workspace.yaml", ".npmrc")]
    settings += (str(manifests[0].get(key)) for key in ("overrides", "resolutions", "pnpm"))
    return (
        any(
            _INSTALL_SCRIPTS.fullmatch(script)
            for manifest in manifests
            for script in table_at(manifest, "scripts")
        )
        or any(
            str(version).startswith(_LOCAL_VERSIONS)
            for manifest in manifests
            for _, version in _dependencies(manifest)
        )
        or any(manifest.keys() & {"bin", "dependenciesMeta"} for manifest in manifests[1:])
        or any(path.endswith(_BUILDS) for path in folder.files)
        or any(map(_LOCAL_SETTINGS.search, settings))
    )
