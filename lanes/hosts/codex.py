"""Codex, driven by `codex exec --json`. It reports tokens, but no cost."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

from kernel.usage import Usage
from lanes.git.location import PRIVATE_FOLDER, linked_git_dir
from lanes.hosts import edit_guard, events
from lanes.hosts.events import Event, count
from lanes.hosts.faults import ending_of
from lanes.hosts.program import MAX_HOST_RETRIES, Program, option
from lanes.hosts.protocol import Assignment, Ending, HostChoice
from lanes.package_caches import create_package_caches, package_caches

_RETRY = re.compile(r"Reconnecting\.\.\. (\d{1,6})/\d+ ")
_NO_SANDBOX = "danger-full-access"


class Codex(Program):
    name = "codex"
    executable = "codex"
    package = "@openai/codex"
    efforts = ("none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra", "persistent")
    reports_cost = False
    takes_schema = True
    event_types = frozenset(
        {"thread.started", "turn.started", "turn.completed", "turn.failed"}
        | {"item.started", "item.updated", "item.completed"}
    )

    def environment(self, choice: HostChoice, inherited: Mapping[str, str]) -> Mapping[str, str]:
        # A bash that no other shell started takes Codex for a remote login, and reads ~/.bashrc.
        return {**inherited, "SHLVL": "1"}

    def passing_on(self, variables: Mapping[str, str], env: Mapping[str, str], args: list[str]) -> list[str]:
        # Codex applies `set` after `inherit` and `exclude`, and then keeps only what an allowlist names.
        # A table joins the user's own, and a list replaces it.
        policy = {"set": _table(variables)}
        match _users_config(env).get("shell_environment_policy"):
            case {"include_only": [_, *_] as allowed}:
                policy["include_only"] = json.dumps([*map(str, allowed), *variables], ensure_ascii=False)
            case {"filters": dict(filters)} if "include" in filters.values():
                policy["filters"] = _table(dict.fromkeys(variables, "include"))
        words = (
            word
            for key, value in policy.items()
            for word in ("-c", f"shell_environment_policy.{key}={value}")
        )
        return [args[0], *words, *args[1:]]

    def executor_args(self, choice: HostChoice, session_id: str | None, assignment: Assignment) -> list[str]:
        return [
            *("exec", *_sandbox_args(assignment)),
            *("--cd", "."),  # Otherwise a resumed session works where it began, although its lane has moved.
            *_common_args(choice),
            *option("resume", session_id),
            "-",
        ]

    def conversation_args(self, choice: HostChoice, session_id: str) -> list[str]:
        return ["resume", session_id, "--cd", ".", *_chosen_args(choice)]

    def answerer_args(self, choice: HostChoice, schema: Path, assignment: Assignment) -> list[str]:
        # Its own sandbox also takes the network, but can start only inside bubblewrap.
        nests = not assignment.confinement or assignment.confinement.mechanism.name == "bubblewrap"
        sandbox = ["--sandbox", "read-only"] if nests else _sandbox_args(assignment)
        return [
            *("exec", *sandbox, "--ephemeral", "--output-schema", str(schema)),
            *_common_args(choice),
            "-",
        ]

    def read(self, record: object) -> Iterator[Event]:
        match record:
            case {"type": "thread.started", "thread_id": str(session_id)}:
                yield events.Began(session_id)
            case {"type": "item.started", "item": {"type": "command_execution", "command": str(command)}}:
                yield events.Called("shell", command)
            case {"type": "item.completed", "item": item}:
                yield from _completed(item)
            case {"type": "error", "message": str(error)}:
                yield _error(error)
            case {"type": "turn.completed", **turn}:
                usage = turn.get("usage")
                total = Usage(None, count(usage, "input_tokens"), count(usage, "output_tokens"))
                yield events.Totalled(total)
                yield events.Concluded(Ending.DONE)
                yield events.Settled()
            case {"type": "turn.failed", "error": {"message": str(error)}}:
                yield events.Concluded(ending_of(error), error)
                yield events.Settled()


def _users_config(env: Mapping[str, str]) -> dict[str, object]:
    folder = Path(env.get("HOME") or Path.home(), env.get("CODEX_HOME") or ".codex")
    try:
        return tomllib.loads((folder / "config.toml").read_text("utf-8"))
    except (OSError, ValueError):  # Codex itself says what is wrong with it.
        return {}


def _table(values: Mapping[str, str]) -> str:
    """Return `values` as an inline table of TOML."""
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in values.items())
    return f"{{{','.join(pairs)}}}"


def _sandbox_args(assignment: Assignment) -> list[str]:
    """Return the arguments for Codex's own sandbox, and for what an executor must write beside its lane."""
    if assignment.confinement:  # Its own would forbid commits and loopback, or fail every command.
        return ["--sandbox", _NO_SANDBOX, *edit_guard.codex_args()]
    args = ["--sandbox", "workspace-write"]
    create_package_caches(assignment.env)
    caches = filter(Path.is_dir, package_caches(assignment.env))
    linked = linked_git_dir(assignment.cwd)
    git_dir = linked and linked / PRIVATE_FOLDER
    for folder in filter(None, (assignment.outbox, git_dir, *caches)):
        # A session remembers the folders that it was given, and can run no command once one of them has
        # gone from /tmp. Its sandbox can write there anyway, except in the git folder.
        if not folder.resolve().is_relative_to(Path("/tmp").resolve()):
            args += ["--add-dir", str(folder)]
        elif folder == git_dir:
            roots = json.dumps([str(folder)], ensure_ascii=False)
            args += ["-c", f"sandbox_workspace_write.writable_roots={roots}"]
    return args


def _common_args(choice: HostChoice) -> list[str]:
    return [
        *("--json", "--skip-git-repo-check", "-c", "approval_policy=never"),
        *("-c", "allow_login_shell=false"),  # A login profile would take the lane's own tools off PATH.
        *_chosen_args(choice),
    ]


def _chosen_args(choice: HostChoice) -> list[str]:
    return [
        *option("--model", choice.model),
        *option("-c", choice.effort and f"model_reasoning_effort={choice.effort}"),
        *choice.args,
    ]


def _completed(item: object) -> Iterator[Event]:
    match item:
        case {"type": "agent_message", "text": str(text)}:
            yield events.Said(text)
        case {"type": "command_execution", "status": "declined", "command": str(command)}:
            yield events.Refused(events.Called("shell", command))
        case {"type": "command_execution", "aggregated_output": str(output)}:
            yield events.Returned(output)
        case {"type": "file_change", "changes": list(changes)}:
            yield from (events.call("edit", change) for change in changes)
        case {"type": "mcp_tool_call", "tool": str(tool), "arguments": arguments}:
            yield events.call(tool, arguments)
        case {"type": "web_search"}:
            yield events.call("search", item)
        case {"type": "error", "message": str(warning)} if warning.startswith("model rerouted"):
            yield events.Stuck(Ending.DENIED, f"It changed its model. {warning}")
        case {"type": "error", "message": str(warning)}:
            yield events.Noted(warning)


def _error(error: str) -> Event:
    if error.startswith("Reconnecting... waiting for network"):  # It would wait for ever.
        return events.Stuck(Ending.BUSY, error)
    # Its other retries take seconds, and lead it from WebSockets to HTTPS where only that gets through.
    retry = _RETRY.match(error)
    if retry and int(retry[1]) > MAX_HOST_RETRIES and "status 401" in error:
        return events.Stuck(Ending.DENIED, error)
    return events.Noted(error)
