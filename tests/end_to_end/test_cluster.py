"""Batches whose checks run on a real Ray cluster: a head, and two workers with a folder each."""

import contextlib
import shutil
import signal
import sys

import psutil
import pytest

from tests.support import rolled_up_batch
from tests.support.cluster import ADDRESS, Cluster
from tests.support.project import BRANCH, SLUG, Project, eventually

pytestmark = [
    pytest.mark.extended,
    pytest.mark.xdist_group("cluster"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs a network namespace"),
]


class ClusterProject(Project):
    """Its runs have their checks done by `cluster`."""

    def __init__(self, folder, cluster, **options):
        super().__init__(folder, **options)
        self.cluster = cluster

    def run_argv(self, *flags, **options):
        return [*self.cluster.inside, *super().run_argv("--check-cluster", ADDRESS, *flags, **options)]

    def held(self, name):
        """A check that starts a daemon, says where it is, and waits for the flag `go`."""
        say = f'echo "$NODE $$ $!" > "$TMPDIR/at"; mv "$TMPDIR/at" "$FLAGS/{name}"'
        return scripted(self, f"setsid sleep 999 & {say}; wait_for go")

    def whereabouts(self, name):
        """The node and the processes of a held check, once it has started again."""
        self.wait_for(name)
        node, *pids = (self.flags / name).read_text().split()
        (self.flags / name).unlink()
        return self.cluster.nodes[node], [psutil.Process(int(pid)) for pid in pids]


def scripted(project, body):
    """Workers get none of the user's environment, so the script names the flags' folder itself."""
    return f"export FLAGS={project.flags}; {project.shell(body)}"


def have_ended(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


@pytest.fixture(scope="module")
def shared_cluster():
    with contextlib.closing(Cluster()) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.restore(workers=2, cpus=2)
    return shared_cluster


@pytest.fixture
def project(tmp_path, cluster):
    with contextlib.closing(ClusterProject(tmp_path / "remote", cluster)) as made:
        yield made


def plan_the_guards_scenarios(project):
    project.commit({"limit.txt": "1\n", "notes.txt": "notes\n", ".gitignore": ".env\nbuilt/\nlitter\n"})
    project.write({".env": "KEY=1\n"})
    project.configure(
        setup="mkdir built && touch built/ready",
        copy=[".env"],
        copy_to_cluster=True,
        shared_paths=["notes.txt"],
        guard_checks=["test -f built/ready && grep -q KEY .env && test ! -e litter && touch litter"],
        qa_failure_limit=1,
        repair_rounds=0,
        max_parallel=8,
        prove=["tests/"],
    )
    after_first = "raise $LANEWAY_TASK_ID; eventually landed first"
    project.add(
        "first",
        "wait_for clashes conflicts; echo > first.txt; echo first > notes.txt",
        checks=["test -f first.txt && grep -qx 1 limit.txt"],
    )
    # Each is right in its own lane, and wrong on top of `first`.
    project.add(
        "clashes", f"{after_first}; echo 2 > limit.txt", scope=["limit.txt"], checks=["true"], prove=False
    )
    project.add("conflicts", f"{after_first}; echo > conflicts.txt; echo mine > notes.txt")
    project.add("fails", checks=["echo the reason; exit 7"])
    project.add("hangs", checks=[{"run": "sleep 999", "timeout": 0.2}])
    second_run_fails = "raised seen || { raise seen; exit; }; raised once || ! raise once"
    project.add("flaky", checks=[scripted(project, second_run_fails)], prove=False)
    project.add("unproven", checks=["true"])
    project.add("last", blocked_by=["first"], checks=["git cat-file -e HEAD^:first.txt"], prove=False)


@pytest.mark.thorough
def test_a_rollup_is_bisected_on_the_workers_and_a_final_check_runs_there(project):
    rolled_up_batch.add_tasks(project, lambda body: scripted(project, body))
    project.configure(final_checks=[scripted(project, 'test -n "$NODE" && raise swept')])
    ran = project.run(*rolled_up_batch.FLAGS, "--check-jobs", 4)
    rolled_up_batch.assert_only_the_culprit_is_parked(project, ran)
    assert (project.flags / "swept").exists()


@pytest.mark.thorough
def test_the_guard_decides_as_it_does_locally(project, tmp_path):
    with contextlib.closing(Project(tmp_path / "local")) as local:
        for each in (local, project):
            plan_the_guards_scenarios(each)
        here, there = local.run(), project.run()
        assert project.files() == local.files()
    assert there.ending == here.ending == (3, "children_parked")
    assert there.outcomes == here.outcomes
    assert there.outcomes == {
        "first": "committed",
        "clashes": "batch_integration_check_failed",
        "conflicts": "batch_integration_conflict",
        "fails": "qa_failed",
        "hangs": "qa_failed",
        "flaky": "committed",
        "unproven": "unproven",
        "last": "committed",
    }
    for task_id in ("clashes", "fails"):
        assert there[task_id]["detail"] == here[task_id]["detail"]
    assert there["first"]["proven_by"]
    assert "timed out" in there["hangs"]["detail"]
    assert (project.flags / "once").exists()
    assert [log.read_text() for log in project.state.glob("tasks/fails/*/check-1.log")] == ["the reason\n"]
    assert not any(node.leftovers() for node in project.cluster.nodes.values())


def test_both_workers_take_checks_in_warm_checkouts_with_nothing_else_of_the_users(tmp_path, cluster):
    made = ClusterProject(tmp_path, cluster, init_options=["--object-format=sha256"])
    with contextlib.closing(made) as project:
        one, two = (node.name for node in cluster.workers)
        project.env["USERS_SECRET"] = "hush"
        project.git("remote", "add", "origin", project.folder / "nowhere")
        project.configure(
            setup=scripted(project, 'echo "$NODE" >> "$FLAGS/setups"; touch ready'),
            setup_inputs=["README.md"],
        )
        # Each fills a node, so a node runs one at a time, and needs one checkout.
        alone = 'mkdir "$FLAGS/busy-$NODE" || raise crowded; sleep 0.2; rmdir "$FLAGS/busy-$NODE"'
        look = "env; git remote -v; git rev-parse --path-format=absolute --git-common-dir; test -f ready"
        for task_id in "abc":
            run = scripted(project, f"raise $NODE; wait_for {one} {two}; {alone}; {look} # {task_id}")
            project.add(task_id, checks=[{"run": run, "cpus": 2, "memory_mb": 100}])

        project.add("lfs", "echo '*.bin filter=lfs' > .gitattributes", scope=[".gitattributes"])

        ran = project.run("--max-parallel", "4")

        assert ran.outcomes == {**dict.fromkeys("abc", "committed"), "lfs": "setup_failed"}
        assert "cannot be sent to a cluster: it keeps files in Git LFS" in ran["lfs"]["detail"]
        assert not (project.flags / "crowded").exists()
        setups = (project.flags / "setups").read_text().split()
        # One for each worker's warm checkout, and at most one more each for the final sweep.
        assert {*setups} == {one, two} and len(setups) <= 4
        logs = [log.read_text() for log in project.state.glob("guard/*-*.log")]
        assert len(logs) >= 3
        for log in logs:
            assert log.splitlines()[-1].startswith(str(cluster.folder))
            assert not any(word in log for word in ("hush", "origin", "RAY_"))


@pytest.mark.thorough
def test_a_cancelled_candidate_ends_its_processes_while_the_batch_goes_on(project):
    project.configure(audit="tree")  # So that a task's check runs in the queue too.
    in_guard = "git log -1 --format=%B | grep -q ^Laneway-Task || exit 0"
    project.add("ahead", checks=[scripted(project, f"{in_guard}; raise ahead; wait_for fail; false")])
    project.add(
        "behind",
        "wait_for ahead; echo > behind.txt",
        checks=[f"test -f ahead.txt || exit 0; {project.held('at')}"],
    )
    project.add("slow", "wait_for finish; echo > slow.txt")
    runner = project.spawn("--max-parallel", "3", "--repair-rounds", "0")
    _, processes = project.whereabouts("at")

    project.raise_flag("fail")

    eventually(lambda: have_ended(processes), "the end of the cancelled check")
    project.raise_flag("finish")
    expected = {"ahead": "batch_integration_check_failed", "behind": "committed", "slow": "committed"}
    assert project.finish(runner).outcomes == expected


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
@pytest.mark.sample(extended=1)
def test_a_stopped_coordinator_leaves_nothing_on_the_workers(project, how):
    project.write({".env": "KEY=1\n"})
    project.add("a", checks=[project.held("at")])
    runner = project.spawn("--copy", ".env", "--copy-to-cluster")
    node, processes = project.whereabouts("at")
    assert node.leftovers()

    runner.send_signal(how)

    ran = project.finish(runner)
    if how is signal.SIGTERM:
        assert (ran.status, ran.json["state"]) == (130, "interrupted")
        assert have_ended(processes)
    eventually(lambda: have_ended(processes) and not project.processes(), "the end of every process")
    eventually(lambda: not any(each.leftovers() for each in project.cluster.workers), "clean workers")


@pytest.mark.thorough
def test_a_worker_that_is_lost_during_a_check_loses_nothing(project, cluster):
    project.add("a", checks=[project.held("at")])
    runner = project.spawn("--qa-failure-limit", "1")

    for role in ("ray::run_on", "ray::Worker"):  # Linux cuts a process's name at 15 characters.
        node, processes = project.whereabouts("at")
        (victim,) = (each for each in node.processes() if each.name().startswith(role))
        victim.kill()
        eventually(lambda lost=processes: have_ended(lost), f"the end of the check whose {role} died")
    # A machine that shuts down may end the check first. Another has its power cut, and a new one joins.
    node, processes = project.whereabouts("at")
    everything = node.processes()
    for process in (*processes, *everything):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    other, _ = project.whereabouts("at")
    node.kill()
    assert other is not node
    other.kill()
    project.raise_flag("go")
    cluster.restore(workers=1, cpus=2)

    ran = project.finish(runner)
    assert ran.ending == (0, None)
    assert (ran["a"]["attempts"], project.starts("a"), project.landed()) == (1, 1, ["a"])


@pytest.mark.thorough
def test_checks_are_sandboxed_on_the_workers_and_so_are_those_of_laneway_check(project, cluster):
    project.add("a", checks=[f"test -f a.txt && ! touch {project.flags}/escaped && pwd"])

    assert project.run("--sandbox").ending == (0, None)

    checked = project.call(*cluster.inside, "laneway", "check", SLUG, BRANCH, "--json")
    (check,) = checked.json["checks"]
    assert checked.status == 0
    assert str(cluster.folder) in project.root.joinpath(check["log"]).read_text()
    assert not (project.flags / "escaped").exists()


@pytest.mark.thorough
def test_an_unusable_cluster_stops_the_batch_before_any_agent_starts(project, cluster, tmp_path):
    def refusal(*flags):
        ran = project.run(*flags)
        assert (ran.ending, project.starts("a")) == ((3, "cluster_unavailable"), 0)
        return ran.json["detail"]

    project.add("a", checks=[{"run": "true", "memory_mb": 4000}])
    assert "asks for 1 CPU with 4000 MB, and the cluster's nodes have 2 CPUs with 1000 MB" in refusal()

    project.add("a")
    odd, metadata = tmp_path / "odd", "laneway-9.9.dist-info/METADATA"
    project.write({metadata: "Name: laneway\nVersion: 9.9\n", "bwrap": "#!/bin/sh\nexit 1\n"}, odd)
    (odd / "bwrap").chmod(0o755)
    env = {"PYTHONPATH": str(odd), "PATH": f"{odd}:{project.env['PATH']}"}
    node = cluster.start_worker(cpus=1, env=env)
    try:
        assert f"The node {node.name} has Laneway 9.9 " in refusal()
        shutil.rmtree((odd / metadata).parent)
        assert f"The node {node.name} cannot run checks: the sandbox cannot be enforced" in refusal(
            "--sandbox"
        )
        project.write({"integration_guard/__init__.py": ""}, odd)
        assert f"The node {node.name} cannot load Laneway" in refusal()
    finally:
        node.kill()


@pytest.mark.thorough
@pytest.mark.parametrize("lost", ["workers", "head"])
def test_a_cluster_that_goes_midway_stops_the_batch_resumably(project, cluster, lost):
    project.add("a", checks=[project.held("at")])
    runner = project.spawn("--cluster-wait", "4")
    project.whereabouts("at")

    for node in cluster.workers if lost == "workers" else [cluster.nodes["head"]]:
        node.kill()

    ran = project.finish(runner)
    assert (ran.ending, project.landed()) == ((3, "cluster_unavailable"), [])
    assert ("no node with a CPU" if lost == "workers" else ADDRESS) in ran.json["detail"]
    project.raise_flag("go")
    resumed = project.run("--check-cluster", "local")
    assert (resumed.ending, project.starts("a"), project.landed()) == ((0, None), 1, ["a"])


@pytest.mark.thorough
def test_a_worker_keeps_its_caches_for_the_next_run_and_the_sweep_has_none(project, cluster):
    for worker in cluster.workers[1:]:
        worker.kill()
    project.commit({".gitignore": "cache/\n"})
    project.configure(keep=["cache/"], setup="true")
    build = f"test -d cache || {{ echo >> {project.flags}/cold; mkdir cache; touch -t 200001010000 cache; }}"
    counts = []
    for name in "ab":
        project.add(name, checks=[build])
        assert project.run().status == 0
        counts.append(len((project.flags / "cold").read_text()))
    assert counts == [2, 3]
