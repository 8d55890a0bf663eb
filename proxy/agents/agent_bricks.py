"""What the handlers of Databricks' Agent Bricks templates emit and return, as Responses events."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from proxy.protocol.model import events
from proxy.protocol.model.items import (
    APPROVAL_REQUEST,
    CALL,
    RESULT,
    call_key,
    is_message,
    output_text,
    string_at,
    type_of,
)
from proxy.protocol.wire.jsonio import Json, as_text

# The `server_label` of a request for approval that was an interrupt.
INTERRUPT_LABEL = "agent"
# The OpenAI template gives a message a `role`, and LangGraph's gives it a `type`.
_ROLES = {"ai": "assistant", "AIMessageChunk": "assistant", "human": "user"}
_LIST_KEYS = ("output", "messages")
_TEXT_KEYS = ("content", "text", "answer", "response", "result", "message")


class TemplateEvents:
    """Owns the ids of one run's items, since the templates give calls none. `recent` gives the newest history."""

    TYPES = ("delta", "message", "interrupt")

    def __init__(self, label: str, recent: Callable[[], Sequence[Json]]) -> None:
        self._label = label
        self._recent = recent
        self._count = 0
        self.open_message: str | None = None

    def of_event(self, event: Json) -> Iterator[Json]:
        """Each event must be in the history before the next is asked for."""
        if event["type"] == "delta":
            if text := _text_of(event.get("content")):
                self.open_message = string_at(event, "id") or self.open_message or self._new_id("msg")
                yield {"type": "response.output_text.delta", "item_id": self.open_message, "delta": text}
        elif event["type"] == "interrupt":
            yield from self._of_interrupt(event)
        elif isinstance(event.get("message"), dict):
            yield from self._of_message(event["message"])
        else:
            yield event

    def of_output(self, output: Any, only_text: bool) -> Iterator[Json]:
        """What the handler returned. With `only_text`, its calls are known to have been emitted."""
        for element in _elements_of(output):
            for event in self._of_element(element):
                if not only_text or type_of(event["item"]) in ("message", APPROVAL_REQUEST):
                    yield event

    def answer_beyond(self, said: str, output: Any) -> Iterator[Json]:
        """A handler may emit notes on its progress, and only return its answer. Other values are no answer then."""
        [last] = _elements_of(output)[-1:] or [None]
        if _is_element(last):
            text = _text_of(last.get("content")) if _role_of(last) == "assistant" else ""
        else:
            text = last if isinstance(last, str) else _text_in(last) or ""
        if "".join(text.split()) not in "".join(said.split()):
            self.open_message = None
            yield from self._of_message({"role": "assistant", "content": text})

    def _of_element(self, element: Any) -> Iterator[Json]:
        if not _is_element(element):
            said = _text_in(element)
            text = said if said is not None else "" if element is None else as_text(element)
            yield from self._of_message({"role": "assistant", "content": text})
        elif element.get("type") == "interrupt":
            yield from self._of_interrupt(element)
        elif element.get("type") in (None, "tool", *_ROLES):
            yield from self._of_message(element)
        else:
            yield _done(element)

    def _of_message(self, message: Json) -> Iterator[Json]:
        role = _role_of(message)
        content = message.get("content")
        if role == "tool":
            call_id = string_at(message, "tool_call_id") or self._call_awaiting(message.get("name"))
            output = _text_of(content) or as_text(content or "")
            yield _done({"type": RESULT, "call_id": call_id or self._new_id("call"), "output": output})
        if role != "assistant":
            return
        for block in content if isinstance(content, list) else ():
            if isinstance(block, dict) and block.get("type") == "reasoning":
                yield _done(block)
        if text := _text_of(content):
            item_id = self.open_message or self._new_id("msg")
            self.open_message = None
            yield _done({"type": "message", "id": item_id, "role": "assistant", "content": [output_text(text)]})
        for call in _objects(message.get("tool_calls")):
            yield _done({"type": CALL, "call_id": string_at(call, "id") or self._new_id("call"), **_action_of(call)})

    def _of_interrupt(self, event: Json) -> Iterator[Json]:
        value = event.get("value")
        actions = _objects(value.get("action_requests")) if isinstance(value, dict) else []
        for action in actions or [{"name": "interrupt", "args": value}]:
            agent_id = string_at(action, "call_id")
            # Under the id of the call that it holds up, so that one result settles both.
            request_id = self._call_awaiting(action.get("name"), asked=False) or agent_id or self._new_id("call")
            item = {"type": APPROVAL_REQUEST, "id": request_id, "server_label": INTERRUPT_LABEL, **_action_of(action)}
            yield _done(item | ({"agent_call_id": agent_id} if agent_id else {}))

    def _call_awaiting(self, name: Any, asked: bool = True) -> str | None:
        """The oldest call of this name that has no result. `asked`: one that needed approval counts too."""
        waiting: dict[str, Json] = {}
        for item in self._recent():
            if type_of(item) == CALL or (type_of(item) == APPROVAL_REQUEST and asked):
                waiting[call_key(item)] = item
            elif type_of(item) in (RESULT, APPROVAL_REQUEST):
                waiting.pop(call_key(item), None)
            elif is_message(item, "user"):
                # What came before is over, but for a request that this message rejects.
                waiting = {key: each for key, each in waiting.items() if type_of(each) == APPROVAL_REQUEST}
            elif is_message(item, "assistant"):
                waiting = {key: each for key, each in waiting.items() if type_of(each) == CALL}
        return next((key for key, item in waiting.items() if name in (None, item.get("name"))), None)

    def _new_id(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}_{self._label}_{self._count}"


def _elements_of(output: Any) -> list[Any]:
    while isinstance(output, dict) and (key := next((each for each in _LIST_KEYS if each in output), None)):
        output = output[key]
    listed = output if isinstance(output, list) and all(map(_is_element, output)) else [output]
    # A graph's state has the whole conversation.
    return listed[max((at + 1 for at, each in enumerate(listed) if _role_of(each) == "user"), default=0) :]


def _text_in(value: Any) -> str | None:
    said = next((value[key] for key in _TEXT_KEYS if isinstance(value, dict) and key in value), None)
    return said if isinstance(said, str) else None


def _done(item: Json) -> Json:
    return {"type": events.ITEM_DONE, "item": item}


def _action_of(call: Json) -> Json:
    return {"name": string_at(call, "name"), "arguments": as_text(call.get("args") or {})}


def _objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _is_element(value: Any) -> bool:
    return isinstance(value, dict) and bool(string_at(value, "role") or string_at(value, "type"))


def _role_of(message: Any) -> str:
    role = (string_at(message, "role") or string_at(message, "type")) if isinstance(message, dict) else ""
    return _ROLES.get(role, role)


def _text_of(content: Any) -> str:
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    blocks = ({"text": each} if isinstance(each, str) else each for each in content)
    return "".join(string_at(each, "text") for each in _objects(list(blocks)) if each.get("type") != "reasoning")
