"""What agents are told of the plan, and the notes that they leave."""

import re

import pytest

pytestmark = pytest.mark.preloaded

KEEP = 'cat > "$FLAGS/prompt-$LANEWAY_TASK_ID"'


def prompt(project, task_id):
    return (project.flags / f"prompt-{task_id}").read_text()


def with_context(project, text):
    project.save_plan()
    plan = project.root / "docs/initiatives/work.toml"
    plan.write_text(f'context = "{text}"\n{plan.read_text()}')


def test_an_agent_and_its_only_reviewer_hear_of_the_plan(project):
    says = 'echo "Add a" > "$LANEWAY_MESSAGE_FILE"; echo "Mind tabs." > "$LANEWAY_NOTES_FILE"'
    project.add("a", f"echo a > a.txt; {says}")
    project.add(
        "b",
        f"{KEEP}; echo b > b.txt",
        blocked_by=["a"],
    )
    project.tasks["b"] |= {"scope": [], "grow": True}
    project.add("c", goal="Draw the carets.", blocked_by=["b"])
    with_context(project, "Break no name.")
    reviewer = """cat > "$FLAGS/prompt-review"; echo '{"findings": []}'"""
    ran = project.run("--grow-into", "b.txt", "--reviewer-command", reviewer)
    assert (ran.status, ran["a"]["notes"], ran["b"]["notes"]) == (0, "Mind tabs.", None)
    assert "a: Add a\nFiles: a.txt\nNotes: Mind tabs.\n" in prompt(project, "b")
    assert "c (not started, waits for yours): Draw the carets." in prompt(project, "b")
    review = prompt(project, "review")
    assert "Break no name." in prompt(project, "b") and "Break no name." in review
    assert "only reviewer" in review and "look for bugs" in review and "beyond the scope" not in review


def test_the_views_have_the_commits_subject_and_its_new_dependency(project):
    project.commit({"requirements.txt": "old==1\n"})
    agent = 'echo new==2 >> requirements.txt; echo "Pad on the left" > "$LANEWAY_MESSAGE_FILE"'
    project.add("a", agent, scope=["requirements.txt"], checks=["true"])
    assert project.run().status == 0
    for command in (["status"], ["report"], ["report", "--format", "html"]):
        text = re.sub(r"<[^>]*>|`", "", project.laneway(*command).stdout)
        assert "Pad on the left" in text and re.search(r"requirements.txt: +new$", text, re.MULTILINE)


def test_notes_are_bounded_masked_and_never_read_through_a_link(project):
    project.env["DEPLOY_TOKEN"] = "s3cr3t-v4lue-0123456789"
    project.add("a", 'echo a > a.txt; { echo "$DEPLOY_TOKEN"; seq 100000; } > "$LANEWAY_NOTES_FILE"')
    project.add("b", 'echo b > b.txt; ln -s "$PWD/README.md" "$LANEWAY_NOTES_FILE"')
    ran = project.run()
    assert ran.status == 0 and "s3cr3t" not in ran.stdout
    assert (len(ran["a"]["notes"]), ran["b"]["notes"]) == (4001, None)


def test_an_edited_context_holds_the_tasks_that_wait(project):
    project.add("first", "raise first; wait_for go; echo x > first.txt")
    project.add("next", blocked_by=["first"])
    runner = project.spawn()
    project.wait_for("first")
    with_context(project, "In teal.")
    project.raise_flag("go")
    assert (project.finish(runner).ending, project.starts("next")) == ((3, "plan_changed"), 0)


def test_telling_all_answers_no_question_and_unparks_nobody(project):
    asks = (
        'if raised asked; then echo a > a.txt; else raise asked; echo "Which?" > "$LANEWAY_QUESTION_FILE"; fi'
    )
    project.add("a", f"{KEEP}; {asks}")
    project.add("b", f"{KEEP}; echo b > b.txt", blocked_by=["a"])
    project.run()
    assert project.laneway("tell", "--all", "b", "Both.").status == 2
    assert project.laneway("tell", "--all", "Use teal.", "--json").outcomes["a"] == "question"
    project.laneway("retry", "a", "--note", "The first.")
    assert project.run().status == 0 and "Use teal." in prompt(project, "b")
    text = prompt(project, "a")
    assert text.index("Use teal.") < text.index("Which?") < text.index("The first.")
    assert text.count("Which?") == 1 and "went wrong" not in text
    assert project.laneway("tell", "--all", "Too late.").status == 2


def test_a_task_that_needs_no_proof_after_all_lands_with_no_agent(project):
    project.commit({"tests/t.sh": "true\n"})
    project.add("a", checks=["sh tests/t.sh"])
    assert project.run("--prove", "tests/", "--qa-failure-limit", 1).outcomes == {"a": "unproven"}
    project.add("a", checks=["sh tests/t.sh"], prove=False)
    assert (project.run().status, project.starts("a")) == (0, 1)


def test_a_later_attempt_is_not_told_of_conflicts_that_it_has_resolved(project):
    project.commit({"shared.txt": "0\n"})
    project.add("a", "wait_for b; echo a > shared.txt; echo a > a.txt")
    steps = (
        "1) raise b; eventually landed a; echo b > shared.txt; echo b > b.txt",
        "2) echo ab > shared.txt; rm b.txt",
        "3) echo b > b.txt",
    )
    agent = f'cat > "$FLAGS/prompt-$LANEWAY_ATTEMPT"; case $LANEWAY_ATTEMPT in {";; ".join(steps)};; esac'
    project.add("b", agent)
    assert project.run("--max-parallel", 2, "--shared-paths", "shared.txt").status == 0
    assert ["## Conflicts" in prompt(project, number) for number in (2, 3)] == [True, False]
    base = project.git("rev-parse", "imm-batch/work~")[:12]
    assert f"`git diff {base}`" in prompt(project, 3) and f"..{base}`" in prompt(project, 3)
