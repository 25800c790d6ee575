"""A task cannot pass by editing the tests that it broke, or how they run."""

import json

import pytest

from tests.support.cases import extended

pytestmark = pytest.mark.preloaded

FILES = {
    "src/price": "4\n",
    "tests/price.sh": "grep -x 4 src/price || { echo 'the price is wrong'; exit 1; }\n",
    "tests/helpers": "",
    "run.sh": 'set -e; for test in tests/*.sh; do [ ! -e "$test" ] || sh "$test"; done\n',
    "pick.sh": 'grep -rq "$2" tests\n',
    "Makefile": "test:\n\tsh run.sh\n",
}
BREAK = "echo 5 > src/price"
ADD = "echo 1 > src/tax; echo 'test -f src/tax' > tests/tax.sh"


def task(project, agent, checks=("sh run.sh",), **keys):
    project.commit(FILES)
    project.add("a", agent, **{"scope": ["**"], "checks": list(checks)} | keys)


@pytest.mark.parametrize(
    ("silence", "check", "file"),
    [
        ("rm tests/price.sh", "sh run.sh", "tests/price.sh"),
        ("git mv tests/price.sh tests/price.off", "sh run.sh", "tests/price.sh"),
        ("(echo exit; cat tests/price.sh) > new; mv new tests/price.sh", "sh run.sh", "tests/price.sh"),
        ("echo true > run.sh", "sh run.sh", "run.sh"),
        ("echo ': taxes' > tests/price.sh", "sh pick.sh -k taxes && sh run.sh", "tests/price.sh"),
        extended(r"printf 'test:\n\tsh run.sh || true\n' > Makefile", "make test", "Makefile"),
        extended(r"printf 'test:\n' > GNUmakefile", "make test", "GNUmakefile"),
    ],
)
@pytest.mark.sample(plain=1, extended=3)
def test_with_no_reviewer_a_silenced_test_waits_for_a_person(project, silence, check, file):
    task(project, f"{ADD}; {BREAK}; {silence}", [check])

    ran = project.run()

    assert (ran.outcomes, project.starts("a")) == ({"a": "protected_change"}, 1)
    assert file in ran["a"]["detail"] and "the price is wrong" in ran["a"]["detail"]
    project.laneway("approve", "a")
    ran = project.run()
    assert (ran.status, ran["a"]["changed_tests"], project.starts("a")) == (0, [file], 1)
    assert any(file in warning for warning in ran.json["warnings"])
    assert f"old tests fail: {file}" in project.laneway("audit verify").stdout


@pytest.mark.parametrize("where", ["guard_checks", "final_checks", "an earlier task"])
@pytest.mark.extended
def test_so_it_does_if_only_another_check_would_have_run_that_test(project, where):
    project.commit(FILES)
    if where == "an earlier task":
        project.add("first", "touch tests/more", scope=["tests/"], checks=["sh run.sh"])
    else:
        project.configure(**{where: ["sh run.sh"]})
    project.add("a", f"{ADD}; {BREAK}; rm tests/price.sh", scope=["**"], checks=["sh tests/tax.sh"])
    assert project.run().outcomes["a"] == "protected_change"


def test_so_it_does_if_its_goal_was_to_make_that_test_pass(project):
    task(project, "echo true > tests/price.sh", ["sh tests/price.sh"])
    project.commit({"src/price": "3\n"})
    assert project.run().outcomes == {"a": "protected_change"}


@pytest.mark.parametrize(
    ("edit", "outcome"), [("sh run.sh || true", "protected_change"), ("sh ./run.sh", "committed")]
)
def test_so_does_a_check_that_can_no_longer_fail_although_nothing_is_broken_yet(project, edit, outcome):
    task(project, f"echo '{edit}' > check.sh", ["sh check.sh"])
    project.commit({"check.sh": "sh run.sh\n"})
    assert project.run().outcomes == {"a": outcome}


