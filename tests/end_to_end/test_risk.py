import pytest

from tests.support.project import eventually
from tests.support.reviewers import floors, no_touch, objects, reviewer, reviews

pytestmark = pytest.mark.preloaded

ONE_ANGLE = ("--review-angles", "claimed-intent")


def add(project, task_id, path, agent=None, **keys):
    """A task that may change the folder `path`, and by default adds a file to it."""
    project.add(
        task_id, agent or f"mkdir -p {path}; echo x > {path}/new", scope=[path], checks=["true"], **keys
    )


@pytest.mark.extended
def test_floors_and_no_touch_come_from_the_base_and_only_raise(project):
    project.commit(floors(material={"changed_only": ["lib/db"]}, critical={"changed_only": ["ops/keys"]}))
    project.commit(no_touch("src/vendor"))
    project.write(floors() | no_touch())
    project.add("beside", "mkdir lib; echo x > lib/db.txt", scope=["lib"], checks=["true"])
    project.add("raised", "mkdir -p lib/db; echo x > lib/db/a", scope=["lib"], checks=["true"])
    project.add("keys", "mkdir -p ops/keys; echo x | tee ops/keys/a ops/b", scope=["ops"], checks=["true"])
    add(project, "vendor", "src/vendor")
    ran = project.run("--allow-dirty", "--qa-failure-limit", 1)
    assert list(ran.outcomes.values()) == ["committed", "review_incomplete", "critical_risk", "scope_escape"]
    assert ran.stderr.count("is not in force as your checkout has it") == 2
    assert "its change to ops/keys/a\n" in ran["keys"]["detail"]

    assert project.laneway("approve", "keys").status == project.laneway("retry", "raised").status == 0
    ran = project.run(*reviewer(project), *ONE_ANGLE)
    assert project.landed() == ["beside", "raised", "keys"]
    assert [(project.starts(each), len(reviews(project, each))) for each in ("raised", "keys")] == [
        (1, 1)
    ] * 2
    assert (
        "critical; checks passed: 1; reviewed: claimed-intent; approved"
        in project.laneway("audit verify").stdout
    )


@pytest.mark.extended
def test_a_critical_task_is_approved_before_it_starts_or_while_the_batch_runs(project):
    project.commit(floors(critical={"paths": ["auth", "billing"]}))
    project.add("planned", risk="critical")
    add(project, "floored", "auth")
    add(project, "late", "billing")
    project.add("routine", "eventually landed late; echo x > routine.txt")
    flags = (*reviewer(project), *ONE_ANGLE, "--max-parallel", 2)
    opened = project.run(*flags, "--max-children", 0)
    assert opened.status == 4 and "not in force" not in opened.stderr
    statuses = [project.laneway("approve", each).status for each in ("planned", "floored", "routine")]
    assert statuses == [0, 0, 2]

    runner = project.spawn(*flags)
    eventually(lambda: project.status().outcomes["late"] == "critical_risk")
    assert project.starts("late") == 0 and "risk floor" in project.status()["late"]["detail"]
    assert "The running batch takes it from here." in project.laneway("approve", "late").stdout
    assert project.finish(runner).ending == (0, None)
    assert [len(reviews(project, each)) for each in project.tasks] == [1, 1, 1, 0]
    assert project.laneway("approve", "late").status == 2


@pytest.mark.extended
def test_an_approval_does_not_survive_an_edit_of_its_task(project):
    project.add("a", risk="critical")
    flags = (*reviewer(project), *ONE_ANGLE)
    assert project.run(*flags).outcomes == {"a": "critical_risk"}
    project.laneway("approve", "a")
    project.add("a", 'cat > "$FLAGS/prompt"; echo a > a.txt', risk="critical", goal="Do something else.")
    ran = project.run(*flags)
    assert (ran.outcomes, project.starts("a")) == ({"a": "critical_risk"}, 0)
    assert "edited since it was approved" in ran["a"]["detail"]
    project.laneway("approve", "a")
    assert project.run(*flags).ending == (0, None)
    assert "went wrong" not in (project.flags / "prompt").read_text()


@pytest.mark.extended
def test_protected_lines_need_an_approval_of_exactly_that_change_or_a_review(project):
    agents = {
        "adds": "echo more >> tests/adds/t; echo new > tests/adds/u",
        "weakens": "echo weaker > tests/weakens/t",
        "deletes": "rm tests/deletes/t",
        "renames": "mv tests/renames/t tests/renames/off",
    }
    project.commit({f"tests/{name}/t": "strict\n" for name in agents})
    project.configure(protect=["tests/"], max_parallel=2)
    for name, agent in agents.items():
        add(project, name, f"tests/{name}", agent)
    ran = project.run()
    assert ran.outcomes == dict.fromkeys(agents, "protected_change") | {"adds": "committed"}
    summary, see, _ = ran["weakens"]["detail"].split("`")
    assert "tests/weakens/t" in summary and "-strict\n+weaker" in project.call(*see.split()).stdout

    assert project.laneway("approve", "deletes").status == project.laneway("approve", "weakens").status == 0
    project.write({f"{ran['weakens']['lane']}/tests/weakens/t": "weaker still\n"})
    ran = project.run()
    assert (ran.outcomes["deletes"], ran.outcomes["weakens"]) == ("committed", "protected_change")
    assert project.starts("deletes") == project.starts("weakens") == 1

    for name in ("renames", "weakens"):
        project.script(name, "true")
    project.laneway("retry", "--all")
    ran = project.run(*reviewer(project, weakens=objects()), *ONE_ANGLE, "--qa-failure-limit", 1)
    assert (ran.outcomes["renames"], ran.outcomes["weakens"]) == ("committed", "review_blocked")
    assert project.laneway("audit verify").status == 0


@pytest.mark.extended
def test_a_settled_child_is_judged_by_the_settings_under_which_it_lands(project):
    project.commit({"tests/t": "strict\n"})
    at_the_guard = project.shell("! holds || raised go || sleep 600")
    add(project, "protected", "tests", "echo weaker > tests/t")
    project.add("shared", "echo x | tee shared.txt NEWS")
    project.add("angles", risk="material")
    project.add("unchanged", risk="routine")
    project.configure(guard_checks=[at_the_guard], shared_paths=["NEWS"], max_parallel=4, audit="tree")
    flags = reviewer(project, protected=objects())
    runner = project.spawn(*flags, *ONE_ANGLE)
    eventually(lambda: set(project.status().outcomes.values()) == {"settled"})
    project.laneway("stop")
    assert project.finish(runner).status == 130

    project.raise_flag("go")
    project.configure(guard_checks=[at_the_guard], protect=["tests/"], audit="tree")
    ran = project.run(*flags, "--review-angles", "security", "--qa-failure-limit", 1)
    assert list(ran.outcomes.values()) == ["review_blocked", "scope_escape", "committed", "committed"]
    assert reviews(project, "angles") == ["claimed-intent", "claimed-intent", "security"]
    assert [project.starts(each) for each in project.tasks] == [1] * 4
