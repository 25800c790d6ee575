"""Pi, driven by `pi --print --mode json`. It exits with 0 after API errors, so only its stream tells."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from kernel.usage import Usage
from lanes.hosts import edit_guard, events
from lanes.hosts.events import Event, call, count, dollars, text_of
from lanes.hosts.faults import ending_of
from lanes.hosts.program import MAX_HOST_DELAY_MS, MAX_HOST_RETRIES, Program, option
from lanes.hosts.protocol import Assignment, Ending, HostChoice, InvalidChoice


class Pi(Program):
    name = "pi"
    executable = "pi"
    package = "@earendil-works/pi-coding-agent"
    efforts = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
    reports_cost = True
    takes_schema = False
    event_types = frozenset(
        {"session", "entry_appended", "queue_update", "agent_settled", "message_update"}
        | {"tool_execution_update", "session_info_changed", "thinking_level_changed"}
        | {
            f"{span}_{edge}"
            for span in ("agent", "turn", "message", "tool_execution", "auto_retry", "compaction")
            for edge in ("start", "end")
        }
    )
    delta_types = ("message_update",)

    def check(self, choice: HostChoice) -> None:
        super().check(choice)
        _, colon, level = (choice.model or "").rpartition(":")
        if colon and level in self.efforts and choice.effort not in (None, level):
            raise InvalidChoice(
                f"The model {choice.model!r} names the effort {level}, but the effort is {choice.effort}. "
                "Give only one."
            )

    def executor_args(self, choice: HostChoice, session_id: str | None, assignment: Assignment) -> list[str]:
        guard = edit_guard.PI_ARGS if assignment.confinement else ()
        return [*guard, *option("--session-id", session_id), *_common_args(choice)]

    def conversation_args(self, choice: HostChoice, session_id: str) -> list[str]:
        return ["--session-id", session_id, *_chosen_args(choice)]

    def answerer_args(self, choice: HostChoice, schema: Path, assignment: Assignment) -> list[str]:
        return [
            *("--tools", "read,grep,find,ls", "--no-mcp", "--no-extensions", "--no-approve", "--no-session"),
            *_common_args(choice),
        ]

    def read(self, record: object) -> Iterator[Event]:
        match record:
            case {"type": "session", "id": str(session_id)}:
                yield events.Began(session_id)
            case {"type": "message_end", "message": {"role": "assistant", **message}}:
                yield from _reply(message)
            case {"type": "tool_execution_start", "toolName": str(tool), "args": arguments}:
                yield call(tool, arguments)
            case {"type": "tool_execution_end", "result": {"content": content}}:
                yield events.Returned(text_of(content))
            case {"type": "compaction_end", "result": {"usage": usage}}:
                yield _spent(usage)
            case {"type": "auto_retry_start", "errorMessage": str(error), **retry}:
                if count(retry, "attempt") > MAX_HOST_RETRIES or count(retry, "delayMs") > MAX_HOST_DELAY_MS:
                    denied = ending_of(error) is Ending.DENIED
                    yield events.Stuck(Ending.DENIED if denied else Ending.BUSY, error)
            case {"type": "agent_settled"}:
                yield events.Settled()


def _common_args(choice: HostChoice) -> list[str]:
    return ["--print", "--mode", "json", *_chosen_args(choice)]


def _chosen_args(choice: HostChoice) -> list[str]:
    return [*option("--model", choice.model), *option("--thinking", choice.effort), *choice.args]


def _spent(usage: object, effort: str = "") -> events.Spent:
    cost = None
    match usage:
        case {"cost": {"total": total}}:
            cost = dollars(total)
    read = count(usage, "input", "cacheRead", "cacheWrite")
    return events.Spent(Usage(cost, read, count(usage, "output")), effort=effort)


def _reply(message: Mapping[object, object]) -> Iterator[Event]:
    # Pi silently takes the nearest level that the model has.
    yield _spent(message.get("usage"), text_of(message.get("thinkingLevel")))
    if text := text_of(message.get("content")):
        yield events.Said(text)
    match message.get("stopReason"):
        case "toolUse":
            pass
        case "stop":
            yield events.Concluded(Ending.DONE)
        case reason:
            error = text_of(message.get("errorMessage")) or f"The reply was cut short ({reason})."
            yield events.Concluded(ending_of(error), error)
