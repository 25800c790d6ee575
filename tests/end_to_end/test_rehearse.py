import pytest

pytestmark = pytest.mark.preloaded


def contents(folder):
    return {path: path.is_dir() or path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.extended
def test_a_rehearsal_points_out_what_cannot_start_or_proves_nothing_and_leaves_nothing(project):
    project.commit({"script.sh": "true\n"})
    project.configure(setup="touch deps", guard_checks=["test -f deps", "echo untidy; false"])
    tally = 'echo >> "$FLAGS/tally"; touch litter'
    project.add("sound", checks=["test -f litter", tally])
    project.add("vacuous", checks=[tally])
    absent = [
        "no-such-program",
        {"run": ["no-such-program"]},
        "./script.sh",
        {"run": "true", "cwd": "absent"},
    ]
    project.add("typos", checks=absent)
    project.add("good")
    project.write({"good.txt": "only in the user's checkout"})
    before = contents(project.root)

    ran = project.laneway("plan", "--rehearse", "--json")
    rehearsal = ran.json["rehearsal"]
    assert (ran.status, rehearsal["base"]) == (0, project.git("rev-parse", "HEAD"))
    assert [(each["task_id"], each["outcome"]) for each in rehearsal["checks"]] == [
        *((None, "passes"), (None, "fails")),
        *(("sound", "fails"), ("sound", "passes"), ("vacuous", "passes")),
        *[("typos", "cannot_start")] * 4,
        ("good", "fails"),
    ]
    guard, sound, vacuous, *typos = rehearsal["warnings"]
    assert "would stop" in guard and "only that nothing broke" in sound and "nothing shows" in vacuous
    assert len(typos) == 4 and (project.flags / "tally").read_text() == "\n"

    text = project.laneway("plan", "--rehearse").stdout
    for expected in (
        ran.json["plan_digest"],
        f"Warning: {vacuous}",
        "    untidy",
        "no-such-program: not found",
    ):
        assert expected in text
    assert contents(project.root) == before
    assert not list((project.folder / "tmp").iterdir()) and not project.processes()


def test_a_rehearsal_points_out_a_check_that_rewrites_a_file(project):
    project.commit({"code.txt": "unused\n"})
    project.configure(guard_checks=[": > code.txt"])
    project.add("a")
    assert (
        "Warning: guard_checks: `: > code.txt` changes code.txt."
        in project.laneway("plan", "--rehearse").stdout
    )


def test_a_failing_setup_is_met_once_and_only_a_rehearsal_runs_anything(project):
    project.add("a", checks=["true", "false"])
    project.configure(setup='echo >> "$FLAGS/tally"; echo no registry; exit 3')
    assert project.laneway("plan", "--json").json["rehearsal"] is None
    rehearsal = project.laneway("plan", "--rehearse", "--json").json["rehearsal"]
    assert "exited with 3.\nno registry" in rehearsal["setup_failure"]
    assert (rehearsal["checks"], (project.flags / "tally").read_text()) == ([], "\n")
    inside = project.laneway("plan", "--rehearse", "--json", "--lanes-dir", "lanes")
    assert inside.ending == (2, "settings_invalid") and not (project.root / "lanes").exists()


def test_a_check_that_lacks_a_dependency_is_not_taken_for_one_that_awaits_its_task(project):
    project.commit({"package.json": '{"dependencies": {"left-pad": "1"}}', "shop/__init__.py": ""})
    project.add("package", checks=["python3 -c 'import no_such_package.sub'"])
    project.add("program", checks=["no-such-runner || exit 1"])
    project.add("node", checks=["echo \"Error: Cannot find module '@acme/left-pad'\"; false"])
    project.add("own", checks=["python3 -B -c 'import shop.cart'"])
    project.add("new", scope=["billing.py"], checks=["python3 -c 'import billing'"])
    checks = project.laneway("plan", "--rehearse", "--json").json["rehearsal"]["checks"]
    assert [each["outcome"] for each in checks] == [*["cannot_start"] * 3, "fails", "fails"]
    text = project.laneway("plan", "--rehearse").stdout
    assert "lack the dependencies of package.json" in text and "lacks no_such_package" in text
    assert "No module named 'billing'" in text and "Every task's checks start" not in text


@pytest.mark.extended
def test_a_shared_suite_that_is_red_on_the_base_is_named(project):
    for name in "ab":
        project.add(name, checks=["test -f a.txt"])
    warning = "`test -f a.txt` is a check of 2 tasks, and fails on the base"
    assert warning in project.laneway("plan", "--rehearse").stdout
    said = project.run("--max-children", "1").stderr
    assert said.index(warning) < said.index("attempt")
    assert warning not in project.run().stderr


def test_a_batch_in_which_no_check_can_fail_is_named(project):
    project.add("a", checks=["true", "grep -q x a.txt || true"])
    assert "No check of this batch can fail" in project.laneway("plan").stdout
    project.configure(guard_checks=["test -f README.md || exit 1; true"])
    assert "No check of this batch can fail" not in project.laneway("plan").stdout
