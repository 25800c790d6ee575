"""Finding an initiative's plan by its slug, and reading it from whichever carrier holds it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

from coordinator.fields import check_name
from coordinator.input_faults import Fault, Faults
from coordinator.plan import Plan
from coordinator.readers.templates import Lister
from coordinator.readers.toml_plan import read_toml_plan
from coordinator.refusal import Reason, Refusal
from kernel.intent import Floor
from lanes.text import listed

FOLDER = "docs/initiatives"
_SUFFIXES = (".toml", ".md")


def check_slug(slug: str) -> None:
    """Raises `Refusal` unless `slug` is safe in a path and in a git ref."""
    try:
        check_name(slug)
    except Fault as fault:
        recovery = f"Name the plan by its slug: for {FOLDER}/parser.toml, that is `parser`."
        raise Refusal(Reason.PLAN_INVALID, f"the slug {fault}", recovery) from None


def read_plan(
    root: Path,
    slug: str,
    *,
    carrier: Literal["local", "github"],
    floors: tuple[Floor, ...],
    env: Mapping[str, str],
    origin_urls: Callable[[], list[str]],
    why_carrier: str = "",
    lister: Lister | None = None,
) -> Plan:
    """Raises one `Refusal` with all of the plan's faults. `why_carrier` ends it if GitHub cannot be read."""
    check_slug(slug)
    faults = Faults()
    source = _source(root, slug)
    plan: Plan | None
    # Immune-Brain's readers are imported only when needed: httpx takes longer to load than a plan to read.
    if source is None:
        if carrier == "local":
            raise _not_found(slug, plan_files(root))
        from coordinator.github.client import GitHubError
        from coordinator.readers.github_plan import read_github_plan

        try:
            plan = read_github_plan(root, slug, faults, floors=floors, env=env, origin_urls=origin_urls)
        except GitHubError as error:
            detail = f"the plan {slug!r} has no local file, and cannot be read from GitHub: {error}"
            raise Refusal(Reason.PLAN_INVALID, detail + why_carrier, error.recovery_action) from None
    elif source.lower().endswith(".md"):
        from coordinator.readers.markdown_plan import read_markdown_plan

        plan = read_markdown_plan(root, source, slug, faults)
    else:
        plan = read_toml_plan(root, source, slug, faults, lister)
    if faults or plan is None:
        recovery = f"Correct the plan, then check it with `laneway plan {slug}`."
        raise faults.refusal(Reason.PLAN_INVALID, recovery)
    return plan


def plan_files(root: Path) -> list[Path]:
    try:
        return sorted(path for path in (root / FOLDER).iterdir() if path.suffix.lower() in _SUFFIXES)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        detail = f"{FOLDER}: cannot be read: {error.strerror}"
        raise Refusal(Reason.PLAN_INVALID, detail, f"Make {FOLDER} a folder that you can read.") from None


def files_like(root: Path, slug: str) -> list[str]:
    """Return the plans' files that have this slug in any letter case, as paths from `root`."""
    # Names are compared here, not by the file system, so that a slug means the same on Linux and macOS.
    return [f"{FOLDER}/{path.name}" for path in plan_files(root) if path.stem.lower() == slug.lower()]


def _source(root: Path, slug: str) -> str | None:
    if len(sources := files_like(root, slug)) > 1:
        detail = f"the slug {slug!r} is ambiguous: it could mean {' or '.join(sources)}"
        raise Refusal(Reason.PLAN_INVALID, detail, "Rename or remove all but one of these files.")
    return sources[0] if sources and Path(sources[0]).stem == slug else None


def _not_found(slug: str, files: list[Path]) -> Refusal:
    slugs = [path.stem for path in files]
    others = f"; the plans here are {listed(slugs)}" if slugs else ""
    hint = Faults().hint(slug.removesuffix(".toml").removesuffix(".md"), slugs) or others
    return Refusal(
        Reason.PLAN_INVALID,
        f"there is no plan {FOLDER}/{slug}.toml, nor {slug}.md beside it{hint}",
        f"Check the slug, or write {FOLDER}/{slug}.toml: `laneway init` and `laneway draft` can start one.",
    )
