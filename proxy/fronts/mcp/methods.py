"""What each message of a client asks for."""

import functools
from collections.abc import Callable

import mcp_types as mcp
from pydantic import ValidationError

from proxy.fronts.interface import Asked, Call, Parsed, Reply
from proxy.fronts.mcp import elicitation, rpc, tools
from proxy.fronts.mcp.encoders import Acknowledging, Asking, CreatingTask, Reporting, ReportingTask, Waiting
from proxy.fronts.mcp.rpc import Exchange, RpcError
from proxy.fronts.models import models_of
from proxy.fronts.parsing import Model, checked, parse_json
from proxy.fronts.responses.request import ask_of
from proxy.gateway.ask import Ask
from proxy.gateway.visit import ByKey, Steer, Stop, Visit
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError

Method = Callable[[Call, Exchange, Json], Parsed]

_ACCEPTED = Reply(None, 202)
# A reload may change the tools.
_CACHING = {"ttlMs": 60_000, "cacheScope": "private"}


class _TaskParams(mcp.RequestParams):
    task_id: tools.TurnId
    input_responses: dict[str, Json] | None = None


def parse(call: Call) -> Parsed:
    match message := _message_in(call):
        case mcp.JSONRPCRequest():
            exchange = rpc.exchange_of(call, message)
            method = (_CURRENT if exchange.is_current else _OLDER).get(message.method)
            if method is None:
                # To an older client, 404 says that its session is over.
                status = 404 if exchange.is_current else 200
                raise RpcError(mcp.METHOD_NOT_FOUND, "This server has tools, and no such method.", status)
            return method(call, exchange, message.params or {})
        case mcp.JSONRPCNotification(method="notifications/cancelled"):
            request_id = checked(mcp.CancelledNotificationParams, message.params or {}).request_id
            key = None if request_id is None else rpc.key_of(call.headers, request_id)
            return Visit(ByKey(key), [Stop()]) if key else _ACCEPTED
        case mcp.JSONRPCResponse():
            return elicitation.visit_of(message) or _ACCEPTED
    return _ACCEPTED


def _message_in(call: Call) -> mcp.JSONRPCMessage:
    if call.body.lstrip().startswith(b"["):
        raise RpcError(mcp.INVALID_REQUEST, "MCP has no batches. Send one message in each request.")
    body = parse_json(call.body)
    try:
        # The union would take a request with a bad id for a notification.
        is_request = "id" in body and "method" in body
        return (mcp.JSONRPCRequest.model_validate if is_request else mcp.jsonrpc_message_adapter.validate_python)(body)
    except ValidationError:
        raise RpcError(mcp.INVALID_REQUEST, "The body is not a JSON-RPC 2.0 message.") from None


def _params(model: type[Model], params: Json) -> Model:
    try:
        return checked(model, params)
    except RequestError as error:
        raise RpcError(mcp.INVALID_PARAMS, error.message, 200) from None


def _initialize(call: Call, exchange: Exchange, params: Json) -> Parsed:
    given = _params(mcp.InitializeRequestParams, params)
    result = {
        "protocolVersion": given.protocol_version if given.protocol_version in rpc.OLDER else rpc.OLDER[0],
        "capabilities": {"tools": {}},
        "serverInfo": rpc.SERVER,
        "instructions": tools.INSTRUCTIONS,
    }
    return Reply(exchange.reply(result), headers={rpc.SESSION_HEADER: rpc.new_session(given.capabilities)})


def _discover(call: Call, exchange: Exchange, params: Json) -> Parsed:
    capabilities: Json = {"tools": {}, "extensions": {rpc.TASKS: {}}}
    result = {"supportedVersions": rpc.VERSIONS, "capabilities": capabilities, "instructions": tools.INSTRUCTIONS}
    return Reply(exchange.reply(result | _CACHING))


def _ping(call: Call, exchange: Exchange, params: Json) -> Parsed:
    return Reply(exchange.reply({}))


def _list_tools(call: Call, exchange: Exchange, params: Json) -> Parsed:
    return Reply(exchange.reply({"tools": tools.listed(call.settings), **(_CACHING if exchange.is_current else {})}))


