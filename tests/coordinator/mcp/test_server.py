"""The server, through the SDK's own client, on both versions of the protocol."""

import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
import trio
from mcp import Client, StdioServerParameters
from mcp.types import ElicitationCapability, ElicitResult, UrlElicitationCapability

from coordinator.actions import decisions
from coordinator.mcp import starting as question_module
from coordinator.mcp.detached import launch
from coordinator.mcp.server import Server
from coordinator.mcp.starting import question_about
from coordinator.refusal import Reason, Refusal
from coordinator.settings import Settings
from tests.support.project import PATIENCE, SLUG, eventually, started_with

MODES = {"2025-11-25": "legacy", "2026-07-28": "auto"}
each_version = pytest.mark.parametrize("version", MODES)
YES = ElicitResult(action="accept", content={"start": True})


class Person:
    """Gives its answers in turn. One that is a function is called first."""

    def __init__(self, *answers):
        self.answers = list(answers)
        self.questions = []

    async def __call__(self, context, params):
        self.questions.append(params.message)
        answer = self.answers.pop(0)
        return answer() if callable(answer) else answer


@pytest.fixture
def project(project, monkeypatch):
    project.add("a")
    configure(project)
    monkeypatch.chdir(project.root)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    return project


def configure(project, **more):
    project.configure(host_command=project.host_command, lanes_dir=str(project.lanes), **more)


@asynccontextmanager
async def connected(person=None, version="2026-07-28", server=None, **options):
    async with Client(
        server or Server(), mode=MODES[version], elicitation_callback=person, **options
    ) as client:
        assert client.protocol_version == version
        yield client


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, {"slug": SLUG, **arguments})
    assert not result.is_error, result.content
    return result.structured_content


async def refused(client, tool="start_unattended_batch", **arguments):
    result = await client.call_tool(tool, {"slug": SLUG, **arguments})
    assert result.is_error
    return result.structured_content


async def follow(client, until, cursor=0):
    while True:
        news = await call(client, "wait_for_change", cursor=cursor, seconds=PATIENCE)
        cursor = news["cursor"]
        assert not news["timed_out"]
        if until(news["report"]):
            return news


def has_ended(report):
    return report["state"] != "running"


def states(report):
    return {child["task_id"]: child["reason"] or child["state"] for child in report["children"]}


def assert_untouched(project):
    assert project.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert not project.state.parent.exists()
    assert not project.lanes.exists()
    assert project.starts("a") == 0


@pytest.mark.parametrize("version", [pytest.param("2025-11-25", marks=pytest.mark.extended), "2026-07-28"])
@pytest.mark.extended
@pytest.mark.sample(extended=1)
async def test_an_accepted_batch_outlives_the_server(project, version):
    project.add("a", "raise working; wait_for server-gone; echo a > a.txt")
    configure(project, setup="true # set up", guard_checks=["test -f README.md"])
    project.write({"coordinator/__init__.py": "raise SystemExit('the repository was imported')"})
    program = StdioServerParameters(
        command="laneway", args=["mcp", "-C", str(project.root)], env=project.env, cwd=project.folder
    )
    person = Person(YES)
    async with connected(person, version, program) as client:
        report = await call(client, "start_unattended_batch", max_parallel=3, max_time=500)
        [server] = started_with("mcp", psutil.Process().children())
        assert server.children() == []
    assert not server.is_running()
    assert (report["state"], report["base_head"]) == ("running", project.git("rev-parse", "HEAD"))
    [question] = person.questions
    shown = ["Write a.txt.", "test -f a.txt", project.host_command, "true # set up", "test -f README.md"]
    for text in (*shown, report["plan_digest"], report["base_head"], "max_parallel = 3", "max_time = 500"):
        assert text in question

    project.raise_flag("server-gone")
    async with connected(Person(), version) as client:
        news = await follow(client, has_ended)
        assert news["report"]["state"] == "completed"
        assert await call(client, "start_unattended_batch") == news["report"]
    assert project.landed() == ["a"]
    assert "a: landed as" in (project.state / "runner.log").read_text()


@each_version
@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (ElicitResult(action="decline"), "declined"),
        (ElicitResult(action="cancel"), "dismissed"),
        (ElicitResult(action="accept", content={"start": False}), "declined"),
    ],
)
@pytest.mark.sample(plain=2)
async def test_without_a_yes_nothing_is_written(project, version, answer, said):
    person = Person(answer)
    async with connected(person, version) as client:
        report = await refused(client)
    assert (report["state"], report["reason"], len(person.questions)) == ("rejected", "not_authorized", 1)
    assert said in report["detail"]
    assert_untouched(project)


