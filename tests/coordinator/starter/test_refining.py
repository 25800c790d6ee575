import json
import os
import tomllib

import pytest

from coordinator.refusal import Refusal
from coordinator.settings import Settings
from coordinator.starter.first_files import write_first_files
from coordinator.starter.refining import Refiner
from lanes.hosts.catalog import HOST_NAMES
from tests.support.mock_model import Reply
from tests.support.real_hosts import model_fixture  # noqa: F401

AGENT = 'cat > "$FLAGS/prompt-$LANEWAY_ATTEMPT"; cat "$FLAGS/answer-$LANEWAY_ATTEMPT"'


@pytest.fixture(autouse=True)
def own_temporary_folder(project, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", project.env["TMPDIR"])


def answer(*guard_checks, setup="touch deps", final_checks=(), notes=()):
    return json.dumps(
        {"setup": setup, "guard_checks": guard_checks, "final_checks": final_checks, "notes": notes}
    )


def prepare(project, *answers):
    project.write({f"answer-{number}": text for number, text in enumerate(answers, 1)}, project.flags)
    return project.shell(AGENT)


def refine(project, *answers):
    write_first_files(project.root, project.env, with_example=False)
    flags = Settings(host_command=prepare(project, *answers))
    return Refiner(flags, project.root, project.env, tries=len(answers), say=print).refine()


def settings_text(project):
    return (project.root / "laneway.toml").read_bytes().decode()


@pytest.mark.preloaded
def test_a_check_that_needs_the_users_own_files_goes_back_and_the_correction_is_written(project):
    project.write({"deps": "only in the user's checkout"})
    first, second = (
        answer("cat deps", setup=None),
        answer("cat deps", final_checks=["test -f deps"], notes=["Hi."]),
    )
    ran = project.call("laneway", "init", "--refine", "--host-command", prepare(project, first, second))
    assert ran.status == 0 and "guard_checks  cat deps" in ran.stdout and "Note: Hi." in ran.stdout
    assert "cat: deps: No such file" in (project.flags / "prompt-2").read_text()
    assert '\n# Installs the dependencies.\nsetup = "touch deps"\n' in settings_text(project)
    written = tomllib.loads(settings_text(project))
    assert (written["guard_checks"], written["final_checks"]) == (["cat deps"], ["test -f deps"])
    assert len(project.git("worktree", "list").splitlines()) == 1


def test_after_the_last_try_only_what_passed_and_only_checks_is_written(project):
    bad = ["false", "echo x > README.md", "false || true", "no-such-program"]
    refined = refine(project, answer("test -f deps", *bad), "I give up.")
    assert [each.command for each in refined.left_out] == bad
    assert tomllib.loads(settings_text(project))["guard_checks"] == ["test -f deps"]


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (answer("test -d .", setup="echo no index; exit 3"), "no index"),
        (answer("false"), "exited with 1"),
        (answer(), "give from 1 to"),
        (answer("test -d . # \x1b[2J"), "control character"),
    ],
)
def test_nothing_changes_if_nothing_passes(project, reply, why):
    project.write({"laneway.toml": "guard_checks = ['mine']\n"})
    with pytest.raises(Refusal, match=why):
        refine(project, reply)
    assert settings_text(project) == "guard_checks = ['mine']\n"


@pytest.mark.parametrize("setup", ["touch deps", None])
def test_a_persons_settings_keep_all_else_and_the_old_commands_as_comments(project, setup):
    lines = ["\ufeff# Mine", "setup = 'old install'", "setup_inputs = ['a']", "guard_checks = ['old check']"]
    project.write(
        {"laneway.toml": "\r\n".join([*lines, "max_parallel = 7", "[[fallback]]", "host = 'pi'", ""])}
    )
    refined = refine(project, answer("test -d .", setup=setup, final_checks=["test -r ."]))
    text = settings_text(project)
    assert tomllib.loads(text.removeprefix("\ufeff")) == {
        **({"setup": setup} if setup else {}),
        "guard_checks": ["test -d ."],
        "final_checks": ["test -r ."],
        "max_parallel": 7,
        "fallback": [{"host": "pi"}],
    }
    assert all(kept in text for kept in ("\ufeff", "# Mine\r\n", "old install", "old check"))
    assert refined.removed == ("old check",) and "old check" in (project.flags / "prompt-1").read_text()


@pytest.mark.extended
@pytest.mark.parametrize("host", HOST_NAMES)
@pytest.mark.sample(extended=1)
def test_a_real_program_corrects_its_proposal(project, model, host):
    model.script = lambda request: Reply(
        answer("cat deps" if "was rejected" in request.prompt else "cat ghost")
    )
    project.write({"laneway.toml": ""})
    refined = Refiner(Settings(host=host), project.root, dict(os.environ), tries=3, say=print).refine()
    assert refined.tries == 2
    assert tomllib.loads(settings_text(project)) == {"setup": "touch deps", "guard_checks": ["cat deps"]}