def _call_tool(call: Call, exchange: Exchange, params: Json) -> Parsed:
    given = _params(mcp.CallToolRequestParams, params)
    arguments = given.arguments or {}
    if given.name == tools.STOP:
        visit = Visit(checked(tools.OfTask, arguments).id, [Stop()])
        return Asked(visit, False, functools.partial(Reporting, exchange, is_stop=True))
    if given.name == tools.STEER:
        steer = checked(tools.Steering, arguments)
        return Asked(Visit(steer.id, [Steer(steer.input)]), False, functools.partial(Reporting, exchange))

    starts = given.name != tools.WAIT
    if starts and given.name not in models_of(call.settings):
        raise RpcError(mcp.INVALID_PARAMS, "No tool has this name. tools/list has those that there are.", 200)
    asking = Asking(may_ask=exchange.elicits)
    ask: Ask | Visit
    if given.request_state is not None or given.input_responses:
        # The same call again, with what its user said. It must start nothing.
        responses = params.get("inputResponses") or {}
        turn_id, rounds = elicitation.read_state(given.request_state or "")
        ask = Visit(turn_id, elicitation.answers_in(responses))
        # One who closed a form without answering is not shown it again at once.
        asking = Asking(exchange.elicits and len(ask.acts) == len(responses), rounds)
    elif not starts:
        ask = Visit(checked(tools.OfTask, arguments).id)
    else:
        ask = _start(call, exchange, given.name, checked(tools.Starting, arguments))
        if exchange.has_tasks:
            return Asked(ask, False, functools.partial(CreatingTask, exchange))
    encoder = functools.partial(Waiting, exchange, asking, call.settings.server.mcp_wait)
    # A current client has no other way to cancel. One that only waits has the id, and loses nothing but the wait.
    return Asked(ask, True, encoder, stops_if_left=starts and exchange.is_current)


def _start(call: Call, exchange: Exchange, model: str, given: tools.Starting) -> Ask:
    body = {
        "model": model,
        "input": given.input,
        "previous_response_id": given.previous_response_id,
        "background": True,
        # Unless the turn holds, the calling model could approve. With plain calls, a wait need not reread the log.
        "longtask": {"approvals": "hold", "tool_items": "calls"},
    }
    headers = {"Idempotency-Key": exchange.key} if exchange.key else {}
    return ask_of(models_of(call.settings)[model], "/responses", body, headers)


def _task_in(exchange: Exchange, params: Json) -> _TaskParams:
    if not exchange.has_tasks:
        needed: Json = {"requiredCapabilities": {"extensions": {rpc.TASKS: {}}}}
        raise RpcError(mcp.MISSING_REQUIRED_CLIENT_CAPABILITY, f"Declare the extension {rpc.TASKS}.", data=needed)
    return _params(_TaskParams, params)


def _get_task(call: Call, exchange: Exchange, params: Json) -> Parsed:
    encoder = functools.partial(ReportingTask, exchange, call.settings.store.keep_turns)
    return Asked(Visit(_task_in(exchange, params).task_id), False, encoder)


def _update_task(call: Call, exchange: Exchange, params: Json) -> Parsed:
    given = _task_in(exchange, params)
    visit = Visit(given.task_id, elicitation.answers_in(given.input_responses or {}))
    return Asked(visit, False, functools.partial(Acknowledging, exchange))


def _cancel_task(call: Call, exchange: Exchange, params: Json) -> Parsed:
    visit = Visit(_task_in(exchange, params).task_id, [Stop()])
    return Asked(visit, False, functools.partial(Acknowledging, exchange))


_TOOLS: dict[str, Method] = {"tools/list": _list_tools, "tools/call": _call_tool}
_OLDER: dict[str, Method] = {**_TOOLS, "initialize": _initialize, "ping": _ping}
_CURRENT: dict[str, Method] = {
    **_TOOLS,
    "server/discover": _discover,
    "tasks/get": _get_task,
    "tasks/update": _update_task,
    "tasks/cancel": _cancel_task,
}
