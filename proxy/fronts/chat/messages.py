"""Chat messages as the items of a Responses input."""

import hashlib
from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from proxy.fronts.parsing import Body
from proxy.protocol.model.ids import MAX_ID_LENGTH
from proxy.protocol.model.items import CALL, call_result, string_at
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError

_BREAKPOINT = "prompt_cache_breakpoint"


class Lenient(Body):
    """Apps send back fields of their own, and ours, such as `reasoning_content`."""

    model_config = ConfigDict(extra="ignore")


class CalledFunction(Lenient):
    name: str
    arguments: str = "{}"


class ToolCall(Lenient):
    type: Literal["function"] | None = None
    id: str = Field(min_length=1)
    function: CalledFunction


class ChatMessage(Lenient):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] | None = None
    name: str | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    audio: Any = None
    function_call: Any = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.role == "tool" and not self.tool_call_id:
            raise ValueError("a tool's message needs tool_call_id")
        if self.role != "assistant" and self.content is None:
            raise ValueError("it needs content")
        return self


def refused(param: str, why: str) -> RequestError:
    return RequestError("invalid_request", f"{param}: {why}.", param)


def items_of(messages: Sequence[ChatMessage]) -> list[Json]:
    # An item has no `name`. That loses something only where names tell users apart.
    named = [(at, each.name) for at, each in enumerate(messages) if each.role == "user" and each.name]
    for at, name in named:
        if name != named[0][1]:
            raise refused(f"messages[{at}].name", "an agent cannot tell users apart by this. Put the name in the text")
    return [item for at, message in enumerate(messages) for item in _items(message, f"messages[{at}]")]


def _items(message: ChatMessage, param: str) -> list[Json]:
    if message.audio:
        raise refused(f"{param}.audio", "an agent takes no audio. Give its transcript as content")
    if message.function_call:
        raise refused(f"{param}.function_call", "give it in tool_calls")
    content = message.content or ""
    if message.role == "tool":
        return [call_result(_call_id(message.tool_call_id or ""), _text(content, f"{param}.content"))]
    if message.role != "assistant":
        takes_files = message.role == "user"
        parts = [_input_part(part, f"{param}.content", takes_files) for part in content if isinstance(part, dict)]
        return [{"type": "message", "role": message.role, "content": parts or content}]
    text = _text(content, f"{param}.content") or message.refusal
    said = [{"type": "message", "role": "assistant", "content": text}] if text else []
    return said + [
        {"type": CALL, "call_id": _call_id(call.id), **call.function.model_dump()} for call in message.tool_calls or ()
    ]


def _call_id(given: str) -> str:
    """Only Responses limits its length. A call and its result are shortened alike."""
    return given if len(given) <= MAX_ID_LENGTH else hashlib.sha256(given.encode(errors="replace")).hexdigest()


def _text(content: str | list[Json], param: str) -> str:
    if isinstance(content, str):
        return content
    if any(part.get("type") not in ("text", "refusal") for part in content):
        raise refused(param, "a message of this role holds only text")
    if any(part.get(_BREAKPOINT) for part in content):
        raise refused(param, f"{_BREAKPOINT} can go only in a user's, a system or a developer message")
    return "".join(string_at(part, "text") or string_at(part, "refusal") for part in content)


def _input_part(part: Json, param: str, takes_files: bool) -> Json:
    cached = {_BREAKPOINT: part[_BREAKPOINT]} if part.get(_BREAKPOINT) else {}
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "input_text", "text": text} | cached
        case _ if not takes_files:
            raise refused(param, "a message of this role holds only text")
        case {"type": "image_url", "image_url": {"url": str(url)} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail") or "auto"} | cached
        case {"type": "file", "file": dict(file)}:
            return file | {"type": "input_file"} | cached
        case {"type": "input_audio"}:
            raise refused(param, "an agent takes no input_audio. Give its transcript as text")
    raise refused(param, "each part must be a whole text, image_url or file")
