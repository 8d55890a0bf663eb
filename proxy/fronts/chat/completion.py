"""An ended turn as a Chat completion."""

from typing import Any

from proxy.protocol.model.calls import ClientTools
from proxy.protocol.model.chat_content import annotations_of, content_of, refusal_of
from proxy.protocol.model.ids import OWN_PREFIX
from proxy.protocol.model.items import CALL, call_key, string_at, type_of
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.client_tools import calls_left_in, client_tools
from proxy.turn.model.record import Request

_LONGEST_NAME = 80
_AS_THEY_ARE = ("metadata", "custom_outputs", "databricks_output", "longtask")
# Chat's validators refuse any other.
_SERVICE_TIERS = ("auto", "default", "flex", "scale", "priority", "fast")


def completion_of(request: Request, response: Json) -> Json:
    content = content_of(response["output"])
    message: Json = {"role": "assistant", "content": content, "refusal": refusal_of(response["output"])}
    if annotations := annotations_of(response["output"], content):
        message["annotations"] = annotations
    tools = client_tools(request)
    if steps := "".join(step_line(tools, item) for item in response["output"]):
        message["reasoning_content"] = steps
    if calls := tool_calls_of(request, response):
        message |= {"tool_calls": calls, "content": message["content"] or None}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason_of(response, calls)}
    tail = {"choices": [choice], "usage": usage_of(response), **extras_of(response)}
    return envelope_of(response, "chat.completion") | tail


def envelope_of(response: Json, kind: str) -> Json:
    return {"id": response["id"], "object": kind, "created": response["created_at"], "model": response["model"]}


def extras_of(response: Json) -> Json:
    extras = {key: response[key] for key in _AS_THEY_ARE if key in response}
    if response.get("service_tier") in _SERVICE_TIERS:
        extras["service_tier"] = response["service_tier"]
    if isinstance(moderation := response.get("moderation"), dict):
        extras["moderation"] = {side: _as_results(result) for side, result in moderation.items()}
    return extras


def _as_results(result: Any) -> Any:
    match result:
        case {"type": "moderation_result", "model": model}:
            return {"type": "moderation_results", "model": model, "results": [result]}
    return result


def step_line(tools: ClientTools, item: Json) -> str:
    """A line about a tool that the agent runs itself, or nothing for any other item."""
    kind = type_of(item)
    if not kind.endswith("_call") or call_key(item).startswith(OWN_PREFIX) or tools.runs(item):
        return ""
    name = " ".join((string_at(item, "name") or kind.removesuffix("_call"))[:_LONGEST_NAME].split())
    return f"Calling `{name.replace('`', '')}`\n\n"


def tool_calls_of(request: Request, response: Json) -> list[Json]:
    """Only the turn's end shows which calls are left for the client: the agent may answer one itself."""
    return [
        {"id": item["call_id"], "type": "function", "function": {"name": item["name"], "arguments": item["arguments"]}}
        for item in calls_left_in(request, response)
        if type_of(item) == CALL
    ]


def finish_reason_of(response: Json, calls: list[Json]) -> str:
    if details := response["incomplete_details"]:
        return "content_filter" if details["reason"] == "content_filter" else "length"
    return "tool_calls" if calls else "stop"


def usage_of(response: Json) -> Json:
    usage = response["usage"]
    return {
        "prompt_tokens": usage["input_tokens"],
        "completion_tokens": usage["output_tokens"],
        "total_tokens": usage["total_tokens"],
        "prompt_tokens_details": usage["input_tokens_details"],
        "completion_tokens_details": usage["output_tokens_details"],
    }
