"""The MCP server for the repository of the working directory."""

import inspect
import json
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from mcp.server.mcpserver import Context, MCPServer, RequestStateSecurity
from mcp.server.mcpserver.exceptions import UnexpectedToolError
from mcp.types import CallToolResult, InputRequiredResult, TextContent, ToolAnnotations

from coordinator.batch.report import refusal_report
from coordinator.errors import explain
from coordinator.mcp import opinions, tools
from coordinator.mcp.applying import apply
from coordinator.mcp.starting import TEMPLATES, start_unattended_batch
from coordinator.refusal import Reason, Refusal
from lanes.text import listed

# The SDK's ten minutes are too few to read a plan. An answer counts only while the question is the same.
_ANSWER_SECONDS = 24 * 3600
_READS = ToolAnnotations(read_only_hint=True)
_WRITES = ToolAnnotations(destructive_hint=False)
_TOOLS: dict[Callable[..., object], ToolAnnotations | None] = {
    tools.import_task_list: _WRITES,
    tools.add: _WRITES,
    tools.plan: _READS,
    start_unattended_batch: None,
    tools.wait_for_change: _READS,
    tools.status: _READS,
    tools.logs: _READS,
    opinions.ask: _WRITES,
    opinions.review: _WRITES,
    tools.retry: _WRITES,
    tools.tell: _WRITES,
    tools.take: _WRITES,
    apply: None,
    tools.revise: _WRITES,
    tools.sync: _WRITES,
    tools.stop: _WRITES,
}


class Server(MCPServer[None]):
    def __init__(self) -> None:
        super().__init__(
            "laneway",
            version=version("laneway"),
            instructions=TEMPLATES.get_template("instructions.md").render(),
            log_level="WARNING",
            request_state_security=RequestStateSecurity.ephemeral(ttl=_ANSWER_SECONDS),
        )
        for tool, annotations in _TOOLS.items():
            self.add_tool(tool, description=inspect.getdoc(tool), annotations=annotations)

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[None, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        """A refusal is an error result that holds the same report as `--json` prints."""
        slug = str(arguments["slug"]) if "slug" in arguments else None
        # The SDK would drop an unknown argument, and leave the caller believing that it counted.
        known = [tool.input_schema["properties"] for tool in await self.list_tools() if tool.name == name]
        if known and (unknown := sorted(arguments.keys() - known[0].keys())):
            detail = f"{name} does not take {listed(unknown)}. It takes {listed(known[0])}."
            action = "Leave it out. Commands are set in laneway.toml, and only the user can authorize."
            return _refused(Refusal(Reason.INVALID_REQUEST, detail, action), slug)
        try:
            return await super().call_tool(name, arguments, context)
        except UnexpectedToolError as error:
            if refusal := explain(error.__cause__ or error, slug or "SLUG"):
                return _refused(refusal, slug)
            raise


def _refused(refusal: Refusal, slug: str | None) -> CallToolResult:
    text = refusal_report(refusal, slug).to_json()
    content = TextContent(type="text", text=text)
    return CallToolResult(content=[content], structured_content=json.loads(text), is_error=True)
