"""No secret is in what Laneway stores, prints or would push."""

import signal
import zipfile
from pathlib import Path

import pytest

from coordinator.running import run

pytestmark = pytest.mark.preloaded
KEY, COPIED = "made-up-4f9c2e71b0", "copied-83ad01c5e7"


@pytest.fixture
def project(project):
    project.env["SHOP_TOKEN"] = KEY
    project.commit({".gitignore": ".env\n"})
    project.write({".env": f"STRIPE={COPIED}\n"})
    project.configure(copy=[".env"])
    return project


def everything(project, *ran):
    """The output, the saved state with its objects, and all that any ref has."""
    archive, clone = project.folder / "state.zip", project.folder / "unpacked"
    assert project.laneway("state save", archive).status == 0
    texts = [each.stdout + each.stderr for each in ran]
    with zipfile.ZipFile(archive) as saved:
        texts += [saved.read(name).decode("latin-1") for name in saved.namelist()]
        project.git("init", "--quiet", clone)
        saved.extract("objects.pack", clone / ".git/objects/pack")
    project.git("index-pack", ".git/objects/pack/objects.pack", cwd=clone)
    objects = project.call("sh", "-c", "git cat-file --batch-all-objects --batch | cat -v", cwd=clone).stdout
    return "".join((*texts, objects))


@pytest.mark.extended
def test_what_agents_and_checks_print_or_write_for_laneway_is_masked(project):
    say = 'echo "got $SHOP_TOKEN $(cat .env)"'
    project.add("prints", f"{say}; echo x > prints.txt", checks=[f"{say}; false"])
    project.add("asks", f'{say} > "$LANEWAY_QUESTION_FILE"')
    project.add("describes", f'{say} > "$LANEWAY_MESSAGE_FILE"; echo x > describes.txt')
    project.add("needs-it", checks=[f'[ "$(echo "$SHOP_TOKEN" | rev)" = {KEY[::-1]} ]'])

    ran = project.run()
    project.laneway("retry", "asks", "--note", f"Use {KEY}.")

    assert project.landed() == ["describes", "needs-it"]
    assert "got $SHOP_TOKEN STRIPE=$STRIPE" in ran["prints"]["detail"]
    seen = everything(project, ran, project.laneway("report"), project.laneway("logs", "prints"))
    assert KEY not in seen and COPIED not in seen and "Use $SHOP_TOKEN." in seen


@pytest.mark.parametrize(
    "leak",
    [
        'echo "$SHOP_TOKEN" > out/a',
        "cp .env out/a; git add out; git commit -qm x",
        'ln -sf "$SHOP_TOKEN" out/a',
    ],
)
@pytest.mark.sample(plain=1)
def test_a_change_that_holds_one_goes_back_to_its_agent(project, leak):
    mend = f'if grep -q "A secret"; then rm out/a; echo sound > out/a; else mkdir -p out; {leak}; fi'
    project.add("mends", mend, scope=["out/"], checks=["true"])
    project.add("insists", f"mkdir -p out; {leak}".replace("out", "own"), scope=["own/"], checks=["true"])

    ran = project.run()

    assert ran.outcomes == {"mends": "committed", "insists": "scope_escape"}
    assert "own/a" in ran["insists"]["detail"]
    seen = everything(project, ran)
    assert KEY not in seen and COPIED not in seen and "sound" in seen


def test_a_file_that_is_named_after_one_does_not_land(project):
    project.add("a", 'mkdir -p out; touch "out/$SHOP_TOKEN"', scope=["out/"], checks=["true"])
    ran = project.run()
    assert ran.outcomes == {"a": "scope_escape"} and KEY not in everything(project, ran)


def test_a_state_that_is_saved_after_a_kill_has_the_agents_work_and_no_secret_or_stash(project):
    project.write({"README.md": "my private thoughts\n"})
    project.git("stash", "--quiet")
    project.add("a", 'echo "half done with $SHOP_TOKEN" > a.txt; raise busy; sleep 600')
    runner = project.spawn()
    project.wait_for("busy")
    runner.kill()
    assert project.finish(runner).status == -signal.SIGKILL

    seen = everything(project)

    assert "half done with $SHOP_TOKEN" in seen and KEY not in seen and "private thoughts" not in seen


