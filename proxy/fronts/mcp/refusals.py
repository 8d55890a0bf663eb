"""A refused request, in the form that reaches whoever can mend it: the model, or the client."""

import contextlib

import mcp_types as mcp

from proxy.fronts.interface import Call, Reply
from proxy.fronts.mcp import results, rpc
from proxy.fronts.parsing import parse_json
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError

# Clients and load balancers act on these, so they stay HTTP's.
_OF_THE_TRANSPORT = (401, 403, 408, 429, 500, 503)
# In the range that JSON-RPC leaves to a server.
_REFUSED = -32010
_ADVICE = {
    "conversation_busy": "That task has not ended. Call longtask_wait, longtask_steer or longtask_stop with its id.",
    "turn_not_running": "The task has ended. Call the agent's tool, with this id as previous_response_id.",
    "turn_waiting": "The task is waiting, and takes no steer now. Call longtask_wait to learn what it waits for.",
}


def reply_to(call: Call, error: RequestError) -> Reply:
    message: Json = {}
    with contextlib.suppress(RequestError):
        message = parse_json(call.body)
    request_id = message.get("id")
    if not (type(request_id) in (int, str) and "method" in message):
        request_id = None

    def failed(number: int, status: int, data: Json | None) -> Reply:
        details = {"code": number, "message": error.message} | ({"data": data} if data else {})
        return Reply({"jsonrpc": "2.0", "id": request_id, "error": details}, status)

    if isinstance(error, rpc.RpcError):
        return failed(error.number, error.status, error.data)
    data = {"code": error.code}
    if error.code == "invalid_json":
        return failed(mcp.PARSE_ERROR, error.status, data)
    if error.status in _OF_THE_TRANSPORT or not message:
        return failed(mcp.INTERNAL_ERROR if error.status == 500 else _REFUSED, error.status, data)
    if request_id is None:
        # A cancellation or an answer may come too late, or be for a call that started nothing.
        return Reply(None, 202) if error.status == 404 else failed(mcp.INVALID_PARAMS, error.status, data)
    if message["method"] != "tools/call":
        return failed(mcp.INVALID_PARAMS, 200, data)
    said = results.refusal(f"{_ADVICE.get(error.code, error.message)} ({error.code})")
    return Reply({"jsonrpc": "2.0", "id": request_id, "result": {"resultType": "complete", **said}})