@each_version
async def test_a_form_that_was_not_filled_in_is_no_yes(project, version):
    answers = [ElicitResult(action="accept", content=content) for content in (None, {}, {"start": "yes"})]
    person = Person(*answers)
    async with connected(person, version) as client:
        for _ in answers:
            await refused(client)
    assert person.answers == []
    assert_untouched(project)


@each_version
@pytest.mark.parametrize("dialogs", [None, ElicitationCapability(url=UrlElicitationCapability())])
async def test_a_client_that_cannot_ask_gets_a_command_for_the_user(project, version, dialogs):
    async with connected(dialogs and Person(), version, elicitation_capabilities=dialogs) as client:
        report = await refused(client, max_parallel=2)
    assert report["reason"] == "not_authorized"
    assert "`laneway run work --max-parallel 2`" in report["recovery_action"]
    assert_untouched(project)


@each_version
@pytest.mark.parametrize(
    "change",
    [
        lambda project: project.add("a", checks=["echo another command"]),
        lambda project: project.commit({"README.md": "Newer.\n"}),
        lambda project: configure(project, max_parallel=9),
    ],
    ids=["plan", "head", "a setting outside the digest"],
)
@pytest.mark.sample(plain=2)
async def test_a_yes_counts_only_for_what_was_shown(project, version, change):
    person = Person(lambda: [change(project), YES][1], ElicitResult(action="decline"))
    async with connected(person, version) as client:
        report = await refused(client)
    assert report["reason"] == "not_authorized"
    if version == "2026-07-28":  # The SDK asks the new question.
        assert len(set(person.questions)) == 2
    else:
        assert "changed while" in report["detail"]
    assert_untouched(project)


@pytest.mark.extended
async def test_the_batchs_own_process_checks_again_and_its_refusal_comes_back(project):
    order = question_about(SLUG, Settings(), project.root).request
    project.commit({"README.md": "Newer.\n"})
    with pytest.raises(Refusal, match="HEAD has moved") as raised:
        await launch(order)
    assert raised.value.reason is Reason.NOT_AUTHORIZED
    project.add("b")
    with pytest.raises(Refusal, match="not the one that was approved"):
        await launch(order.model_copy(update={"head": project.git("rev-parse", "HEAD")}))
    assert_untouched(project)


async def test_no_argument_authorizes_or_names_a_command(project):
    async with connected(Person()) as client:
        tools = {
            tool.name: set(tool.input_schema["properties"]) for tool in (await client.list_tools()).tools
        }
        assert tools == {
            "start_unattended_batch": {"slug", "host", "model", "effort"}
            | {"max_parallel", "max_children", "max_cost", "max_time"},
            "plan": {"slug"},
            "add": {"slug", "goal", "id", "scope", "after"},
            "status": {"slug"},
            "wait_for_change": {"slug", "cursor", "seconds"},
            "logs": {"slug", "task", "lines"},
            "retry": {"slug", "task", "note", "as_is"},
            "tell": {"slug", "task", "text"},
            "take": {"slug", "task"},
            "ask": {"slug", "task", "question"},
            "review": {"slug", "task"},
            "revise": {"slug", "task", "note"},
            "apply": {"slug"},
            "sync": {"slug"},
            "import_task_list": {"slug", "file", "tag"},
            "stop": {"slug"},
        }
        for name, value in {"yes": True, "answer": {"start": True}, "host_command": "touch x"}.items():
            assert f"does not take {name}" in (await refused(client, **{name: value}))["detail"]
        assert "There is no host" in (await refused(client, host="touch x"))["detail"]
        assert "not a model" in (await refused(client, host="pi", model="--extension=x"))["detail"]
    assert_untouched(project)


async def test_an_added_task_is_in_the_plan_and_nothing_is_authorized(project):
    configure(project, guard_checks=["true"])
    async with connected(Person()) as client:
        added = await call(client, "add", goal="Write b.", scope=["b.txt"], after=["a"])
        assert (added["task_id"], added["checks"]) == ("write-b", ["true"])
        assert "write-b" in str(await call(client, "plan"))
    assert_untouched(project)


@pytest.mark.extended
async def test_an_agent_takes_a_lane_and_hands_it_back(project):
    project.add("a", checks=["grep mine a.txt"])
    project.run("--qa-failure-limit", 1)
    async with connected(Person()) as client:
        told_all = await call(client, "tell", text="Use teal.")
        assert told_all["children"][0]["state"] == "needs_human"
        await call(client, "tell", task="a", text="Try harder.")
        lane = (await call(client, "take", task="a"))["lane"]
        project.write({"a.txt": "mine\n"}, Path(lane))
        await call(client, "retry", task="a", as_is=True)
    assert (project.run().status, project.read("a.txt"), project.starts("a")) == (0, "mine", 1)


