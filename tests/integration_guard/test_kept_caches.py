"""What `keep` names stays in a checkout, and never makes other files look built."""

import os
import pwd
import shutil
import sys
import time
from contextlib import asynccontextmanager

import pytest
import trio

from integration_guard.checkout import sharing_caches
from integration_guard.kept_checkouts import hold_free_folder, kept_checkouts, why_kept
from integration_guard.pool import open_kept_pool, open_pool
from integration_guard.slots import Slots
from kernel.intent import Command
from lanes.workspaces.setup import SetupSpec
from tests.integration_guard.test_pool import MISCHIEF, SURVEY, Desk
from tests.support.yard import context_of

KEEP = SetupSpec(keep=("built/",))
# With an old time, so that no test waits for the next second.
OLD = "touch -t 200001010000"
BUILD = f"test -d built && echo warm || {{ mkdir built; touch built/x; {OLD} built/x built; echo cold; }}"


@asynccontextmanager
async def open_run(project, spec=KEEP):
    async with context_of(project, spec) as context:
        with hold_free_folder(context.repository, project.lanes / "repository/batch") as folder:
            async with open_kept_pool(context, folder, Slots(1)) as pool:
                yield Desk(project, context, pool)


async def build_once(project, spec=KEEP, then="true"):
    async with open_run(project, spec) as desk:
        return await desk.output(f"{BUILD}; {then}")


@pytest.mark.extended
async def test_a_cache_outlives_checks_commits_and_runs_and_nothing_else_does(project):
    spec = SetupSpec(
        Command.shell('echo >> "$FLAGS/setups"; touch made.log'), (".gitignore",), keep=("built/", "src/")
    )
    async with open_run(project, spec) as desk:
        assert await desk.output(f"{BUILD}; touch stray.log src/unignored") == "cold\n"
        assert await desk.output(f"{BUILD}; test ! -e stray.log -a ! -e src/unignored") == "warm\n"
        assert await desk.output(BUILD, desk.commit({"kept": "two\n"})) == "warm\n"
    assert await build_once(project, spec, "test -e made.log") == "warm\n"
    assert (project.flags / "setups").read_text() == "\n"


async def test_a_cache_inside_what_setup_made_outlives_a_change_of_its_inputs(project):
    spec = SetupSpec(Command.shell("mkdir -p built; cp kept built/lib"), ("kept",), keep=("built/cache/",))
    async with open_run(project, spec) as desk:
        await desk.output(
            f"mkdir built/cache; touch built/stray built/cache/x; {OLD} built/cache/x built/cache"
        )
        seen = await desk.output("cat built/lib; find built -type f | sort", desk.commit({"kept": "two\n"}))
    assert seen.split() == ["two", "built/cache/x", "built/lib"]


async def test_a_cache_goes_with_a_commit_that_does_not_ignore_it_and_a_link_is_none(project):
    async with open_run(project) as desk:
        await desk.output(BUILD)
        await desk.output("test ! -e built", desk.commit({".gitignore": "other\n"}))
        linkable = desk.commit({".gitignore": "built\n"})
        await desk.output('ln -s "$FLAGS" built', linkable)
        await desk.output("test ! -e built", linkable)


async def test_a_cold_pool_starts_each_commit_without_caches_and_with_what_setup_put_there(project):
    spec = SetupSpec(Command.shell("mkdir built; touch built/configured"), keep=("built/",))
    async with (
        context_of(project, spec) as context,
        open_pool(context, project.folder / "pool", Slots(1), is_cold=True) as pool,
    ):
        desk = Desk(project, context, pool)
        with sharing_caches("a sweep"):
            await desk.output("touch built/x")
            assert await desk.output("ls built") == "configured\nx\n"
            other = desk.commit({"more": "x"})
            assert await desk.output("ls built; touch built/y", other) == "configured\n"
        assert await desk.output("ls built", other) == "configured\n"


async def test_what_a_check_wrote_before_it_failed_or_was_cut_short_is_not_kept(project):
    async with open_run(project) as desk:
        assert not (await desk.verdict(f"{BUILD}; false")).passed
        assert await desk.output(BUILD) == "cold\n"
        async with trio.open_nursery() as nursery:
            nursery.start_soon(desk.verdict, project.shell("touch built/half; raise writing; wait_for never"))
            await trio.to_thread.run_sync(project.wait_for, "writing")
            nursery.cancel_scope.cancel()
        assert await desk.output("ls built") == "x\n"
        assert not (await desk.verdict("touch built/half; kill -KILL $$")).passed
        assert not (await desk.verdict("touch built/half; false")).passed
        assert await desk.output("ls built") == "x\n"


