import math
import re
from contextlib import asynccontextmanager, suppress

import pytest
import trio

from integration_guard.pool import open_pool
from kernel.intent import Command
from lanes.git.program import Git
from lanes.workspaces import file_times
from lanes.workspaces.setup import SetupSpec
from tests.support.yard import check, commit_on, context_of, until

FILES = {"kept": "one\n", "src/deep/file": "deep\n", ".gitignore": "*.log\nbuilt/\n"}
# All that a check could notice of what another did.
SURVEY = (
    "find . -name .git -prune -o -print | sort; find . -type f -perm -u+x; cat kept src/deep/file;"
    ' git status --porcelain --branch; git rev-parse HEAD; git rev-parse -q --verify MERGE_HEAD; ls "$TMPDIR"'
)
MISCHIEF = [
    "true",
    "echo new > stray; mkdir -p built/x empty; echo log > src/deep/a.log; chmod a-w built/x",
    "echo two > kept",
    'cp -p kept "$TMPDIR/old"; echo two > kept; touch -r "$TMPDIR/old" kept',
    'ln kept "$TMPDIR/link"; echo two > "$TMPDIR/link"',
    "chmod +x kept",
    "rm -r src",
    'mv src "$TMPDIR/src"; ln -s "$TMPDIR/src" src',
    "git init --quiet src/inner",
    "git rm --quiet --cached kept",
    "git commit --quiet --allow-empty --message Mine",
    "git switch --quiet --force-create mine",
    'git rev-parse HEAD > "$(git rev-parse --git-dir)/MERGE_HEAD"',
    "rm .git",
    'rm -r "$PWD"',
]


class Desk:
    def __init__(self, project, context, pool):
        self.project, self.repository, self.pool = project, context.repository, pool
        self.first = commit_on(context.repository, project.git("rev-parse", "HEAD"), FILES)
        self.runs = 0

    def commit(self, files):
        return commit_on(self.repository, self.first, files)

    async def verdict(self, script, commit=None, prepare=None):
        self.runs += 1
        log = self.project.folder / f"logs/{self.runs}.log"
        return await self.pool.check(commit or self.first, check(script, prepare), log)

    async def output(self, script, commit=None, prepare=None):
        verdict = await self.verdict(script, commit, prepare)
        assert verdict.passed, verdict.detail
        return await trio.Path(verdict.log).read_text()


@asynccontextmanager
async def open_desk(project, size=1, setup_spec=None):
    async with (
        context_of(project, setup_spec) as context,
        open_pool(context, project.folder / "pool", size) as pool,
    ):
        yield Desk(project, context, pool)


