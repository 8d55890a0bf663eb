"""The Model Context Protocol over Streamable HTTP: each agent is a tool.

`mcp_types` takes a third of a second to load, so the rest of this package waits for the first call.
"""

from typing import Literal

from pydantic import BaseModel

from proxy.fronts.interface import Call, Endpoint, Parsed, Reply
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError

PATH = "/mcp"


class McpMessage(BaseModel, defer_build=True, extra="allow"):
    """One JSON-RPC message."""

    jsonrpc: Literal["2.0"]
    id: int | str | None = None
    method: str | None = None
    params: Json | None = None


def _parse(call: Call) -> Parsed:
    from proxy.fronts.mcp import methods

    return methods.parse(call)


def _refusal(call: Call, error: RequestError) -> Reply:
    from proxy.fronts.mcp import refusals

    return refusals.reply_to(call, error)


def _only_post(call: Call) -> Parsed:
    error = {"code": -32600, "message": "This MCP server keeps no session and no stream of its own. Use POST."}
    return Reply({"jsonrpc": "2.0", "id": None, "error": error}, 405, {"Allow": "POST"})


_SUMMARY = "MCP, with each model as a tool"
ENDPOINTS = [
    Endpoint("POST", PATH, _parse, _SUMMARY, McpMessage, McpMessage, under_each_base=False, refusal=_refusal),
    *(
        Endpoint(method, PATH, _only_post, "Tells an MCP client to use POST", McpMessage, None, False, status=405)
        for method in ("GET", "DELETE")
    ),
]