async def test_a_cache_that_fails_a_check_on_one_commit_after_another_goes(project):
    async with open_run(project) as desk:
        await desk.output(BUILD)
        commits = [desk.commit({"more": str(number)}) for number in range(3)]
        verdicts = [await desk.verdict("test ! -e built", each) for each in commits]
    assert [each.passed for each in verdicts] == [False, False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU's touch and stat")
async def test_changed_files_are_newer_than_any_cache_by_whole_seconds(project):
    async with open_run(project) as desk:
        for number, time_of_build in enumerate(["now", "tomorrow"]):
            await desk.output(f"mkdir -p built; touch -d {time_of_build} built/x")
            look = "stat -c %Y kept; stat -c %Y built/x 2>/dev/null || echo 0"
            source, built = (await desk.output(look, desk.commit({"kept": f"{number}\n"}))).split()
            assert time.time() >= int(source) > int(built)


MEDDLING = [
    *MISCHIEF,
    'echo junk > "$(git rev-parse --git-dir)/laneway-index"',
    'echo junk > "$(git rev-parse --git-dir)/laneway-inventory.json"',
    'rm -r "$(git rev-parse --git-dir)"',
]


@pytest.mark.parametrize("scripts", [MEDDLING[-4:], pytest.param(MEDDLING[:-4], marks=pytest.mark.extended)])
async def test_nothing_that_a_person_does_between_runs_reaches_a_check(project, scripts):
    async with open_run(project) as desk:
        commit, clean = desk.first, await desk.output(SURVEY)
    for script in (each for each in scripts if "built/" not in each):
        [checkout] = kept_checkouts(desk.repository)
        ran = project.call("sh", "-c", f"TMPDIR=$(mktemp -d); {script}", cwd=checkout.path)
        assert ran.status == 0, ran.stderr
        async with open_run(project) as desk:
            assert await desk.output(SURVEY, commit) == clean, script


@pytest.mark.extended
async def test_a_run_under_other_conditions_starts_cold(project):
    def spec(setup):
        return SetupSpec(Command.shell(setup), keep=("built/",))

    assert await build_once(project, spec("true")) == "cold\n"
    assert await build_once(project, spec(":")) == "cold\n"
    project.git("config", "core.autocrlf", "true")
    assert await build_once(project, spec(":"), "test $(wc -c < kept) = 5") == "cold\n"
    project.env["PATH"] += ":/other/tools"
    assert [await build_once(project, spec(":")) for _ in range(2)] == ["cold\n", "warm\n"]
    assert await build_once(project, SetupSpec()) == "cold\n"


async def test_a_checkout_that_is_in_use_or_locked_is_neither_shared_nor_released(project):
    async with context_of(project, KEEP) as context:
        beside = project.lanes / "repository/batch"
        with hold_free_folder(context.repository, beside) as one:
            async with open_kept_pool(context, one, Slots(1)) as pool:
                await Desk(project, context, pool).output(BUILD)
            [checkout] = kept_checkouts(context.repository)
            assert why_kept(checkout, release=True) == "a running batch uses it"
            with hold_free_folder(context.repository, beside) as two:
                assert one != two
    project.git("worktree", "lock", checkout.path)
    (checkout.path / "mine").touch()
    assert await build_once(project) == "cold\n"
    assert "locked" in why_kept(checkout, release=True) and (checkout.path / "mine").exists()
    project.git("worktree", "unlock", checkout.path)
    assert [why_kept(each, release=True) for each in kept_checkouts(context.repository)] == [None, None]
    assert not list(project.lanes.iterdir())


MAKEFILE = """\
built/program: $(patsubst src/%.c,built/%.o,$(wildcard src/*.c))
\tcc -o $@ $^
built/%.o: src/%.c value.h
\tmkdir -p built && cc -I. -c -o $@ $<
"""
C_PROJECT = {
    "Makefile": MAKEFILE,
    "src/main.c": '#include <stdio.h>\n#include "value.h"\nint more(void);\n'
    "int main() { putchar(VALUE + more()); }",
    "src/more.c": "int more(void) { return 0; }\n",
    "one.h": "#define VALUE '1'\n",
    "two.h": "#define VALUE '2'\n",
    ".gitignore": "built/\n",
}
# Where cargo is rustup's, it finds its compiler there. Tests have another HOME.
RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or f"{pwd.getpwuid(os.getuid()).pw_dir}/.rustup"
RUST_PROJECT = {
    "Cargo.toml": '[package]\nname = "x"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/main.rs": 'mod more;\nfn main() { print!("{}", include!("../value.h") + more::MORE); }\n',
    "src/more.rs": "pub const MORE: u8 = 0;\n",
    "one.h": "1\n",
    "two.h": "2\n",
    ".gitignore": "built/\nCargo.lock\n",
}


@pytest.mark.extended
@pytest.mark.parametrize(
    ("files", "more", "run"),
    [
        (C_PROJECT, "src/more.c", "make -s && built/program"),
        (RUST_PROJECT, "src/more.rs", "cargo run --quiet --offline --target-dir built"),
    ],
    ids=["make", "cargo"],
)
@pytest.mark.sample(extended=1)
async def test_a_real_tool_builds_the_commit_that_is_checked(project, files, more, run):
    assert shutil.which(run.split()[0]), "Run .ci/tools/system.sh"
    project.env["RUSTUP_HOME"] = RUSTUP_HOME

    def commit():
        project.git("add", "--all")
        project.git("commit", "--quiet", "--message", "Work")
        return project.git("rev-parse", "HEAD")

    def link(target):
        (project.root / "value.h").unlink(missing_ok=True)
        (project.root / "value.h").symlink_to(target)
        return commit()

    project.write(files)
    first = link("one.h")
    project.write({more: files[more].replace("0", "4")})
    edited, relinked = commit(), link("two.h")
    (project.root / more).unlink()
    broken = commit()
    async with open_run(project) as desk:
        assert [await desk.output(run, each) for each in (first, edited, first)] == ["1", "5", "1"]
    async with open_run(project) as desk:
        assert await desk.output(f"test -d built && {run}", edited) == "5"
        assert await desk.output(run, relinked) == "6"
        assert not (await desk.verdict(run, broken)).passed
