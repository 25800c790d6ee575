import pytest


@pytest.mark.extended
def test_an_agent_sees_the_projects_subjects_and_none_of_the_batchs(project):
    project.git("commit", "--quiet", "--allow-empty", "--message", "core: a person's subject")
    project.add("a", 'touch a.txt; echo "An agent wrote this" > "$LANEWAY_MESSAGE_FILE"')
    project.add("b", 'touch b.txt; cat > "$FLAGS/prompt"', blocked_by=["a"])
    assert project.run().status == 0
    examples = (project.flags / "prompt").read_text().partition("its latest subjects")[2]
    assert "core: a person's subject" in examples and "An agent wrote this" not in examples
