"""The toolchains that `init` knows, one entry for each."""

from dataclasses import dataclass
from typing import Literal

from coordinator.starter.folder import Sign

Language = Literal["python", "node", "rust", "go", "jvm", "make"]


@dataclass(frozen=True)
class Toolchain:
    name: str
    language: Language
    """A folder gets one toolchain for each language."""
    signs: tuple[Sign, ...] = ()
    """Any of these chooses it."""
    hints: tuple[Sign, ...] = ()
    """These choose it if no toolchain of the language has a sign. The last entry needs neither."""
    setup: str = ""
    locked_setup: str = ""
    """Takes the place of `setup` if one of `locks` is tracked. No lane has an untracked one."""
    locks: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    """All that `setup` reads unless it builds the project. Empty if that cannot be known."""
    run: str = ""
    """Goes before a program that `setup` has installed, or before the name of a package script."""

    # For the languages whose commands are the same in every project. `{tool}` is the program or its wrapper.
    tool: str = ""
    wrapper: str = ""
    linters: tuple[tuple[str, tuple[Sign, ...]], ...] = ()
    """Each with the signs of which it needs one, if any."""
    suite: str = ""
    locked_suite: str = ""
    one_test: tuple[str, str] = ("sh tests/feature.sh", "tests/feature.sh")
    """For the example plan: a command that runs one file of tests, and that file."""
    keep: tuple[str, ...] = ()
    """Its build caches. Only those of a tool that tracks all its inputs."""
    untracked_builds: tuple[str, ...] = ()
    """With a file of such a name, the tool may miss an input, so nothing is kept."""
    workspace: tuple[Sign, ...] = ()
    """With one of these, the commands cover the projects in the folders beneath."""

    # For Python: the options that add a group of dependencies and an extra.
    group: str = ""
    extra: str = ""

    # For Node.
    shell: str = 'PATH="$PWD/node_modules/.bin:$PATH"; {script}'
    """Runs a script's text with the installed programs. `{quoted}` is that text as one word."""
    in_members: str = ""
    """Runs the script `{name}` in each of a workspace's packages that has it."""


MANIFESTS: dict[Language, str] = {
    "python": r"pyproject\.toml|setup\.py|Pipfile"
    r"|requirements([-_.](dev|tests?))?\.txt|(dev|test)[-_]requirements\.txt",
    "node": r"package\.json",
    "rust": r"Cargo\.toml",
    "go": r"go\.mod",
    "jvm": r"pom\.xml|(build|settings)\.gradle(\.kts)?",
    "make": r"GNUmakefile|[Mm]akefile",
}
"""A file of such a name makes its folder a project."""

_NODE_INPUTS = ("**/package.json", "**/.npmrc", "**/binding.gyp")
_JUNIT_FILE = "src/test/java/FeatureTest.java"


def _files(*names: str) -> tuple[Sign, ...]:
    return tuple(map(Sign, names))


def _declared(version: str) -> tuple[Sign, ...]:
    return (Sign("package.json", "packageManager", f"^{version}"),)


