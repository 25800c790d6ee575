import pytest

from kernel.evidence import FileChange, TreeEntry
from lanes.git.objects import FILE
from lanes.git.union import misplaced_lines

MARKDOWN = "# Changes\n## Next\n### Fixed\n- one\n{}## 1.0\n- first\n"
UNDERLINED = "Changes\n=======\nNext\n----\n- one\n{}\n1.0\n---\n- first\n"


class Texts:
    """An object store in which a text is its own id."""

    def read_blob(self, text):
        return text.encode()


@pytest.mark.parametrize(
    ("text", "old", "new", "is_misplaced"),
    [
        (MARKDOWN, "## Next", "## 1.1", True),
        (MARKDOWN, "## Next\n", "## Next\n## 1.1\n", True),
        (UNDERLINED, "Next", "1.1", True),
        (MARKDOWN, "### Fixed", "### Added\n- new\n### Fixed", False),
        (MARKDOWN, "- one", "- run\n```\n# as root\n```\n- one", False),
        (MARKDOWN, "## 1.0", "## 1.0 (withdrawn)", False),
        (UNDERLINED, "- one", "- theirs\n- one", False),
    ],
)
def test_an_entry_is_misplaced_if_the_other_side_changed_a_heading_above_it(text, old, new, is_misplaced):
    def change(template):
        return FileChange("CHANGES", *(TreeEntry(FILE, template.format(line)) for line in ("", "- mine\n")))

    merged = change(text.replace(old, new))
    places = misplaced_lines(Texts(), change(text), merged)
    assert [merged.new.id.splitlines()[place] for place in places] == ["- mine"] * is_misplaced
