"""Detecting how a repository is installed and tested, from the files at its root."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from coordinator.input_faults import Fault
from coordinator.readers.files import MIB, parse_json, parse_toml, read_text
from coordinator.starter.npm_scripts import checking_command

T = TypeVar("T")

_MAX_MANIFEST_BYTES = 4 * MIB
_FOR_TESTS = ("dev", "test", "tests", "testing")
_REQUIREMENTS = re.compile(r"requirements([-_.](dev|tests?))?\.txt|(dev|test)[-_]requirements\.txt")
_PYTHON_TESTS = ("test_*.py", "*_test.py")
# A line of a requirements file that names no other file: a comment, a hash, or a name with its versions.
_FROM_AN_INDEX = re.compile(
    r"\s*(#.*|--hash=\S+.*|[A-Za-z][\w.-]*(?<!\.whl)(?<!\.gz)(?<!\.zip)([\s\[<>=!~;][^/@]*)?)?"
)
_INSTALL_SCRIPTS = re.compile(r"(pre|post)?(install|prepare|publish|dependencies)|pnpm:.*")
_LOCAL_VERSIONS = ("file:", "link:", "portal:", "patch:", ".", "/", "~/")
_NODE_BUILDS = ("binding.gyp", ".pnpmfile.cjs", ".pnpmfile.mjs", ".patch")
_NODE_INPUTS = ("**/package.json", "**/.npmrc", "**/binding.gyp")
_NODE_LOCKS = {
    "npm": ("package-lock.json", "npm-shrinkwrap.json"),
    "pnpm": ("pnpm-lock.yaml", "pnpm-workspace.yaml", ".pnpmfile.*"),
}
_UV_INPUTS = ("pyproject.toml", "uv.lock", "uv.toml", ".python-version")
_UV_BUILDS = {"package", "sources", "workspace", "find-links"}
_CARGO_INPUTS = ("**/Cargo.toml", "Cargo.lock", ".cargo/", "rust-toolchain*")


@dataclass(frozen=True)
class Toolchain:
    name: str
    setup: str
    linters: tuple[str, ...]
    """Only those that the repository is set up for. None fixes the code, which would hide the fault."""
    suite: str | None
    """The command that runs all its tests."""
    one_test: str
    """A command that runs `one_test_file` alone, as an example."""
    one_test_file: str
    left_out: tuple[str, ...] = ()
    """Commands that would be guard checks, but rewrite the code."""
    keep: tuple[str, ...] = ()
    """Its build caches. Only those of tools that track all their inputs."""
    inputs: tuple[str, ...] = ()
    """All that `setup` reads. Empty if it may read more, as when it builds the project."""


@dataclass(frozen=True)
class Detector:
    root: Path
    tracked: Collection[str]
    """A lock file counts only if it is tracked, since no lane has it otherwise."""
    unsupported: list[str] = field(default_factory=list)

    def toolchains(self) -> list[Toolchain]:
        """An unreadable manifest or an unknown package manager is added to `unsupported`."""
        found: list[Toolchain] = []
        for detect in (self._python, self._node, self._cargo, self._go):
            try:
                found += detect()
            except Fault as fault:
                self.unsupported.append(str(fault))
        return found

    def _python(self) -> Iterator[Toolchain]:
        requirements = sorted(path.name for path in self.root.iterdir() if _REQUIREMENTS.fullmatch(path.name))
        if not (requirements or self._has("pyproject.toml", "setup.py")):
            return
        self._refuse("poetry.lock", "pdm.lock", "Pipfile.lock")
        manifest = self._read("pyproject.toml", parse_toml) if self._has("pyproject.toml") else {}
        tables = _at(manifest, "dependency-groups"), _at(manifest, "project", "optional-dependencies")
        groups, extras = ({name: each[name] for name in _FOR_TESTS if name in each} for each in tables)
        wanted = [*groups.values(), *extras.values(), _at(manifest, "project").get("dependencies")]
        if self._has("uv.lock") or "uv" in _at(manifest, "tool"):
            wanted.append(_at(manifest, "tool", "uv").get("dev-dependencies"))
            words = ["uv sync --locked" if "uv.lock" in self.tracked else "uv sync"]
            words += [f"--group {name}" for name in groups if name != "dev"]
            words += [f"--extra {name}" for name in extras]
            builds = "build-system" in manifest or _at(manifest, "tool", "uv").keys() & _UV_BUILDS
            inputs: tuple[str, ...] = () if builds else _UV_INPUTS
            yield self._with_python_checks("uv", " ".join(words), "uv run --no-sync ", wanted, inputs)
            return
        lines = [line for name in requirements for line in self._read(name, str.splitlines)]
        is_plain = not manifest and not self._has("setup.py") and all(map(_FROM_AN_INDEX.fullmatch, lines))
        targets = [*(f"-r {name}" for name in requirements), *(f"--group {name}" for name in groups)]
        if self._has("setup.py") or manifest.keys() & {"project", "build-system"}:
            targets.append(f"-e '.[{','.join(extras)}]'" if extras else "-e .")
        steps = ["python3 -m venv .venv"]
        if groups:
            steps.append(".venv/bin/pip install -q 'pip>=25.1'")  # The first that has --group.
        if targets:
            steps.append(f".venv/bin/pip install -q {' '.join(targets)}")
        inputs = (*requirements, ".python-version") if is_plain else ()
        yield self._with_python_checks("pip", " && ".join(steps), ".venv/bin/", [*wanted, lines], inputs)

    def _with_python_checks(
        self, name: str, setup: str, prefix: str, requirements: list[object], inputs: tuple[str, ...]
    ) -> Toolchain:
        packages = _packages(requirements)
        has_pytest = any(package.partition("-")[0] == "pytest" for package in packages)
        has_tests = any(fnmatchcase(Path(path).name, each) for path in self.tracked for each in _PYTHON_TESTS)
        test = f"{prefix}python -m {'pytest -q' if has_pytest else 'unittest'}"
        linters = (f"{prefix}ruff check --no-fix --no-fix-only .",) if "ruff" in packages else ()
        suite, file = test if has_pytest and has_tests else None, "tests/test_feature.py"
        keep = (".mypy_cache/",) if "mypy" in packages else ()
        return Toolchain(name, setup, linters, suite, f"{test} {file}", file, keep=keep, inputs=inputs)

    def _node(self) -> Iterator[Toolchain]:
        if not self._has("package.json"):
            return
        self._refuse("yarn.lock", "bun.lock", "bun.lockb")
        manifest = _at(self._read("package.json", parse_json))
        declared = str(manifest.get("packageManager")).partition("@")[0]
        if declared == "pnpm" or self._has("pnpm-lock.yaml", "pnpm-workspace.yaml"):
            name, setup = "pnpm", "pnpm install" + " --frozen-lockfile" * ("pnpm-lock.yaml" in self.tracked)
        elif "package-lock.json" in self.tracked or "npm-shrinkwrap.json" in self.tracked:
            name, setup = "npm", "npm ci"
        else:
            name, setup = "npm", "npm install --no-package-lock"
        scripts, members = _at(manifest, "scripts"), [_at(each, "scripts") for each in self._members()]
        commands = {
            f"{name} run {script}": checking_command(name, script, scripts, members)
            for script in ("lint", "typecheck", "test")
            if script in scripts and "no test specified" not in str(scripts[script])  # As `npm init` has it.
        }
        left_out = tuple(script for script, command in commands.items() if command is None)
        one_test = f"{name} test{' --' * (name == 'npm')} test/feature.test.js"
        suite = commands.pop(f"{name} run test", None)
        linters = tuple(filter(None, commands.values()))
        inputs = () if self._node_install_builds(manifest) else (*_NODE_INPUTS, *_NODE_LOCKS[name])
        yield Toolchain(
            name, setup, linters, suite, one_test, "test/feature.test.js", left_out, inputs=inputs
        )

    def _node_install_builds(self, manifest: dict[str, object]) -> bool:
        """Return whether an install runs or copies any of the repository's own code."""
        members = list(self._members())
        manifests = [manifest, *members]
        tables = (
            _at(each, key) for each in manifests for key in each if key.lower().endswith("dependencies")
        )
        return (
            any(_INSTALL_SCRIPTS.fullmatch(script) for each in manifests for script in _at(each, "scripts"))
            or any(str(version).startswith(_LOCAL_VERSIONS) for table in tables for version in table.values())
            or any(each.keys() & {"bin", "dependenciesMeta"} for each in members)
            or any(path.endswith(_NODE_BUILDS) for path in self.tracked)
        )

    def _members(self) -> Iterator[dict[str, object]]:
        for path in self.tracked:
            if path.endswith("/package.json"):
                with suppress(Fault):  # It may be a fixture.
                    yield _at(self._read(path, parse_json))

    def _cargo(self) -> Iterator[Toolchain]:
        if self._has("Cargo.toml"):
            locked = " --locked" * ("Cargo.lock" in self.tracked)
            setup, suite = f"cargo fetch{locked}", f"cargo test --workspace{locked}"
            linters = ("cargo fmt --all --check",) if self._has("rustfmt.toml", ".rustfmt.toml") else ()
            one_test = "cargo test --test feature"
            # cargo knows only those inputs of a build script that the script declares.
            keep = () if any(Path(path).name == "build.rs" for path in self.tracked) else ("target/",)
            yield Toolchain(
                "cargo", setup, linters, suite, one_test, "tests/feature.rs", (), keep, _CARGO_INPUTS
            )

    def _go(self) -> Iterator[Toolchain]:
        if self._has("go.mod"):
            one_test = "test -f feature/feature_test.go && go test ./feature"
            linters, suite = ("go vet ./...",), "go test ./..."
            file, inputs = "feature/feature_test.go", ("**/go.mod", "**/go.sum", "go.work*")
            yield Toolchain("go", "go mod download", linters, suite, one_test, file, inputs=inputs)

    def _has(self, *names: str) -> bool:
        return any((self.root / name).exists() for name in names)

    def _refuse(self, *locks: str) -> None:
        if found := next(filter(self._has, locks), None):
            raise Fault(f"{found}: Laneway has no ready settings for this package manager")

    def _read(self, name: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(read_text(self.root / name, _MAX_MANIFEST_BYTES))
        except Fault as fault:
            raise Fault(f"{name}: {fault}") from None


def _at(table: object, *keys: str) -> dict[str, object]:
    """The table that `keys` lead to. It is for the tool itself to complain of anything else there."""
    if not isinstance(table, dict):
        return {}
    return _at(table.get(keys[0]), *keys[1:]) if keys else table


def _packages(lists: list[object]) -> set[str]:
    """The names in lists of Python requirements."""
    lines = (line for each in lists if isinstance(each, list) for line in each if isinstance(line, str))
    return {found[1].lower() for line in lines if (found := re.match(r"\s*([\w.-]+)", line))}