@pytest.mark.parametrize("is_large", [False, pytest.param(True, marks=pytest.mark.extended)])
@pytest.mark.parametrize("moves", [False, True], ids=["same-commit", "next-commit"])
async def test_no_check_finds_a_trace_of_the_one_before(project, moves, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(file_times, "LARGE_INDEX_BYTES", 0)
    async with open_desk(project) as desk:
        commit = desk.commit({"more": "more\n"}) if moves else desk.first
        clean = await desk.output(SURVEY, commit)
        for script in MISCHIEF:
            await desk.output(script)
            assert await desk.output(SURVEY, commit) == clean, script


async def test_a_verdict_names_the_tracked_files_that_its_check_changed(project):
    changes = {
        "touch stray src/new; git status": (),
        "sed -i.old s/absent// kept": (),
        "echo two > kept; false": ("kept",),
        'cp -p kept "$TMPDIR/old"; echo two > kept; touch -r "$TMPDIR/old" kept': ("kept",),
        "echo two > kept; git commit --quiet --all --message Fixed": ("kept",),
        "rm -r src": ("src/deep/file",),
        "true": (),
    }
    async with open_desk(project) as desk:
        assert {script: (await desk.verdict(script)).modified for script in changes} == changes


async def test_checks_that_only_add_files_cost_no_git_process(project, monkeypatch):
    async with open_desk(project) as desk:
        await desk.output("true")
        monkeypatch.delattr(Git, "run")
        for _ in range(3):
            await desk.output("mkdir src/cache; touch src/cache/x")


async def test_nothing_is_deleted_through_a_link_that_replaced_a_folder(project):
    outside = project.folder / "outside"
    (outside / "deep").mkdir(parents=True)
    project.commit({"src/deep/file": "deep\n"})
    with_folder = project.git("rev-parse", "HEAD")
    project.git("rm", "-r", "--quiet", "src")
    (project.root / "src").symlink_to(outside)
    project.git("add", "src")
    project.git("commit", "--quiet", "--message", "Link")
    with_link = project.git("rev-parse", "HEAD")
    project.git("reset", "--quiet", "--hard", with_folder)
    async with open_desk(project) as desk:
        await desk.output("true", with_folder)
        await desk.output("touch src/deep/precious", with_link)
        await desk.output("test -f src/deep/precious", with_link)


async def test_setup_runs_again_only_for_new_inputs_or_spoiled_results(project):
    setup = Command.shell('echo >> "$FLAGS/starts-of-setup"; mkdir built; cp kept built/copy')
    async with open_desk(project, setup_spec=SetupSpec(setup, ("kept",))) as desk:
        steps = [
            ("cat built/copy", desk.first, "one\n", 1),
            ("cat built/copy; touch built/extra", desk.first, "one\n", 1),
            ("ls built", desk.first, "copy\n", 1),
            ("cat built/copy; echo spoiled > built/copy", desk.commit({"other": "x"}), "one\n", 1),
            ("cat built/copy", desk.first, "one\n", 2),
            ("cat built/copy", desk.commit({"kept": "two\n"}), "two\n", 3),
        ]
        for script, commit, output, setups in steps:
            assert (await desk.output(script, commit), project.starts("setup")) == (output, setups)


async def test_a_prepare_runs_once_for_a_commit_and_its_files_serve_no_other_check(project):
    prepare = 'echo >> "$FLAGS/starts-of-prepare"; cp kept made'
    async with open_desk(project) as desk:
        assert [await desk.output("cat made", prepare=prepare) for _ in range(3)] == ["one\n"] * 3
        assert project.starts("prepare") == 1
        assert await desk.output("cat made", desk.commit({"kept": "two\n"}), prepare) == "two\n"
        await desk.output("test ! -e made", desk.commit({"kept": "two\n"}))
        failed = await desk.verdict("true", prepare="touch half; false")
        assert (failed.passed, failed.setup_failed) == (False, True)
        await desk.output("test ! -e half")


async def test_checks_run_side_by_side_up_to_the_limit_and_leave_nothing(project):
    async with open_desk(project, size=2) as desk, trio.open_nursery() as nursery:
        script = project.shell('echo "$PWD $LANEWAY_PORT_BASE" >> "$FLAGS/places"; wait_for go')
        places = project.flags / "places"
        for _ in range(5):
            nursery.start_soon(desk.output, script)
        await until(lambda: places.exists() and len(places.read_text().splitlines()) >= 2)
        project.raise_flag("go")
    lines = places.read_text().splitlines()
    assert (len(lines), len(set(lines)), len(set(" ".join(lines).split()))) == (5, 2, 4)
    assert not (project.folder / "pool").exists()
    assert len(project.git("worktree", "list").splitlines()) == 1


async def test_a_cancelled_check_is_ended_and_its_checkout_serves_the_next(project):
    async with open_desk(project) as desk:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(desk.output, project.shell("echo two > kept; raise begun; exec sleep 600"))
            await until((project.flags / "begun").exists)
            nursery.cancel_scope.cancel()
        assert project.processes() == []
        assert await desk.output("cat kept") == "one\n"


async def test_in_a_large_checkout_git_looks_at_the_files_once_for_each_check(project, monkeypatch, caplog):
    monkeypatch.setattr(file_times, "LARGE_INDEX_BYTES", 0)
    async with open_desk(project) as desk:
        await desk.output("true")
        caplog.clear()
        with caplog.at_level("DEBUG", "laneway"):
            for script in ("true", "touch src/stray", "test ! -e src/stray"):
                await desk.output(script)
    assert len(re.findall("diff-files|--others|--modified|read-tree", caplog.text)) == 3


@pytest.fixture
def always_quick(monkeypatch):
    monkeypatch.setattr("lanes.verdict.QUICK_SECONDS", math.inf)


async def together(desk, scripts, *where):
    """They run in this order. One that the machine failed has no verdict."""
    verdicts = {}

    async def run(script, task_status):
        task_status.started()
        with suppress(OSError):
            verdicts[script] = await desk.verdict(script, *where)

    async with trio.open_nursery() as nursery:
        for script in scripts:
            await nursery.start(run, script)
    return verdicts


async def test_no_light_check_runs_twice_because_of_a_prepare(project, always_quick):
    ran = project.folder / "ran"
    scripts = [f"echo {n} >> {ran}" for n in range(3)]
    async with open_desk(project) as desk:
        for commit in (desk.first, desk.first, desk.commit({"kept": "two\n"})):
            ran.write_text("")
            await together(desk, scripts, commit, "true")
            assert sorted(ran.read_text().split()) == ["0", "1", "2"]


async def test_a_trace_counts_although_the_scan_that_found_it_failed(project, monkeypatch, always_quick):
    flag, faults = project.folder / "flag", [OSError("It cannot be deleted.")]
    scripts = [f"if test -e {flag}; then {each}; fi" for each in ("touch stray", "test -e stray", "true")]

    def fail_once(path):
        if faults:
            raise faults.pop()

    async with open_desk(project) as desk:
        await together(desk, scripts)
        flag.touch()
        monkeypatch.setattr("integration_guard.pool.delete_tree", fail_once)
        assert not (await together(desk, scripts))[scripts[1]].passed and not faults


async def test_light_checks_that_wait_together_share_one_scan(project, monkeypatch, caplog, always_quick):
    monkeypatch.setattr(file_times, "LARGE_INDEX_BYTES", 0)
    scripts = [f'test -z "$(ls "$TMPDIR")" && echo {n} >> "$HOME/ran"' for n in range(6)]
    async with open_desk(project) as desk:
        await together(desk, scripts)
        caplog.clear()
        with caplog.at_level("DEBUG", "laneway"):
            verdicts = await together(desk, scripts)
    assert all(verdicts[script].passed for script in scripts)
    assert len((project.folder / "home/ran").read_text().split()) == 2 * len(scripts)
    assert caplog.text.count("diff-files") == 1


@pytest.mark.parametrize("is_large", [False, pytest.param(True, marks=pytest.mark.extended)])
async def test_no_verdict_rests_on_what_a_check_left_that_had_left_nothing_before(
    project, is_large, monkeypatch, always_quick
):
    if is_large:
        monkeypatch.setattr(file_times, "LARGE_INDEX_BYTES", 0)
    flag, shown = project.folder / "flag", SURVEY.replace("git status", "git --no-optional-locks status")
    async with open_desk(project) as desk:
        clean = await desk.output(shown)
        for script in [*MISCHIEF, 'touch "$TMPDIR/left"']:
            # Each one both looks and turns untidy, so their order does not matter.
            checks = [f"{shown}; if test -e {flag}; then {script}; fi # {n}" for n in range(2)]
            await together(desk, checks)
            flag.touch()
            for verdict in map((await together(desk, checks)).__getitem__, checks):
                assert (verdict.passed, await trio.Path(verdict.log).read_text()) == (True, clean), script
            flag.unlink()


@pytest.mark.parametrize("is_running", [False, True], ids=["waiting", "running"])
async def test_a_light_check_gets_its_verdict_although_the_next_is_cancelled(
    project, is_running, always_quick
):
    flag, started, go = (project.folder / name for name in ("flag", "started", "go"))
    first = f"if test -e {flag}; then touch {flag}-1; until test -e {go}; do sleep 0.01; done; fi"
    second = f"if test -e {flag}; then echo two > kept; touch {started}; sleep 60; fi"
    async with open_desk(project) as desk, trio.open_nursery() as nursery:
        await together(desk, [first, second])
        flag.touch()
        nursery.start_soon(desk.output, first)
        await until((project.folder / "flag-1").exists)
        async with trio.open_nursery() as cancelled:
            cancelled.start_soon(desk.verdict, second)
            await trio.testing.wait_all_tasks_blocked()
            if is_running:
                go.touch()
                await until(started.exists)
            cancelled.cancel_scope.cancel()
        go.touch()
        assert await desk.output("cat kept") == "one\n"


async def test_the_checks_of_a_proof_share_one_checkout_although_another_is_at_their_commit(project):
    async with open_desk(project, size=2) as desk:
        second, log = desk.commit({"kept": "two\n"}), project.folder / "log"
        places = set()
        async with desk.pool.one_checkout(desk.first) as checkout:
            other = await desk.output("pwd", second)
            for commit in (desk.first, second, desk.first):
                assert (await checkout.check(commit, check("pwd"), log)).passed
                places.add(log.read_text())
        assert len(places) == 1 and other not in places
