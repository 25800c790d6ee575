"""The planning guidance. One text goes into both the prompt for a draft and the skill."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from coordinator.actions.proposals import Rejected
from coordinator.drafting.answer import Decision
from coordinator.settings import Settings
from lanes.templating import templates_in

TEMPLATES = templates_in("coordinator.drafting")


def draft_prompt(
    request: str,
    settings: Settings,
    no_touch: Sequence[str],
    rejected: Rejected | None,
    known: Sequence[str] = (),
    decisions: Sequence[Decision] = (),
) -> str:
    return TEMPLATES.get_template("draft.md").render(
        known=known,
        decisions=decisions,
        request=request,
        settings=settings,
        no_touch=no_touch,
        rejected=rejected,
        grows=[bool(settings.grow_into and settings.max_growth)],
        overlaps=[settings.overlap],
    )


def skill_text() -> str:
    """The skill serves any repository, so it has the advice for every value of the settings."""
    return TEMPLATES.get_template("SKILL.md").render(grows=[True, False], overlaps=["merge", "wait"])


def skill_paths(root: Path | None, env: Mapping[str, str]) -> list[Path]:
    """Returns the skill's path for Claude Code, then for Pi and Codex: under `root`, or else the user's."""
    if root:
        folders = [root / ".claude", root / ".agents"]
    else:
        folders = [Path(env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"), Path.home() / ".agents"]
    return [folder / "skills/laneway/SKILL.md" for folder in folders]
