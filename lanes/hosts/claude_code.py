"""Claude Code, driven by `claude --print --output-format stream-json`."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from kernel.usage import Usage
from lanes.hosts import events
from lanes.hosts.events import Event, call, count, dollars, text_of
from lanes.hosts.faults import CATEGORIES, ending_of
from lanes.hosts.program import MAX_HOST_DELAY_MS, MAX_HOST_RETRIES, Program, option
from lanes.hosts.protocol import Assignment, Ending, HostChoice, InvalidChoice

# For these older models it lowers or drops any other effort, and nothing in its stream says so.
_EFFORTS_OF_MODELS = {
    re.compile(r"claude-(opus|sonnet)-4-6"): ("low", "medium", "high", "max"),
    re.compile(r"claude-opus-4-5"): ("low", "medium", "high"),
    re.compile(r"claude-(3|haiku-4-5|sonnet-4-5|(opus|sonnet)-4-([01]|\d{8}))\b"): (),
}
_FIRST_WITH_SESSION_TOTALS = (2, 1, 277)


class ClaudeCode(Program):
    name = "claude-code"
    executable = "claude"
    package = "@anthropic-ai/claude-code"
    efforts = ("low", "medium", "high", "xhigh", "max")
    reports_cost = True
    takes_schema = True
    event_types = frozenset(
        {"system", "assistant", "user", "result", "stream_event", "rate_limit_event", "tool_progress"}
    )
    delta_types = ("stream_event",)

    def check(self, choice: HostChoice) -> None:
        super().check(choice)
        if any(argument.partition("=")[0] == "--fallback-model" for argument in choice.args):
            raise InvalidChoice("Laneway never falls back to another model. Remove --fallback-model.")
        for model, efforts in _EFFORTS_OF_MODELS.items():
            if model.search(choice.model or "") and choice.effort not in (None, *efforts):
                remedy = f"Use one of: {', '.join(efforts)}." if efforts else "Give no effort."
                raise InvalidChoice(f"{choice.model} has no effort {choice.effort!r}. {remedy}")

    def environment(self, choice: HostChoice, inherited: Mapping[str, str]) -> Mapping[str, str]:
        # The first makes it take itself for a nested session. The second outranks --effort.
        dropped = {"CLAUDECODE", "CLAUDE_CODE_EFFORT_LEVEL"} if choice.effort else {"CLAUDECODE"}
        kept = {name: value for name, value in inherited.items() if name not in dropped}
        return kept | {
            "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
            "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
            # Only when it gives up does it print the words that tell a spending cap from a rate limit.
            "CLAUDE_CODE_MAX_RETRIES": str(MAX_HOST_RETRIES),
        }

    def executor_args(self, choice: HostChoice, session_id: str | None, assignment: Assignment) -> list[str]:
        return [
            *("--permission-mode", "acceptEdits", "--allowedTools", "Bash"),
            *("--disallowedTools", "EnterWorktree"),  # Work in another worktree would never be delivered.
            *option("--add-dir", assignment.outbox),
            *option("--resume", session_id),
            *_common_args(choice),
        ]

    def conversation_args(self, choice: HostChoice, session_id: str) -> list[str]:
        return ["--resume", session_id, *_chosen_args(choice)]

    def answerer_args(self, choice: HostChoice, schema: Path, assignment: Assignment) -> list[str]:
        env = assignment.env
        folder = env.get("CLAUDE_CONFIG_DIR") or Path(env.get("HOME") or Path.home(), ".claude")
        settings = Path(folder, "settings.json")
        return [
            *("--tools", "Read,Grep,Glob", "--permission-mode", "dontAsk"),
            "--restricted",  # Otherwise hooks from the very change under review would run.
            # That also drops the user's own settings, which may hold the login, the gateway and the model.
            *option("--settings", settings if settings.is_file() else None),
            *("--strict-mcp-config", "--no-session-persistence", "--json-schema", schema.read_text("utf-8")),
            *_common_args(choice),
        ]

    def read(self, record: object) -> Iterator[Event]:
        match record:
            case {"type": "system", "subtype": "init", "session_id": str(session_id), **about}:
                yield events.Began(session_id)
                version = re.findall(r"\d{1,9}", text_of(about.get("claude_code_version")))
                if version and tuple(map(int, version)) < _FIRST_WITH_SESSION_TOTALS:
                    yield events.CountedAnew()
            case {"type": "system", "subtype": "api_retry", **retry}:
                yield _retry(retry)
            case {"type": "system", "subtype": "model_fallback", **fallback}:
                yield events.Stuck(Ending.DENIED, f"It changed its model. {text_of(fallback.get('content'))}")
            case {"type": "assistant", "message": {"model": "<synthetic>", **message}, **about}:
                # The program's own error, sent as a reply. The result repeats all but its category.
                if (category := str(about.get("error"))) in CATEGORIES:
                    text = text_of(message.get("content"))
                    yield events.Diagnosed(ending_of(text, about.get("api_error_status"), category))
            case {"type": "rate_limit_event", "rate_limit_info": {"status": status, **limit}}:
                # Healthy runs get this event too, and past the limit a run may go on at extra cost.
                is_stopped = status == "rejected" and not limit.get("isUsingOverage")
                yield events.Limited(count(limit, "resetsAt") if is_stopped else None)
            case {"type": "assistant", "message": {"content": list(blocks), **message}}:
                yield from _reply(blocks, message)
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    match block:
                        case {"type": "tool_result", "content": content}:
                            yield events.Returned(text_of(content))
            case {"type": "result", **result}:
                yield from _result(result)


def _common_args(choice: HostChoice) -> list[str]:
    return [
        *("--print", "--output-format", "stream-json", "--verbose", "--permission-prompts", "none"),
        *_chosen_args(choice),
    ]


def _chosen_args(choice: HostChoice) -> list[str]:
    return [*option("--model", choice.model), *option("--effort", choice.effort), *choice.args]


def _retry(retry: Mapping[object, object]) -> Event:
    status = retry.get("error_status")
    text = f"API error {status} ({retry.get('error')})" if status else "No connection to the API"
    delay = count(retry, "retry_delay_ms")
    if count(retry, "attempt") <= MAX_HOST_RETRIES and delay <= MAX_HOST_DELAY_MS:
        return events.Noted(f"{text}; retrying")
    # What the program thinks worth retrying is not the attempt's fault.
    if ending_of(text, status, retry.get("error")) is Ending.DENIED:
        return events.Stuck(Ending.DENIED, text)
    # Its own first delays are short, so a long one is what the server asked for.
    return events.Stuck(Ending.BUSY, text, delay / 1000 if delay > MAX_HOST_DELAY_MS else None)


def _reply(blocks: list[object], message: Mapping[object, object]) -> Iterator[Event]:
    for block in blocks:
        match block:
            case {"type": "text", "text": str(text)}:
                yield events.Said(text)
            case {"type": "tool_use", "name": str(tool), "input": arguments}:
                yield call(tool, arguments)
    usage = message.get("usage")
    read = count(usage, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    yield events.Spent(Usage(None, read, count(usage, "output_tokens")), str(message.get("id")))


def _result(result: Mapping[object, object]) -> Iterator[Event]:
    models = result.get("modelUsage")
    total = Usage(dollars(result.get("total_cost_usd")))
    for usage in models.values() if isinstance(models, dict) else ():
        read = count(usage, "inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
        total += Usage(None, read, count(usage, "outputTokens"))
    yield events.Totalled(total)
    denials = result.get("permission_denials")
    for denial in denials if isinstance(denials, list) else ():
        match denial:
            case {"tool_name": str(tool), "tool_input": arguments}:
                yield events.Refused(call(tool, arguments))
    match result:
        # After an API error, the subtype is still "success".
        case {"is_error": False, "subtype": "success"}:
            answer = result.get("structured_output")
            yield events.Concluded(Ending.DONE, "" if answer is None else json.dumps(answer))
        case _:
            error = text_of([result.get("result"), result.get("errors")]) or str(result.get("subtype"))
            yield events.Concluded(ending_of(error, result.get("api_error_status")), error)
    yield events.Settled()
