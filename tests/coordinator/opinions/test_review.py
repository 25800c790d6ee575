import shlex

import pytest

from tests.support.reviewers import CLEAN, finding, objects

pytestmark = pytest.mark.preloaded


def two_tasks_write_one_file(project):
    project.commit({"lib.txt": "old\n"})
    project.add("a", "echo first >> lib.txt", scope=["lib.txt"], checks=["grep first lib.txt"])
    project.add(
        "b", "echo second >> lib.txt", scope=["lib.txt"], checks=["grep second lib.txt"], blocked_by=["a"]
    )
    project.run()


@pytest.mark.extended
def test_findings_are_sorted_and_name_who_wrote_the_line_and_go_stale(project, reviewer):
    two_tasks_write_one_file(project)
    twice = finding(path="lib.txt", line=3, confidence="low", body="It's <b>twice</b> there, @octocat.")
    findings = [
        finding(path="../outside", line=1, severity="minor"),
        finding(path="lib.txt", line=1, severity="minor", confidence="low"),
        twice,
        finding(path="lib.txt", line=99, confidence="medium"),
        finding(path="./lib.txt", line=2, severity="critical", confidence="low"),
    ]
    answer = f'if [ "$LANEWAY_REVIEW_ANGLE" = quality ]; then {objects(*findings)}; else {objects(twice)}; fi'
    reviewer(f"test ! -e .imm/audit || exit 1; {answer}")
    ran = project.laneway("review", "--json")
    found = ran.json["findings"]
    assert (ran.status, ran.json["stale"]) == (0, False)
    assert [(each["line"], each["task_id"]) for each in found] == [
        (2, "a"),
        (99, "b"),
        (3, "b"),
        (1, None),
        (1, None),
    ]
    assert [each["revise_command"] and shlex.split(each["revise_command"])[3] for each in found] == [
        *"abb",
        None,
        "b",
    ]
    assert found[2]["angles"] == ["claimed-intent", "quality"]
    assert twice["body"] in shlex.split(found[2]["revise_command"])[-1]
    prompt = (project.flags / "prompt-review--quality").read_text()
    assert "+first\n+second" in prompt and ".imm/audit" not in prompt

    page = project.laneway("report", "--format", "html").stdout
    assert "&lt;b&gt;twice" in page and "laneway revise work a" in page and 'class="stale"' not in page
    project.commit_to_batch({"mine.txt": "x"})
    body = project.laneway("report").stdout
    assert "whole branch (stale)" in body and "`@octocat`" in body


@pytest.mark.extended
def test_one_commit_is_reviewed_alone_and_a_silent_angle_is_no_pass(project, reviewer):
    two_tasks_write_one_file(project)
    assert project.laneway("review", "a", "--last").status == 2
    reviewer(
        f'[ "$LANEWAY_REVIEW_ANGLE" = quality ] && echo Fine. || {objects(finding(path="lib.txt", line=2))}'
    )
    ran = project.laneway("review", "a")
    assert ran.status == 3
    assert all(text in ran.stdout for text in ("quality gave no verdict", "lib.txt:2, by a", "1 of 2 angles"))
    assert "second" not in (project.flags / "prompt-review-a-quality").read_text()
    reviewer("exit 1")
    project.laneway("review", "a")
    assert project.laneway("review", "a", "--last").stdout == ran.stdout

    reviewer("echo 'Retry-After: 9999999'; exit 75")
    limited = project.laneway("review")
    assert (limited.status, "beyond --max-wait" in limited.stdout) == (3, True)
    with (project.root / "laneway.toml").open("a") as settings:
        settings.write(f"fallback = [{{ host_command = '''{CLEAN} ''' }}]\n")
    assert project.laneway("review").status == 0


@pytest.mark.extended
def test_a_findings_command_revises_the_task_and_a_damaged_store_spoils_no_report(project, reviewer):
    two_tasks_write_one_file(project)
    reviewer(
        objects(
            finding(path="lib.txt", line=3, body="Say it louder."),
            finding(path="lib.txt", line=3, body="Twice."),
        )
    )
    for each in project.laneway("review", "--json").json["findings"]:
        assert project.call(*shlex.split(each["revise_command"])).status == 0
    project.script(
        "b",
        'told=$(cat); echo "$told" | grep louder; echo "$told" | grep Twice; echo SECOND >> lib.txt',
    )
    assert project.run().ending == (0, None)
    assert project.laneway("review", "--last", "--json").json["stale"]

    (project.state / "opinions/opinions.sqlite").write_text("damaged" * 100)
    assert project.laneway("report").status == 0
    assert "Delete that file" in project.laneway("review").stderr
