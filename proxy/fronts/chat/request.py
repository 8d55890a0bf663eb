"""A Chat request as the Responses request that means the same."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from proxy.config.route import RequestOverrides
from proxy.fronts.chat.messages import ChatMessage, Lenient, items_of, refused
from proxy.fronts.parsing import MAX_INPUT_ITEMS, Body
from proxy.protocol.wire.jsonio import Json

# What an agent cannot be asked for, with the values that ask for nothing.
_NOT_HONOURED: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "logit_bias": ({},),
    "stop": ([], ""),
    "modalities": (["text"],),
    "functions": ([],),
    **dict.fromkeys(("seed", "audio", "prediction", "function_call", "web_search_options"), ()),
}
_RESPONSES_ONLY = ("input", "background", "conversation", "previous_response_id")
# OpenAI's Responses servers refuse these, and many apps always send a 0.
_PENALTIES = ("frequency_penalty", "presence_penalty")
_FEWEST_OUTPUT_TOKENS = 16


class Function(Body):
    """Its other keys, such as `description`, go to the agent as they are."""

    model_config = ConfigDict(extra="allow")

    name: str
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class ChatTool(Lenient):
    type: Literal["function"]
    function: Function


class StreamOptions(Lenient):
    include_usage: bool | None = None
    include_obfuscation: Literal[False] | None = None


class CreateChatCompletion(Body):
    """Keys that are not listed here go to the agent on every segment."""

    model_config = ConfigDict(extra="allow")

    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_INPUT_ITEMS)
    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    store: bool | None = None
    tools: list[ChatTool] | None = None
    tool_choice: str | dict[str, Any] | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    response_format: dict[str, Any] | None = None
    reasoning_effort: str | None = None
    verbosity: str | None = None
    longtask: RequestOverrides | None = None


def responses_body(chat: CreateChatCompletion, route_approvals: str) -> Json:
    limit = chat.max_completion_tokens or chat.max_tokens
    text = _given(format=_text_format(chat.response_format), verbosity=chat.verbosity)
    return _passed_on(chat.model_extra or {}) | _given(
        model=chat.model,
        input=items_of(chat.messages),
        stream=chat.stream,
        store=chat.store,
        tools=[_tool(tool.function) for tool in chat.tools or ()] or None,
        tool_choice=_tool_choice(chat.tool_choice),
        max_output_tokens=limit and max(limit, _FEWEST_OUTPUT_TOKENS),
        text=text or None,
        reasoning=_given(effort=chat.reasoning_effort) or None,
        longtask=_overrides(chat.longtask, route_approvals),
    )


def _given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _passed_on(others: Json) -> Json:
    given = {name: value for name, value in others.items() if value is not None and (value or name not in _PENALTIES)}
    for name, value in given.items():
        if name in _RESPONSES_ONLY:
            raise refused(name, "it belongs to POST /responses, not to Chat")
        if name in _NOT_HONOURED and value not in _NOT_HONOURED[name]:
            raise refused(
                name, "use tools and tool_choice" if "function" in name else "an agent cannot honour this. Leave it out"
            )
    return {name: value for name, value in given.items() if name not in _NOT_HONOURED}


def _overrides(longtask: RequestOverrides | None, route_approvals: str) -> Json:
    given = longtask.model_dump(exclude_unset=True) if longtask else {}
    if given.get("approvals") == "client":
        raise refused("longtask.approvals", 'Chat has no item for an approval. Use "text" or "hold"')
    if given.get("tool_items") == "calls":
        raise refused("longtask.tool_items", "Chat has no item for a tool that the agent ran. Leave it out")
    return {"approvals": "hold" if route_approvals == "hold" else "text"} | given | {"tool_items": "hosted"}


def _tool(function: Function) -> Json:
    # Without these, Responses takes a function for a strict one, and many servers refuse it.
    defaults = {"parameters": {"type": "object", "properties": {}}, "strict": False}
    return defaults | _given(**function.model_dump()) | {"type": "function"}


def _tool_choice(given: str | Json | None) -> str | Json | None:
    match given:
        case None | "none" | "auto" | "required":
            return given
        case {"type": "allowed_tools", "allowed_tools": {"mode": str(mode), "tools": list(tools)}}:
            return {"type": "allowed_tools", "mode": mode, "tools": list(map(_chosen, tools))}
    return _chosen(given)


def _chosen(given: Any) -> Json:
    match given:
        case {"type": "function", "function": {"name": str(name)}}:
            return {"type": "function", "name": name}
    raise refused("tool_choice", "give none, auto, required, a function, or allowed_tools that are functions")


def _text_format(given: Json | None) -> Json | None:
    match given:
        case None | {"type": "text"}:
            return given
        case {"type": "json_object"}:
            # Open Responses can say this only with a schema.
            return {"type": "json_schema", "name": "answer", "schema": {"type": "object"}, "strict": False}
        case {"type": "json_schema", "json_schema": dict(schema)}:
            return {"name": "answer", "schema": {}} | _given(**schema) | {"type": "json_schema"}
    raise refused("response_format", "give the type text, json_object, or json_schema with a `json_schema` object")
