"""The Responses API, and the `/invocations` of Databricks and MLflow, which take the same body."""

import re

from proxy.fronts import shapes
from proxy.fronts.interface import Asked, Call, Endpoint, Parsed, Relayed
from proxy.fronts.parsing import parse_json
from proxy.fronts.responses.ai_sdk import AiSdkEncoder, without_doubles
from proxy.fronts.responses.codex import CodexEncoder, is_codex
from proxy.fronts.responses.encoder import InvocationsEncoder, ResponsesEncoder
from proxy.fronts.responses.request import CreateResponse, ask_of, is_item_list
from proxy.gateway.libraries import is_ai_sdk, is_ai_sdk_for_openai
from proxy.protocol.model.items import string_at
from proxy.turn.model.errors import RequestError
from proxy.turn.views.response import endpoint_in

_TABLE_START = re.compile(rb'\s*\{\s*"(dataframe_records|dataframe_split|instances|inputs)"')


def _parse(call: Call) -> Parsed:
    endpoint = endpoint_in(call.path)
    is_invocation = call.path.endswith("/invocations")
    route = call.settings.route_for(endpoint or "")
    is_relayed = route is None or route.mode == "relay"
    is_csv = call.headers.get("Content-Type", "").lower().startswith("text/csv")
    if (endpoint and is_relayed) or (is_invocation and is_csv):
        return Relayed(route, call.path, is_agent_call=True)
    try:
        body = parse_json(call.body)
    except RequestError as error:
        is_large_table = error.code == "request_too_large" and is_invocation and _is_table(call.body)
        if route and (is_relayed or is_large_table):
            return Relayed(route, call.path, is_agent_call=True)
        raise
    route = route if endpoint else call.settings.route_for(string_at(body, "model"))
    if route is None or route.mode == "relay" or (is_invocation and not is_item_list(body.get("input"))):
        return Relayed(route, call.path, is_agent_call=True)
    ask = ask_of(route, call.path, body, call.headers)
    streams = bool(body.get("stream"))
    if is_ai_sdk(call.headers) and not is_ai_sdk_for_openai(call.headers, body):
        return Asked(without_doubles(ask) if streams and "tools" in body else ask, streams, AiSdkEncoder)
    encoder = InvocationsEncoder if is_invocation else CodexEncoder if is_codex(call.headers) else ResponsesEncoder
    return Asked(ask, streams, encoder)


def _is_table(data: bytes) -> bool:
    """Told without parsing. A table may have a column named `input`."""
    return _TABLE_START.match(data) is not None or b'"input"' not in data


ENDPOINTS = [
    Endpoint("POST", path, _parse, summary, shapes.Response, CreateResponse, under_each_base=path == "/responses")
    for path, summary in {
        "/responses": "Start a turn",
        "/invocations": "Start a turn, if `input` is a list of objects; else relay",
        "/serving-endpoints/{name}/invocations": "The same, on a named endpoint",
    }.items()
]
