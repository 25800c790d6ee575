"""`prove`: a task lands only if a check fails without its change."""

import pytest

pytestmark = pytest.mark.preloaded

SUITE = 'for test in tests/*.sh; do sh "$test" || exit 1; done'
NOTICES = "echo '. ./lib.sh; test $answer = 42' > tests/new.sh"


def plan(project, tests, check=SUITE, settings=None, **keys):
    project.commit({"lib.sh": "answer=41\n", "tests/old.sh": "true\n", ".gitignore": "build/\n"})
    project.configure(prove=["tests/"], **settings or {})
    agent = f'cp "$LANEWAY_PROMPT_FILE" "$FLAGS/prompt-$LANEWAY_ATTEMPT"; echo answer=42 > lib.sh; {tests}'
    project.add("a", agent, scope=["lib.sh", "tests/"], checks=["true", check], **keys)


def without_change(then):
    """A check that passes with the change, and otherwise does `then`."""
    return f"grep -q 42 lib.sh || {{ {then}; }}"


@pytest.mark.extended
def test_the_executor_hears_the_rule_and_why_it_failed_and_its_message_stands(project):
    first = 'echo true > tests/new.sh; echo "Answer 42" > "$LANEWAY_MESSAGE_FILE"'
    style = {"audit": "branch", "commit_subject": "{summary}"}
    plan(project, f'if [ "$LANEWAY_ATTEMPT" = 1 ]; then {first}; else {NOTICES}; fi', settings=style)
    ran = project.run()
    assert (ran.ending, ran["a"]["attempts"], ran["a"]["proven_by"]) == ((0, None), 2, SUITE)
    first, second = ((project.flags / f"prompt-{n}").read_text() for n in (1, 2))
    assert "`unproven`" in first and "Prepare\nPrepare" in first
    assert "No check fails without its change to lib.sh" in second and f"`{SUITE}` passed" in second
    verified = project.laneway("audit verify").stdout
    assert "verified     Answer 42\n" in verified and "proven by check 2" in verified


@pytest.mark.extended
@pytest.mark.parametrize(
    ("check", "settings", "why"),
    [
        ({"run": without_change("sleep 60"), "timeout": 2}, {}, "did not finish"),
        (without_change("kill -9 $$"), {}, "did not finish"),
        (without_change('! mkdir "$FLAGS/once"'), {}, "by chance"),
        (SUITE, {"setup": "test ! -f tests/new.sh || grep -q 42 lib.sh"}, "never ran"),
    ],
)
@pytest.mark.sample(extended=2)
def test_only_a_check_that_really_fails_twice_proves_anything(project, check, settings, why):
    plan(project, NOTICES, check, {"qa_failure_limit": 1, **settings})
    ran = project.run()
    assert ran.outcomes == {"a": "unproven"} and why in ran["a"]["detail"]


@pytest.mark.extended
def test_tests_alone_and_a_refactoring_need_no_proof(project):
    plan(project, "true", prove=False)
    project.add("b", "echo true > tests/more.sh", scope=["tests/more.sh"], checks=[SUITE])
    ran = project.run()
    assert ran.ending == (0, None) and [ran[each]["proven_by"] for each in "ab"] == [None, None]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("test", "outcome"),
    [
        (". build/lib.sh; test $answer = 42", "committed"),
        ("test ! -f build/litter", "unproven"),
    ],
)
def test_a_kept_build_neither_hides_a_proof_nor_makes_one(project, test, outcome):
    # It never builds again. The first task leaves a build of its own in the guard's checkout.
    check = f"test -d build || {{ mkdir build; cp lib.sh build; }}; {SUITE}"
    plan(project, f"echo '{test}' > tests/new.sh", check, {"keep": ["build/"]}, blocked_by=["first"])
    litter = "mkdir -p build; echo answer=42 > build/lib.sh; touch build/litter"
    project.add("first", checks=[litter], prove=False)
    assert project.run("--qa-failure-limit", 1).outcomes["a"] == outcome


@pytest.mark.extended
def test_a_kill_during_the_proof_loses_nothing(project):
    plan(project, NOTICES, project.shell(without_change("raised go || { raise proving; sleep 600; }; false")))
    runner = project.spawn()
    project.wait_for("proving")
    (lane,) = project.lanes.glob("*/*/a")
    assert (lane / "lib.sh").read_text() == "answer=42\n"
    runner.kill()
    project.finish(runner)
    project.raise_flag("go")
    assert project.run()["a"]["proven_by"] and (project.starts("a"), project.read("lib.sh")) == (
        1,
        "answer=42",
    )


@pytest.mark.extended
def test_a_message_outlasts_a_kill_of_the_attempt_that_wrote_it(project):
    project.configure(commit_subject="{summary}")
    writes = 'echo "Add a" > "$LANEWAY_MESSAGE_FILE"; raise written; sleep 600'
    project.add("a", f"raised written || {{ {writes}; }}; echo a > a.txt")
    runner = project.spawn()
    project.wait_for("written")
    runner.kill()
    project.finish(runner)
    assert project.run().ending == (0, None)
    assert project.git("log", "-1", "--format=%s", "imm-batch/work") == "Add a"


@pytest.mark.extended
def test_it_works_in_the_sandbox(project):
    plan(project, NOTICES)
    assert project.run("--sandbox")["a"]["proven_by"] == SUITE


@pytest.mark.extended
def test_a_repair_that_keeps_its_tests_needs_only_one_more_run_for_its_proof(project):
    has_both = 'both() { [ "$(cat "$FLAGS/without" | wc -l)" -ge 2 ]; }'
    without = 'grep -q 41 lib.sh && echo >> "$FLAGS/without"'
    check = project.shell(f"{has_both}; test -f tests/new.sh || exit 0; {without}; eventually both; {SUITE}")
    project.commit({"lib.sh": "answer=41\n", "tests/old.sh": "true\n"})
    project.configure(prove=["tests/"], run_ahead=True, check_jobs=3, guard_checks=[check])
    agent = f"echo answer=$((44 - LANEWAY_ATTEMPT)) > lib.sh; {NOTICES}"
    project.add("a", agent, scope=["lib.sh", "tests/"], checks=[check])
    ran = project.run()
    assert (ran.status, ran["a"]["attempts"], ran["a"]["proven_by"]) == (0, 2, check)
    assert (project.flags / "without").read_text() == "\n" * 3
