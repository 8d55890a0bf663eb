"""What the handlers of Databricks' Agent Bricks templates emit and return, as Responses events."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from proxy.agents.durable.interrupts import PLAIN, action_of, objects_in, requests_of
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
    without_spaces,
)
from proxy.protocol.wire.jsonio import Json, as_text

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
        self._open_message: str | None = None
        # Results that do not say which of several calls they are for.
        self._held: list[Json] = []

    def of_event(self, event: Json) -> Iterator[Json]:
        """Each event must be in the history before the next is asked for."""
        if event["type"] == "delta":
            if text := _text_of(event.get("content")):
                yield from self.held_results()
                self._open_message = string_at(event, "id") or self._open_message or self._new_id("msg")
                yield {"type": "response.output_text.delta", "item_id": self._open_message, "delta": text}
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
        yield from () if only_text else self.held_results()

    def held_results(self, paused: Sequence[str] = ()) -> Iterator[Json]:
        """They are for the calls that wait, in order, but for those that an interrupt has `paused`."""
        while self._held:
            result = self._held.pop(0)
            calls = self._calls_named(result.pop("name"))
            call_id = result["call_id"] or next((key for key in calls if key not in paused), None)
            yield _done(result | {"call_id": call_id or self._new_id("call")})

    def answer_beyond(self, said: str, output: Any) -> Iterator[Json]:
        """A handler may emit notes on its progress, and only return its answer. Other values are no answer then."""
        [last] = _elements_of(output)[-1:] or [None]
        if _is_element(last):
            text = _text_of(last.get("content")) if _role_of(last) == "assistant" else ""
        else:
            text = last if isinstance(last, str) else _text_in(last) or ""
        if without_spaces(text) not in without_spaces(said):
            self._open_message = None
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
        # LangGraph tells a message again when a later node returns it, as the one that asks for approval does.
        own_id = "" if "role" in message else string_at(message, "id")
        for item in self._items_of(message, own_id):
            if own_id and any(item.items() <= each.items() for each in self._recent()):
                continue
            if type_of(item) != RESULT:
                yield from self.held_results()
                yield _done(item)
                continue
            self._held.append(item | {"name": message.get("name")})
            if item["call_id"] or message.get("name") or len(self._held) >= len(self._calls_named(None)):
                yield from self.held_results()

    def _items_of(self, message: Json, own_id: str) -> Iterator[Json]:
        role = _role_of(message)
        content = message.get("content")
        if role == "tool":
            result = {"type": RESULT, "call_id": string_at(message, "tool_call_id")}
            yield result | {"output": _text_of(content) or as_text(content or "")} | ({"id": own_id} if own_id else {})
        if role != "assistant":
            return
        yield from (block for block in objects_in(content) if block.get("type") == "reasoning")
        if text := _text_of(content):
            item_id = own_id or self._open_message or self._new_id("msg")
            self._open_message = None
            yield {"type": "message", "id": item_id, "role": "assistant", "content": [output_text(text)]}
        for number, call in enumerate(objects_in(message.get("tool_calls"))):
            item = {"type": CALL, "call_id": string_at(call, "id") or self._new_id("call"), **action_of(call)}
            yield item | ({"id": f"{own_id}_{number}"} if own_id else {})

    def _of_interrupt(self, event: Json) -> Iterator[Json]:
        calls = {key: item for key, item in open_steps(self._recent()).items() if type_of(item) == CALL}
        requests = requests_of(event)
        for request in requests:
            # Under the id of the call that it holds up, so that one result settles both.
            named = [key for key, call in calls.items() if call.get("name") == request["name"]]
            alike = [key for key in named if calls[key].get("arguments") == request["arguments"]]
            agent_id = string_at(request, "agent_call_id")
            request["id"] = (
                agent_id if agent_id in calls else next(iter(alike or named), agent_id or self._new_id("call"))
            )
            calls.pop(request["id"], None)
        yield from self.held_results([request["id"] for request in requests])
        yield from map(_done, requests)

    def _calls_named(self, name: Any) -> list[str]:
        """Those without a result, oldest first."""
        steps = open_steps(self._recent()).items()
        return [key for key, item in steps if (item.get("name") == name if name else item.get("name") != PLAIN)]

    def _new_id(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}_{self._label}_{self._count}"


def open_steps(items: Sequence[Json]) -> dict[str, Json]:
    """The calls that have no result. A request for approval takes the place of its call."""
    waiting: dict[str, Json] = {}
    for item in items:
        if type_of(item) in (CALL, APPROVAL_REQUEST):
            waiting[call_key(item)] = item
        elif type_of(item) == RESULT:
            waiting.pop(call_key(item), None)
        elif is_message(item, "user"):
            # What came before is over, but for a request that this message rejects.
            waiting = {key: each for key, each in waiting.items() if type_of(each) == APPROVAL_REQUEST}
        elif is_message(item, "assistant"):
            waiting = {key: each for key, each in waiting.items() if type_of(each) == CALL}
    return waiting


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


def _is_element(value: Any) -> bool:
    return isinstance(value, dict) and bool(string_at(value, "role") or string_at(value, "type"))


def _role_of(message: Any) -> str:
    role = (string_at(message, "role") or string_at(message, "type")) if isinstance(message, dict) else ""
    return _ROLES.get(role, role)


def _text_of(content: Any) -> str:
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    blocks = ({"text": each} if isinstance(each, str) else each for each in content)
    return "".join(string_at(each, "text") for each in objects_in(list(blocks)) if each.get("type") != "reasoning")