@pytest.mark.parametrize(
    ("keys", "flags"),
    [
        ({"goal": f"log in with {KEY}"}, []),
        ({"checks": [f"log in with {KEY}"]}, []),
        ({}, ["--setup", f"log in with {KEY}"]),
        ({}, ["--reviewer-command", f"log in with {KEY}"]),
    ],
)
def test_a_plan_or_a_setting_that_spells_one_out_is_refused(project, keys, flags):
    project.add("a", **keys)
    for ran in (project.run(*flags), project.laneway("plan", *flags)):
        assert ran.status == 2 and "log in with $SHOP_TOKEN" in ran.stderr
        assert KEY not in ran.stdout + ran.stderr


@pytest.mark.parametrize("pack", ["base64 < .env > a.txt", "tar czf a.txt .env"])
def test_an_encoded_or_packed_copy_does_not_land(project, pack):
    project.add("a", f"base64 < .env; {pack}")
    ran = project.run()
    assert ran.outcomes == {"a": "scope_escape"} and "$STRIPE" in project.laneway("logs", "a").stdout


def test_a_branch_that_has_ever_held_one_is_not_taken_to_land(project):
    project.git("switch", "-qc", "mine")
    project.commit({"settings": KEY})
    project.commit({"settings": "gone"})
    project.git("switch", "-q", "main")
    ran = project.laneway("land", "mine")
    assert ran.status == 2 and f"settings in {project.git('rev-parse', 'mine^')[:12]}" in ran.stderr


@pytest.mark.extended
@pytest.mark.parametrize(("text", "message"), [(COPIED, "Configure"), ("", f"Tried with {KEY}")])
def test_a_persons_commit_that_holds_one_is_not_pushed(project, text, message):
    project.git("init", "--quiet", "--bare", remote := project.folder / "remote.git")
    project.git("remote", "add", "origin", remote)
    project.commit({"published": KEY[::-1]})
    project.commit({"published": "This history is public, so it holds no push up."})
    project.git("update-ref", "refs/remotes/upstream/main", "HEAD")
    project.env["OLD_TOKEN"] = KEY[::-1]
    project.add("a")
    project.run()
    commit = project.commit_to_batch({"settings": text}, message)
    project.run()

    ran = project.laneway("pr")

    assert ran.status and commit[:12] in ran.stderr and project.git("for-each-ref", cwd=remote) == ""
    project.laneway("drop", commit)
    project.run()
    assert project.laneway("pr").status == 0
    pushed = project.git("log", "--patch", "--all", cwd=remote)
    assert "a.txt" in pushed and KEY not in pushed and COPIED not in pushed


def break_laneway():
    def fail(*_):
        raise RuntimeError(f"no good: {KEY}")

    run.prepare_run = fail


def test_the_traceback_of_a_fault_in_laneway_hides_it(project):
    project.add("a")
    runner = project.spawn(prepare=break_laneway)
    runner.join()
    [log] = (project.folder / "tmp").glob("laneway-error-*.log")
    for text in (log.read_text(), project.progress(runner)):
        assert "no good: $SHOP_TOKEN" in text and KEY not in text


@pytest.mark.parametrize("later", ["the lane is moved", "the variable is gone"])
@pytest.mark.extended
def test_a_file_that_held_one_lands_only_once_it_is_edited(project, later):
    project.add("a", 'echo "key=$SHOP_TOKEN" > a.txt')
    if later == "the lane is moved":
        project.add("b")
    lane = project.run("--qa-failure-limit", 1)["a"]["lane"]
    if later == "the variable is gone":
        del project.env["SHOP_TOKEN"]
    project.laneway("retry", "a", "--as-is")
    assert project.run().outcomes["a"] == "scope_escape"
    Path(lane, "a.txt").write_text("key=made-up\n")
    project.laneway("retry", "a", "--as-is")
    assert project.run().status == 0


@pytest.mark.extended
def test_a_persons_commit_that_holds_one_is_neither_reported_nor_saved(project):
    project.add("a")
    project.run()
    project.commit_to_batch({"mine": ""}, f"Try {KEY}")
    project.run()
    assert "SHOP" in (report := project.laneway("report").stdout) and KEY not in report
    saved = project.laneway("state save", archive := project.folder / "state.zip")
    assert saved.status == 2 and "imm-batch/work" in saved.stderr and not archive.exists()