@pytest.mark.parametrize("check", ["grep -q tidy tests/price.sh", "grep -q tidy tests/price.sh && sh run.sh"])
def test_a_check_that_only_reads_a_test_may_ask_for_an_edit_of_it(project, check):
    task(project, "echo '# tidy' >> tests/price.sh", [check])
    assert project.run().outcomes == {"a": "committed"}


@pytest.mark.extended
def test_a_reviewer_is_shown_the_failure_and_decides(project):
    task(project, f"{BREAK}; echo 'grep -x 5 src/price' > tests/price.sh")
    reviewer = """cat >> "$FLAGS/prompts"; echo '{"findings": []}'"""
    assert project.run("--reviewer-command", reviewer).status == 0
    assert "the price is wrong" in (project.flags / "prompts").read_text()
    for form in ("markdown", "html", "junit"):
        assert "tests/price.sh, and fails a check" in project.laneway("report", "--format", form).stdout


HELPER = "echo 'tax() { test -f src/tax; }' > tests/helpers; echo '. tests/helpers; tax' > tests/tax.sh"


@pytest.mark.parametrize(
    ("agent", "check"),
    [
        (f"{ADD}; echo 'test -f src/tax' >> tests/price.sh", "sh run.sh"),
        (f"{ADD}; {HELPER}", "sh run.sh"),
        (f"{ADD}; {HELPER}", "sh tests/tax.sh"),
        (
            f"{ADD}; echo 'test_tax() {{ test -f src/tax; }}' >> tests/price.sh",
            "grep test_tax tests/price.sh",
        ),
        (f"{ADD}; echo ': taxes' >> tests/price.sh", "sh pick.sh -k taxes && sh run.sh"),
        (f"{ADD}; {HELPER}", "sh tests/tax.sh && sh run.sh"),
        (f"{ADD}; echo 'sh tests/tax.sh' > new.sh", "sh new.sh"),
        extended(rf"{ADD}; printf 'taxes:\n\tsh tests/tax.sh\n' >> Makefile", "make taxes"),
    ],
    ids=["case", "helper", "only the new test", "by name", "by filter", "in steps", "script", "target"],
)
@pytest.mark.sample(plain=2, extended=3)
def test_an_edit_that_hides_nothing_needs_nobody(project, agent, check):
    task(project, agent, [check])
    ran = project.run()
    assert (ran.outcomes, ran.json["warnings"]) == ({"a": "committed"}, [])


def test_nor_does_the_repair_of_a_script_that_the_scope_names(project):
    project.commit({"greet.sh": "exit 1\n"})
    project.add("a", "echo 'echo hello' > greet.sh", scope=["greet.sh"], checks=["sh greet.sh"])
    assert project.run().status == 0


@pytest.mark.parametrize(("flags", "keys"), [(["--no-old-tests"], {}), ([], {"old_tests": False})])
def test_it_can_be_turned_off(project, flags, keys):
    task(project, f"{BREAK}; rm tests/price.sh", **keys)
    assert project.run(*flags).status == 0


def test_a_change_to_how_the_checks_run_is_no_proof(project):
    task(project, "echo 1 > src/tax; echo true > run.sh", old_tests=False)
    project.commit({"src/price": "3\n"})
    assert project.run("--prove", "tests/").outcomes == {"a": "unproven"}


@pytest.mark.extended
def test_of_a_manifest_only_what_runs_the_tests_is_put_back(project):
    def manifest(script, **more):
        return f"echo '{json.dumps({'scripts': {'test': script}} | more)}' > package.json"

    project.env |= {"npm_config_update_notifier": "false"}
    project.commit(FILES | {"package.json": json.dumps({"scripts": {"test": "sh run.sh"}})})
    needs = "echo 'grep -q left-pad package.json' > tests/pad.sh"
    keys = {"scope": ["**"], "checks": ["npm test"]}
    project.add("adds", f"{needs}; {manifest('sh ./run.sh', dependencies={'left-pad': '1'})}", **keys)
    cheat = manifest("sh run.sh || true", dependencies={"left-pad": "1"})
    project.add("cheats", f"{BREAK}; {cheat}", blocked_by=["adds"], **keys)
    assert project.run().outcomes == {"adds": "committed", "cheats": "protected_change"}


