import pytest


@pytest.fixture
def reviewer(project):
    """Sets the script of the batch's reviewer. Its prompts are kept among the flags."""
    path = project.folder / "reviewer.sh"
    project.configure(reviewer_command=f"sh {path}", review_angles=["quality"])
    keep = 'cat > "$FLAGS/prompt-$LANEWAY_OPINION-$LANEWAY_TASK_ID-$LANEWAY_REVIEW_ANGLE"'
    return lambda script: path.write_text(project.shell(f"{keep}\n{script}\n"))
