from contextlib import asynccontextmanager

import pytest
import trio

from integration_guard.pool import open_pool
from integration_guard.slots import Slots
from kernel.intent import Command
from lanes.git.worktree import Worktree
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
        open_pool(context, project.folder / "pool", Slots(size)) as pool,
    ):
        yield Desk(project, context, pool)


@pytest.mark.parametrize("moves", [False, True], ids=["same-commit", "next-commit"])
@pytest.mark.sample(plain=1)
async def test_no_check_finds_a_trace_of_the_one_before(project, moves):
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


async def test_checks_run_side_by_side_up_to_the_limit_and_leave_nothing(project, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 1)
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


async def test_quick_checks_wait_for_the_checkouts_that_the_processors_can_use(
    project, monkeypatch, mock_clock
):
    create, mock_clock.rate = Worktree.create, 1

    def create_slowly(*args):
        trio.from_thread.run_sync(mock_clock.jump, 600)
        return create(*args)

    monkeypatch.setattr(Worktree, "create", create_slowly)
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    async with open_desk(project, size=4) as desk, trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(desk.output, 'pwd >> "$FLAGS/places"')
    places = (project.flags / "places").read_text().splitlines()
    assert places == places[:1] * 4


async def test_a_cancelled_check_is_ended_and_its_checkout_serves_the_next(project):
    async with open_desk(project) as desk:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(desk.output, project.shell("echo two > kept; raise begun; exec sleep 600"))
            await until((project.flags / "begun").exists)
            nursery.cancel_scope.cancel()
        assert project.processes() == []
        assert await desk.output("cat kept") == "one\n"


async def test_by_default_setup_runs_for_each_tree_and_no_verdict_is_warm(project):
    setup = Command.shell('echo >> "$FLAGS/starts-of-setup"; mkdir built; cp src/deep/file built/copy')
    async with open_desk(project, setup_spec=SetupSpec(setup)) as desk:
        second = desk.commit({"src/deep/file": "new\n"})
        for commit, text in ((desk.first, "deep"), (desk.first, "deep"), (second, "new")):
            verdict = await desk.verdict(f"grep -x {text} built/copy", commit)
            assert (verdict.passed, verdict.is_warm) == (True, False)
    assert project.starts("setup") == 2


async def test_a_verdict_is_warm_if_setup_ran_for_another_tree(project):
    async with open_desk(project, setup_spec=SetupSpec(Command.shell("true"), ("kept",))) as desk:
        verdicts = [await desk.verdict("true", each) for each in (desk.first, desk.commit({"more": "x"}))]
    assert [each.is_warm for each in verdicts] == [False, True]


@pytest.mark.parametrize("inputs", [("**",), ("src/",)])
async def test_a_check_sees_what_setup_did_to_tracked_files_as_in_a_clone(project, inputs):
    setup = Command.shell('echo >> "$FLAGS/starts-of-setup"; echo generated >> kept')
    async with open_desk(project, setup_spec=SetupSpec(setup, inputs)) as desk:
        steps = [
            ("cat kept", desk.first, 1),
            ("cat kept; echo more >> kept", desk.first, 1),
            ("cat kept", desk.first, 2),
            ("cat kept", desk.commit({"other": "x"}), 3),
        ]
        for script, commit, setups in steps:
            assert (await desk.output(script, commit), project.starts("setup")) == (
                "one\ngenerated\n",
                setups,
            )
        assert (await desk.verdict("true")).modified == ()


@pytest.mark.parametrize("attributes", [".gitattributes", "src/.gitattributes"])
async def test_a_change_of_attributes_reaches_the_files_that_stay_the_same(project, attributes):
    async with open_desk(project) as desk:
        crlf = desk.commit({attributes: "* text eol=crlf\n"})
        sizes = [await desk.output("wc -c < src/deep/file", each) for each in (desk.first, crlf, desk.first)]
    assert list(map(int, sizes)) == [5, 6, 5]


async def test_the_commit_that_asked_first_gets_the_next_free_slot(autojump_clock):
    slots, order = Slots(1), []

    async def use(commit, after):
        await trio.sleep(after)
        async with slots.take(commit):
            order.append(commit)
            await trio.sleep(10)

    async with trio.open_nursery() as nursery:
        for after, commit in enumerate("abcab"):
            nursery.start_soon(use, commit, after)
        with trio.move_on_after(5):
            await use("gives up", 1)
    assert "".join(order) == "aabbc"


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


@pytest.mark.parametrize(("is_idle", "expected"), [(False, 2), (True, 4)])
async def test_more_checks_start_only_while_the_machine_is_idle(
    monkeypatch, autojump_clock, is_idle, expected
):
    slots, running = Slots(2, 4), []

    async def look():
        await trio.sleep(1)
        return is_idle

    async def check():
        async with slots.take("commit"):
            running.append(check)
            await trio.sleep_forever()

    monkeypatch.setattr("integration_guard.slots.is_machine_idle", look)
    with trio.move_on_after(60):
        async with trio.open_nursery() as nursery:
            for _ in range(9):
                nursery.start_soon(check)
    assert len(running) == expected