async def test_nobody_is_asked_about_a_batch_that_cannot_start(project, monkeypatch):
    async with connected(Person()) as client:
        assert (await call(client, "plan"))["children"][0]["checks"] == ["test -f a.txt"]
        assert (await refused(client, max_parallel=0))["reason"] == "settings_invalid"
        for tool in ("plan", "start_unattended_batch", "status", "wait_for_change", "retry", "stop"):
            assert (await refused(client, tool, slug="../work"))["state"] == "rejected"
        monkeypatch.setattr(question_module, "MAX_QUESTION_LENGTH", 100)
        assert "in a terminal" in (await refused(client))["recovery_action"]
        project.write({"README.md": "Half done.\n"})
        assert (await refused(client))["reason"] == "dirty_tree"
        project.add("a", blocked_by=["nothing"], scope=[])
        assert len((await refused(client, "plan"))["detail"].splitlines()) == 2
    assert_untouched(project)


@pytest.mark.extended
async def test_an_agent_follows_and_steers_a_batch_but_decides_nothing(project):
    project.add("a", 'echo "a says hello"; grep -q "use blue" "$LANEWAY_PROMPT_FILE"; echo a > a.txt')
    project.add("held", "raise held; wait_for never")
    project.add("risky", risk="critical")
    configure(project, qa_failure_limit=1, reviewer_command="false")
    async with connected(Person(YES, YES)) as client:
        await call(client, "start_unattended_batch", max_parallel=3)
        parked = {"a": "host_failed", "held": "enrolled", "risky": "critical_risk"}
        news = await follow(client, lambda report: states(report) == parked)
        quiet = await call(client, "wait_for_change", cursor=news["cursor"], seconds=0.05)
        assert (quiet["timed_out"], quiet["report"]["state"]) == (True, "running")
        assert (await refused(client))["reason"] == "batch_active"
        assert "a says hello" in (await call(client, "logs", task="a"))["result"]
        assert "\n" not in (await call(client, "logs", task="a", lines=1))["result"]
        assert "Did you mean held?" in (await refused(client, "logs", task="helt"))["detail"]

        await call(client, "retry", note="use blue")
        news = await follow(client, lambda r: states(r) == parked | {"a": "committed"}, news["cursor"])
        assert any("a: landed as" in line for line in news["progress"])
        assert project.starts("risky") == 0
        decisions.skip(SLUG, "risky")
        assert (await refused(client, "retry", task="risky"))["reason"] == "not_authorized"

        await trio.to_thread.run_sync(project.wait_for, "held")
        assert (await call(client, "stop"))["state"] == "interrupted"
        [report] = (await call(client, "status", slug=None))["batches"]
        assert states(report) == {"a": "committed", "held": "enrolled", "risky": "skipped"}

        await call(client, "start_unattended_batch")
        await wakes_when_the_runner_is_killed(client, project)


async def wakes_when_the_runner_is_killed(client, project):
    cursor = (await call(client, "wait_for_change"))["cursor"]
    [runner] = started_with("coordinator.cli.detached_run", project.processes())

    async def kill():
        await trio.to_thread.run_sync(eventually, lambda: project.starts("held") == 2)
        await trio.to_thread.run_sync(
            eventually, lambda: len(list(project.state.glob("doorbells/*.bell"))) > 1
        )
        os.kill(runner.pid, signal.SIGKILL)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(kill)
        news = await call(client, "wait_for_change", cursor=cursor, seconds=PATIENCE)
    assert (news["timed_out"], news["report"]["detail"]) == (False, "Its runner was killed.")


def test_without_the_sdk_the_command_says_how_to_get_it(project):
    program = "import sys; sys.modules['mcp'] = None; from coordinator.cli.main import laneway; laneway()"
    ran = project.call(sys.executable, "-I", "-c", program, "mcp")
    assert (ran.status, ran.stdout) == (2, "")
    assert "[mcp]" in ran.stderr


@pytest.mark.extended
def test_ctrl_c_ends_a_server_that_waits_for_input(project):
    with subprocess.Popen(["laneway", "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        os.write(server.stdin.fileno(), b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        assert b'"id":1' in server.stdout.readline()
        server.send_signal(signal.SIGINT)
        assert server.wait(PATIENCE) == -signal.SIGINT
