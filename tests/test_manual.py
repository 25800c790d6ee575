"""The manual agrees with the code, and its links lead somewhere."""

import re
from pathlib import Path

import click
import pytest

from coordinator.cli.main import laneway_group
from coordinator.settings import AUTHORIZED, Settings
from docs.reference import current_text

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
GENERATED = [page for page in MANUAL if "<!-- generated:" in page.read_text()]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("page", GENERATED, ids=lambda page: page.name)
def test_the_reference_tables_are_current(page):
    assert page.read_text() == current_text(page), "To regenerate them: uv run python -m docs.reference"


def test_the_reference_has_every_setting_with_its_marks():
    page = (ROOT / "docs/settings.md").read_text()
    marks = dict(re.findall(r"^\| `(\w+)` \|.*\|([^|]*)\|$", page, re.MULTILINE))
    assert marks.keys() | {"unset"} == {field.alias or key for key, field in Settings.model_fields.items()}
    assert {key for key in marks if "digest" in marks[key]} == AUTHORIZED


def test_every_command_that_the_manual_shows_exists_with_its_flags():
    calls = [
        (page.name, call)
        for page in PAGES
        for call in re.findall(r"(?:^|`|&& |\) )laneway ([a-z][^`\n#&]*)", page.read_text(), re.MULTILINE)
    ]
    assert len(calls) > 100
    for page, call in calls:
        command, words = laneway_group(), re.sub(r"'[^']*'", "", call).split()
        while words and isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
        assert command, (page, call)
        flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        assert {word for word in words if word.startswith("-")} <= flags, (page, call)