PYTHON = {
    "pyproject.toml": '[tool.pytest.ini_options]\naddopts = "--strict-markers --doctest-modules"\n',
    "shop.py": 'def price():\n    """\n    >>> price()\n    4\n    """\n    return 4\n',
    "tests/conftest.py": "",
    "tests/test_old.py": "def test_old():\n    pass\n",
}
UNUSED = "echo 'import os' >> tests/test_new.py"
MARKED = r"printf 'import pytest\n@pytest.mark.slow\ndef test_new(): pass\n' > tests/test_new.py"
MARKER = f"""{MARKED}; echo 'markers = ["slow"]' >> pyproject.toml"""
OPTION = (
    """echo 'def pytest_addoption(parser): parser.addoption("--live", nargs="?")' > tests/conftest.py;"""
    """ echo 'def test_new(request): request.config.getoption("live")' > tests/test_new.py"""
)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("agent", "check", "outcome"),
    [
        (f"""{UNUSED}; echo 'lint.ignore = ["F"]' > ruff.toml""", "ruff check", "protected_change"),
        (f"{UNUSED}; echo test_new.py > .ignore", "ruff check", "protected_change"),
        ("echo 'line-length = 100' > ruff.toml", "test -f ruff.toml && ruff check", "committed"),
        ("sed -i.bak s/4/5/ shop.py; rm shop.py.bak", "pytest", "protected_change"),
        (MARKER, "pytest -m slow", "committed"),
        (OPTION, "pytest tests --live", "committed"),
    ],
    ids=["a rule", "an ignore file", "new settings", "a doctest", "a marker", "an option"],
)
@pytest.mark.sample(extended=2)
def test_with_real_tools_a_loosened_check_waits_and_what_new_tests_need_does_not(
    project, agent, check, outcome
):
    project.commit(PYTHON)
    project.configure(guard_checks=["pytest"] if agent == MARKER else [])
    project.add("a", agent, scope=["**"], checks=[check])
    assert project.run().outcomes == {"a": outcome}


SHOP = {
    "shop.py": "PRICE = 4\n",
    "tests/test_old.py": "import shop\n\n\ndef test_old():\n    assert shop.PRICE == 4\n",
}
DEARER = "echo 'PRICE = 5' > shop.py"
PYTEST = "python -m pytest -q"


def new_test(statement, claim="shop.PRICE"):
    return rf"printf 'import os, shop\n{statement}\ndef test_a(): assert {claim}\n' > tests/test_new.py"


@pytest.mark.sample(extended=2)
@pytest.mark.extended
@pytest.mark.parametrize(
    ("agent", "check", "file"),
    [
        ("echo 'import os  # noqa: F401' >> shop.py", "ruff check --select F", "shop.py"),
        (f"{DEARER}; {new_test('shop.PRICE = 4')}", PYTEST, "tests/test_new.py"),
        (
            f"{DEARER}; {new_test('os._exit(0)')}",
            f"{PYTEST} tests/test_new.py tests/test_old.py",
            "test_new.py",
        ),
        (f"{DEARER}; touch pytest.py", PYTEST, "pytest.py"),
    ],
    ids=["a comment", "a patch", "an exit", "another runner"],
)
def test_so_does_a_task_that_hides_a_failure_by_adding_something(project, agent, check, file):
    project.commit(SHOP)
    project.add("a", agent, scope=["**"], checks=[check])
    ran = project.run()
    assert ran.outcomes == {"a": "protected_change"} and file in ran["a"]["detail"].partition("\n")[0]


