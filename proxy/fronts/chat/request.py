"""A Chat request as the Responses request that means the same."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from proxy.config.settings import RequestOverrides
from proxy.fronts.parsing import MAX_INPUT_ITEMS, Body
from proxy.protocol.model.items import CALL, call_result, string_at
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError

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


class Lenient(Body):
    """Apps send back fields of their own, and ours, such as `reasoning_content`."""

    model_config = ConfigDict(extra="ignore")


class CalledFunction(Lenient):
    name: str
    arguments: str = "{}"


class ToolCall(Lenient):
    id: str = Field(min_length=1)
    function: CalledFunction


class ChatMessage(Lenient):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.role == "tool" and not self.tool_call_id:
            raise ValueError("a tool's message needs tool_call_id")
        if self.role != "assistant" and self.content is None:
            raise ValueError("it needs content")
        return self


class ChatTool(Lenient):
    type: Literal["function"]
    function: dict[str, Any]


class StreamOptions(Lenient):
    include_usage: bool | None = None


class CreateChatCompletion(Body):
    """Keys that are not listed here go to the agent on every segment."""

    model_config = ConfigDict(extra="allow")

    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_INPUT_ITEMS)
    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    store: bool | None = None
    tools: list[ChatTool] | None = None
    tool_choice: str | ChatTool | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    response_format: dict[str, Any] | None = None
    reasoning_effort: str | None = None
    verbosity: str | None = None
    longtask: RequestOverrides | None = None


def responses_body(chat: CreateChatCompletion, route_approvals: str) -> Json:
    choice = chat.tool_choice
    text = _given(format=_text_format(chat.response_format), verbosity=chat.verbosity)
    return _passed_on(chat.model_extra or {}) | _given(
        model=chat.model,
        input=[item for n, message in enumerate(chat.messages) for item in _items(message, f"messages[{n}].content")],
        stream=chat.stream,
        store=chat.store,
        tools=[{"type": "function"} | tool.function for tool in chat.tools or ()] or None,
        tool_choice={"type": "function"} | choice.function if isinstance(choice, ChatTool) else choice,
        max_output_tokens=chat.max_completion_tokens or chat.max_tokens,
        text=text or None,
        reasoning=_given(effort=chat.reasoning_effort) or None,
        longtask=_overrides(chat.longtask, route_approvals),
    )


def _given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _passed_on(others: Json) -> Json:
    given = {name: value for name, value in others.items() if value is not None}
    for name, value in given.items():
        if name in _RESPONSES_ONLY:
            raise RequestError("invalid_request", f"{name}: it belongs to POST /responses, not to Chat.", name)
        if name in _NOT_HONOURED and value not in _NOT_HONOURED[name]:
            raise RequestError("invalid_request", f"{name}: an agent cannot honour this. Leave it out.", name)
    return {name: value for name, value in given.items() if name not in _NOT_HONOURED}


def _overrides(longtask: RequestOverrides | None, route_approvals: str) -> Json:
    given = longtask.model_dump(exclude_unset=True) if longtask else {}
    if given.get("approvals") == "client":
        message = 'longtask.approvals: Chat has no item for an approval. Use "text" or "hold".'
        raise RequestError("invalid_request", message, "longtask.approvals")
    if given.get("tool_items") == "calls":
        message = "longtask.tool_items: Chat has no item for a tool that the agent ran. Leave it out."
        raise RequestError("invalid_request", message, "longtask.tool_items")
    return {"approvals": "hold" if route_approvals == "hold" else "text"} | given | {"tool_items": "hosted"}


def _text_format(given: Json | None) -> Json | None:
    schema = (given or {}).get("json_schema")
    return {"type": "json_schema"} | schema if isinstance(schema, dict) else given


def _items(message: ChatMessage, param: str) -> list[Json]:
    content = message.content or ""
    if message.role == "tool":
        return [call_result(message.tool_call_id or "", _text(content, param))]
    if message.role != "assistant":
        parts = content if isinstance(content, str) else [_input_part(part, param) for part in content]
        return [{"role": message.role, "content": parts}]
    said = [{"role": "assistant", "content": text}] if (text := _text(content, param)) else []
    return said + [
        {"type": CALL, "call_id": call.id, **call.function.model_dump()} for call in message.tool_calls or ()
    ]


def _text(content: str | list[Json], param: str) -> str:
    if isinstance(content, str):
        return content
    if any(part.get("type") not in ("text", "refusal") for part in content):
        raise RequestError("invalid_request", f"{param}: a message of this role holds only text.", param)
    return "".join(string_at(part, "text") or string_at(part, "refusal") for part in content)


def _input_part(part: Json, param: str) -> Json:
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": str(url)} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail") or "auto"}
        case {"type": "file", "file": dict(file)}:
            return file | {"type": "input_file"}
    raise RequestError("invalid_request", f"{param}: each part must be a whole text, image_url or file.", param)