TOOLCHAINS = (
    Toolchain(
        "uv",
        "python",
        signs=_files("uv.lock"),
        hints=(Sign("pyproject.toml", "tool.uv"),),
        setup="uv sync{options}",
        locked_setup="uv sync --locked{options}",
        locks=("uv.lock",),
        inputs=("pyproject.toml", "uv.lock", "uv.toml", ".python-version"),
        run="uv run --no-sync ",
        group="--group",
        extra="--extra",
    ),
    Toolchain(
        "Poetry",
        "python",
        signs=_files("poetry.lock"),
        hints=(Sign("pyproject.toml", "tool.poetry"),),
        setup="poetry install --no-interaction{options}",
        run="poetry run ",
        group="--with",
        extra="--extras",
    ),
    Toolchain(
        "PDM",
        "python",
        signs=_files("pdm.lock"),
        hints=(Sign("pyproject.toml", "tool.pdm.dev-dependencies"),),
        setup="pdm install --frozen-lockfile{options}",
        locked_setup="pdm sync",  # It installs the groups that were locked, and refuses any other.
        locks=("pdm.lock",),
        run="pdm run ",
        group="--group",
        extra="--group",
    ),
    Toolchain(
        "Pipenv",
        "python",
        signs=_files("Pipfile"),
        setup="pipenv install --dev --skip-lock",
        locked_setup="pipenv sync --dev",
        locks=("Pipfile.lock",),
        run="pipenv run ",
    ),
    Toolchain("pip", "python", setup="python3 -m venv .venv", run=".venv/bin/"),
    Toolchain(
        "pnpm",
        "node",
        signs=_declared("pnpm@"),
        hints=_files("pnpm-lock.yaml", "pnpm-workspace.yaml"),
        setup="pnpm install",
        locked_setup="pnpm install --frozen-lockfile",
        locks=("pnpm-lock.yaml",),
        inputs=(*_NODE_INPUTS, "pnpm-lock.yaml", "pnpm-workspace.yaml", ".pnpmfile.*"),
        run="pnpm run ",
        in_members="pnpm -r run {name}",
        one_test=("pnpm test test/feature.test.js", "test/feature.test.js"),
    ),
    # Yarn's settings can name any file as a plugin or as Yarn itself, so its inputs are not known.
    Toolchain(
        "Yarn",
        "node",
        signs=_declared(r"yarn@(?![01]\.)"),
        hints=_files(".yarnrc.yml"),
        setup="yarn install --no-immutable",
        locked_setup="yarn install --immutable",
        locks=("yarn.lock",),
        run="yarn run ",
        shell="yarn exec {quoted}",  # With Plug'n'Play there is no node_modules.
        one_test=("yarn run test test/feature.test.js", "test/feature.test.js"),
    ),
    Toolchain(
        "Bun",
        "node",
        signs=_declared("bun@"),
        hints=_files("bun.lock", "bun.lockb"),
        setup="bun install",
        locked_setup="bun install --frozen-lockfile",
        locks=("bun.lock", "bun.lockb"),
        run="bun run ",
        suite="bun test",
        one_test=("bun test ./test/feature.test.ts", "test/feature.test.ts"),
    ),
    Toolchain(
        "Yarn 1",
        "node",
        signs=_declared("yarn@"),
        hints=_files("yarn.lock"),
        setup="yarn install --no-lockfile",
        locked_setup="yarn install --frozen-lockfile",
        locks=("yarn.lock",),
        run="yarn run ",
        one_test=("yarn run test test/feature.test.js", "test/feature.test.js"),
    ),
    Toolchain(
        "npm",
        "node",
        signs=_declared("npm@"),
        setup="npm install --no-package-lock",
        locked_setup="npm ci",
        locks=("package-lock.json", "npm-shrinkwrap.json"),
        inputs=(*_NODE_INPUTS, "package-lock.json", "npm-shrinkwrap.json"),
        run="npm run ",
        in_members="npm run {name} --workspaces --if-present",
        one_test=("npm test -- test/feature.test.js", "test/feature.test.js"),
    ),
    Toolchain(
        "cargo",
        "rust",
        setup="cargo fetch",
        locked_setup="cargo fetch --locked",
        locks=("Cargo.lock",),
        inputs=("**/Cargo.toml", "Cargo.lock", ".cargo/", "rust-toolchain*"),
        linters=(("cargo fmt --all --check", _files("rustfmt.toml", ".rustfmt.toml")),),
        suite="cargo test --workspace",
        locked_suite="cargo test --workspace --locked",
        one_test=("cargo test --test feature", "tests/feature.rs"),
        keep=("target/",),
        untracked_builds=("build.rs",),  # cargo knows only those inputs that the script declares.
        workspace=(Sign("Cargo.toml", "workspace"),),
    ),
    Toolchain(
        "go",
        "go",
        setup="go mod download",
        inputs=("**/go.mod", "**/go.sum", "go.work*"),
        linters=(("go vet ./...", ()),),
        suite="go test ./...",
        one_test=("test -f feature/feature_test.go && go test ./feature", "feature/feature_test.go"),
    ),
    # These two fetch what they need as they build. Neither command publishes to the local repository.
    Toolchain(
        "Maven",
        "jvm",
        signs=_files("pom.xml"),
        tool="mvn",
        wrapper="mvnw",
        suite="{tool} --batch-mode verify",
        one_test=("{tool} --batch-mode test -Dtest=FeatureTest", _JUNIT_FILE),
        workspace=(Sign("pom.xml", text="<(module|subproject)>"),),
    ),
    Toolchain(
        "Gradle",
        "jvm",
        tool="gradle",
        wrapper="gradlew",
        suite="{tool} check",
        one_test=("{tool} test --tests FeatureTest", _JUNIT_FILE),
        workspace=_files("settings.gradle", "settings.gradle.kts"),
    ),
    Toolchain("make", "make", suite="make test"),
)

CHANGELOG_TOOLS = (
    (Sign(".changeset/config.json"), ".changeset/"),
    (Sign(".changie.yaml"), ".changes/unreleased/"),
    (Sign("release-please-config.json"), None),
    (Sign("towncrier.toml"), None),
    (Sign("pyproject.toml", "tool.towncrier"), None),
)
"""Tools that write the changelog at a release, each with its hidden folder to which a change adds a note."""
