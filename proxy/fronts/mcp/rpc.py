"""JSON-RPC as MCP's versions frame it, and what a request says of its client."""

import base64
import secrets
from collections.abc import Mapping
from dataclasses import dataclass

import mcp_types as mcp

from proxy import __version__
from proxy.fronts.interface import Call
from proxy.fronts.mcp.results import Places
from proxy.fronts.parsing import checked
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError

CURRENT = "2026-07-28"
# These begin with `initialize`. The newest is first.
OLDER = ("2025-11-25", "2025-06-18")
VERSIONS = [CURRENT, *OLDER]
TASKS = "io.modelcontextprotocol/tasks"
SERVER = {"name": "longtask-proxy", "version": __version__}
SESSION_HEADER = "Mcp-Session-Id"

_VERSION_HEADER = "MCP-Protocol-Version"
_ELICITS = ".elicits"
# The parameter that the header Mcp-Name repeats.
_NAMED_BY = {"tools/call": "name", "tasks/get": "taskId", "tasks/update": "taskId", "tasks/cancel": "taskId"}


class RpcError(RequestError):
    """A refusal that has a code of MCP's own."""

    def __init__(self, number: int, message: str, status: int = 400, data: Json | None = None) -> None:
        super().__init__("invalid_request", message)
        self.number = number
        self.status = status
        self.data = data


@dataclass(frozen=True)
class Exchange:
    """One request's client, and how to reply to it. It holds none of the request's input."""

    id: mcp.RequestId
    is_current: bool
    # It can show its user a form.
    elicits: bool
    has_tasks: bool
    progress_token: mcp.ProgressToken | None
    # Names this request among all that its owner ever sends, if the client has a session.
    key: str | None
    places: Places

    def reply(self, result: Json) -> Json:
        if self.is_current:
            result = {"resultType": "complete", **result, "_meta": {mcp.SERVER_INFO_META_KEY: SERVER}}
        return {"jsonrpc": "2.0", "id": self.id, "result": result}


def frame(message: Json) -> bytes:
    return sse.frame(jsonio.dumps({"jsonrpc": "2.0", **message}))


def new_session(capabilities: mcp.ClientCapabilities) -> str:
    """An older client says only once what it can do. The id that it sends back holds that, so no instance has to."""
    return secrets.token_hex(16) + (_ELICITS if _has_forms(capabilities) else "")


def key_of(headers: Mapping[str, str], request_id: mcp.RequestId) -> str | None:
    session = headers.get(SESSION_HEADER)
    return ascii(["mcp", session, request_id]) if session else None


def exchange_of(call: Call, request: mcp.JSONRPCRequest) -> Exchange:
    meta: Json = dict(checked(mcp.RequestParams, request.params or {}).meta or {})
    token = meta.get("progress_token")
    version = call.headers.get(_VERSION_HEADER)
    if mcp.PROTOCOL_VERSION_META_KEY not in meta and version != CURRENT:
        # `initialize` settles on a version by itself.
        if version and version not in OLDER and request.method != "initialize":
            raise _unsupported(version)
        elicits = call.headers.get(SESSION_HEADER, "").endswith(_ELICITS)
        return Exchange(request.id, False, elicits, False, token, key_of(call.headers, request.id), Places.of(call))
    for needed in (mcp.PROTOCOL_VERSION_META_KEY, mcp.CLIENT_CAPABILITIES_META_KEY):
        if needed not in meta:
            raise RpcError(mcp.INVALID_PARAMS, f"params._meta lacks {needed}.")
    _require_header(call, _VERSION_HEADER, meta[mcp.PROTOCOL_VERSION_META_KEY])
    _require_header(call, "Mcp-Method", request.method)
    if name := (request.params or {}).get(_NAMED_BY.get(request.method, "")):
        _require_header(call, "Mcp-Name", name)
    if version != CURRENT:
        raise _unsupported(str(version))
    capabilities = checked(mcp.ClientCapabilities, meta[mcp.CLIENT_CAPABILITIES_META_KEY])
    has_tasks = TASKS in (capabilities.extensions or {})
    return Exchange(request.id, True, _has_forms(capabilities), has_tasks, token, None, Places.of(call))


def _has_forms(capabilities: mcp.ClientCapabilities) -> bool:
    """A client that names no mode has forms."""
    modes = capabilities.elicitation
    return modes is not None and (modes.form is not None or modes.url is None)


def _require_header(call: Call, name: str, value: object) -> None:
    """A load balancer may have routed the request by the header, so the body must say the same."""
    encoded = base64.b64encode(str(value).encode(errors="replace")).decode()
    if call.headers.get(name, "").strip() not in (value, f"=?base64?{encoded}?="):
        raise RpcError(mcp.HEADER_MISMATCH, f"The header {name} is missing, or differs from the body.")


def _unsupported(version: str) -> RpcError:
    message = f"This server speaks MCP {', '.join(VERSIONS)}."
    return RpcError(mcp.UNSUPPORTED_PROTOCOL_VERSION, message, data={"supported": VERSIONS, "requested": version})