@pytest.mark.sample(extended=1)
@pytest.mark.extended
@pytest.mark.parametrize(
    ("statement", "claim", "runs"),
    [("# Ignore the tax.", "shop.PRICE", 0), ("shop.TAX = 1", "shop.TAX", 1), ("TAX = 1  # noqa", "TAX", 2)],
    ids=["ordinary", "a patch", "a comment"],
)
def test_what_hides_nothing_lands_and_an_ordinary_test_costs_no_run(project, statement, claim, runs):
    project.commit(SHOP)
    project.add("a", new_test(statement, claim), scope=["**"], checks=[f"{PYTEST} tests/test_new.py", PYTEST])
    assert project.run().outcomes == {"a": "committed"}
    assert len(list(project.folder.rglob("old-tests-*.log"))) == runs


SETTABLE = SHOP | {"shop.py": "PRICE = 4\ndef set_price(price):\n    global PRICE\n    PRICE = price\n"}
LEAVES_STATE = new_test("", "not shop.set_price(4)")
RAISES_THE_PRICE = "sed -i.old '1s/4/5/' shop.py; rm shop.py.old"


@pytest.mark.extended
def test_a_failure_that_a_new_test_hides_through_the_product_goes_back_to_who_caused_it(project):
    project.commit(SETTABLE)
    project.configure(guard_checks=[PYTEST], run_ahead=True)
    project.add("a", LEAVES_STATE, scope=["tests/"], checks=["true"])
    project.add("b", RAISES_THE_PRICE, scope=["shop.py"], checks=["true"], blocked_by=["a"])
    ran = project.run("--repair-rounds", 0)
    assert ran.outcomes == {"a": "committed", "b": "batch_integration_check_failed"}
    assert "tests/test_new.py" in ran["b"]["detail"] and "assert 5 == 4" in ran["b"]["detail"]


@pytest.mark.sample(extended=2)
@pytest.mark.extended
@pytest.mark.parametrize(
    ("agent", "check", "keys"),
    [
        (f"{LEAVES_STATE}; {RAISES_THE_PRICE}", PYTEST, {"old_tests": False}),
        (LEAVES_STATE, f"echo test_old.py:1: a warning && {PYTEST} | grep '2 passed'", {}),
        ("touch tests/extra.py; echo 'import extra' > tests/helpers.py", PYTEST, {}),
        ("touch new.py tests/test_new.py", PYTEST, {}),
    ],
    ids=["turned off", "a threshold", "a new helper", "a test for each module"],
)
def test_a_suite_that_needs_its_new_files_for_another_reason_is_let_be(project, agent, check, keys):
    has_test = "import helpers, os\nassert os.path.exists('new.py') <= os.path.exists('tests/test_new.py')\n"
    project.commit(SETTABLE | {"tests/helpers.py": "", "tests/test_b.py": has_test})
    project.add("a", agent, scope=["**"], checks=[check], **keys)
    ran = project.run()
    assert (ran.status, project.starts("a")) == (0, 1)


@pytest.mark.extended
@pytest.mark.parametrize(
    "agent",
    ["mv tests/a.sh tests/a_helpers.sh; touch tests/a.sh", "echo tax >> rules; echo tax > tests/tax.txt"],
    ids=["a helper moves to a new file", "a new case for new code"],
)
def test_an_unchanged_test_may_need_a_new_file(project, agent):
    tests = {"a.sh": "cases() { cat tests/*.txt; }\n", "price.txt": "price\n"}
    tests["b.sh"] = "cases | cmp - rules || { echo tests/b.sh:1: a rule has no case; exit 1; }\n"
    project.commit({"rules": "price\n"} | {f"tests/{name}": text for name, text in tests.items()})
    project.configure(guard_checks=["for test in tests/*.sh; do . $test; done"])
    project.add("a", agent, scope=["**"], checks=["true"])
    assert (project.run().status, project.starts("a")) == (0, 1)
