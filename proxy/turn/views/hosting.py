"""The form `hosted`: each of the agent's tools is one `mcp_call`, which no client takes for its own to run.

A call that has the name of a client's tool may still be the agent's. It is shown once its result, or the turn's end,
has told whose it is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from proxy.protocol.model import dialect, events, hosted
from proxy.protocol.model.items import APPROVAL_REQUEST, CALL, RESULT, call_key, text_of, type_of
from proxy.protocol.wire.jsonio import Json, as_text
from proxy.turn.model.client_tools import client_tools, is_question
from proxy.turn.model.record import Request, Turn
from proxy.turn.views.answer import is_marker, is_own

_ARGUMENTS_DELTA = "response.mcp_call_arguments.delta"
_ARGUMENTS_DONE = "response.mcp_call_arguments.done"


@dataclass(slots=True)
class _Tool:
    """One use of a tool. It has a place once it is known to be the agent's."""

    item: Json
    is_whole: bool = True
    results: dict[str, Json] = field(default_factory=dict)
    place: int | None = None
    # On a stream: the events that wait for a place, and how far it has been told.
    held: list[Json] = field(default_factory=list)
    has_deltas: bool = False
    has_arguments: bool = False
    is_closed: bool = False

    def shown(self, is_over: bool) -> Json:
        if self.results:
            return hosted.with_results(self.item, self.results.values())
        return hosted.without_result(self.item, self.is_whole) if is_over or not self.is_whole else self.item

    def first_delta(self, address: Json, arguments: object) -> Iterator[Json]:
        if arguments and not self.has_deltas:
            self.has_deltas = True
            yield {**events.MADE_UP, "type": _ARGUMENTS_DELTA, **address, "delta": as_text(arguments)}


class _Tools:
    """Pairs a turn's results with their calls."""

    def __init__(self, request: Request) -> None:
        self.by_key: dict[str, _Tool] = {}
        self.approvals = {call_key(each): each for each in request.answered_requests}
        self._request = request
        self._clients = client_tools(request)

    def may_be_the_clients(self, call: Json) -> bool:
        if call.get("status") == "incomplete":
            return False
        options = self._request.options
        if call.get("status") == "in_progress" and not call.get("name"):
            return bool(self._clients or options.question_tools)
        return self._clients.runs(call) or (is_question(self._request, call) and options.approvals != "hold")

    def note_call(self, call: Json) -> _Tool:
        tool = self.by_key.setdefault(call_key(call), _Tool({}))
        tool.item = hosted.of_call(call)
        tool.is_whole = call.get("status") != "incomplete"
        return tool

    def note_result(self, result: Json) -> _Tool:
        key = call_key(result)
        if key not in self.by_key:
            self.by_key[key] = _Tool(hosted.of_lone_result(result, self.approvals.get(key)))
        self.by_key[key].results[result["id"]] = result
        return self.by_key[key]


def in_output(turn: Turn, items: Sequence[Json]) -> list[Json]:
    """In the order of the stream."""
    tools = _Tools(turn.request)
    shown: list[Json | _Tool] = []
    undecided: dict[str, Json] = {}
    for item in items:
        kind = type_of(item)
        if kind == CALL or (kind == RESULT and item.get("status") != "in_progress"):
            tool = tools.note_call(item) if kind == CALL else tools.note_result(item)
            if kind == CALL and tools.may_be_the_clients(item):
                undecided[call_key(item)] = item
            elif tool.place is None:
                undecided.pop(call_key(item), None)
                tool.place = len(shown)
                shown.append(tool)
        elif kind == APPROVAL_REQUEST:
            tools.approvals[call_key(item)] = item
            shown.append(item)
        elif not (kind == RESULT or is_own(item) or is_marker(item)):
            shown.append(item)
    shown += (item for item in items if _is_prompt(item))
    if turn.ended:
        shown += undecided.values() if turn.state == "completed" else (tools.by_key[key] for key in undecided)
    shown += (item for item in items if is_own(item) and not _is_prompt(item))
    return [each.shown(turn.ended) if isinstance(each, _Tool) else each for each in shown]


def _is_prompt(item: Json) -> bool:
    """The client's calls follow it, since some clients put a result right after its call and must end in that."""
    return is_own(item) and item["id"].endswith("_prompt")


class Hosting:
    """A step of the view. A hand-off is a notice here, and not a message."""

    def __init__(self, request: Request) -> None:
        self._tools = _Tools(request)
        self._count = 0
        # By index in the log: the places of items that pass as they are, the calls, and messages that may be markers.
        self._places: dict[int, int] = {}
        self._calls: dict[int, _Tool] = {}
        self._unsure: dict[int, tuple[list[Json], list[str]]] = {}

    def __call__(self, event: Json) -> Sequence[Json]:
        place = self._places.get(index) if type(index := event.get("output_index")) is int else None
        if place is not None and event["type"] != events.ITEM_DONE:
            event["output_index"] = place
            return (event,)
        return list(self._take(event, index))

    def _take(self, event: Json, index: object) -> Iterator[Json]:
        kind = event["type"]
        if kind == "keepalive":
            yield from self._news(event)
        elif type(index) is not int:
            if kind in events.TERMINAL_TYPES:
                yield from self._end(kind == "response.completed")
            yield event
        else:
            if kind == events.ITEM_ADDED:
                yield from self._begin(index, event["item"])
            yield from self._of_item(index, event)

    def _begin(self, index: int, item: Json) -> Iterator[Json]:
        # A marker is never overtaken, and items must begin in the order of the output.
        for each in list(self._unsure):
            yield from self._release(each, self._unsure.pop(each)[0])
        kind = type_of(item)
        if is_own(item) and kind != RESULT and not _is_prompt(item):
            yield from self._end(not item["id"].endswith("_message"))
        if kind == CALL:
            self._calls[index] = self._tools.note_call(item)
        elif kind == "message":
            self._unsure[index] = [], []
        elif kind != RESULT:
            self._places[index] = self._next_place()

    def _of_item(self, index: int, event: Json) -> Iterator[Json]:
        finished = event["item"] if event["type"] == events.ITEM_DONE else {}
        if index in self._places:
            if type_of(finished) == APPROVAL_REQUEST:
                self._tools.approvals[call_key(finished)] = finished
            yield event | {"output_index": self._places[index]}
        elif index in self._unsure:
            yield from self._of_message(index, event, finished)
        elif tool := self._calls.get(index):
            yield from self._of_call(tool, event)
        elif finished:
            yield from self._of_result(finished, event)

    def _of_message(self, index: int, event: Json, finished: Json) -> Iterator[Json]:
        held, deltas = self._unsure[index]
        held.append(event)
        if isinstance(delta := event.get("delta"), str):
            deltas.append(delta)
        if finished and (name := dialect.agent_named_by(text_of(finished))) is not None:
            del self._unsure[index]
            yield events.notice(events.HAND_OFF, agent=name)
        elif finished or not dialect.may_become_marker("".join(deltas)):
            yield from self._release(index, self._unsure.pop(index)[0])

    def _of_call(self, tool: _Tool, event: Json) -> Iterator[Json]:
        tool.held.append(event)
        if call := event.get("item"):
            self._tools.note_call(call)
        if tool.place is not None or (call and not self._tools.may_be_the_clients(call)):
            yield from self._host(tool)
            if not tool.is_whole:
                yield from self._close(tool, {})

    def _of_result(self, result: Json, event: Json) -> Iterator[Json]:
        tool = self._tools.note_result(result)
        if tool.place is None and not tool.held:
            tool.held = [{"type": kind, "item": tool.item} for kind in (events.ITEM_ADDED, events.ITEM_DONE)]
        yield from self._host(tool)
        yield from self._close(tool, event)

    def _host(self, tool: _Tool) -> Iterator[Json]:
        if tool.place is None:
            tool.place = self._next_place()
        address = {"item_id": tool.item["id"], "output_index": tool.place}
        for event in () if tool.is_closed else tool.held:
            if event["type"] == events.ITEM_ADDED:
                event.pop(events.MADE_UP_KEY, None)
                # Pydantic AI raises on a call that begins with its arguments, and reads them from the deltas.
                yield event | {"output_index": tool.place, "item": tool.item | {"arguments": ""}}
                yield from tool.first_delta(address, event["item"]["arguments"])
            elif event["type"] == events.ITEM_DONE:
                if not tool.has_arguments:
                    yield from tool.first_delta(address, tool.item["arguments"])
                    yield {**events.MADE_UP, "type": _ARGUMENTS_DONE, **address, "arguments": tool.item["arguments"]}
                yield event | {"type": events.TOOL_BEGAN, **address, "item": tool.item}
            else:
                name = event["type"].replace(CALL, hosted.HOSTED)
                if name == _ARGUMENTS_DONE:
                    yield from tool.first_delta(address, event.get("arguments"))
                tool.has_deltas |= name == _ARGUMENTS_DELTA
                tool.has_arguments |= name == _ARGUMENTS_DONE
                yield event | {"type": name, **address}
        tool.held = []

    def _close(self, tool: _Tool, event: Json) -> Iterator[Json]:
        item = tool.shown(is_over=True)
        if tool.is_closed:
            yield events.notice(events.ITEM_REVISED, output_index=tool.place, item=item)
            return
        tool.is_closed = True
        name = "response.mcp_call.completed" if tool.results else "response.mcp_call.failed"
        yield {**events.MADE_UP, "type": name, "item_id": item["id"], "output_index": tool.place}
        yield event | {"type": events.ITEM_DONE, "output_index": tool.place, "item": item}

    def _end(self, is_completed: bool) -> Iterator[Json]:
        """A turn that has no answer leaves nothing for its client to run."""
        for index, tool in self._calls.items():
            if tool.place is None and is_completed:
                yield from self._release(index, tool.held)
            elif not tool.is_closed:
                yield from self._host(tool)
                yield from self._close(tool, {})
        self._calls.clear()

    def _news(self, event: Json) -> Iterator[Json]:
        subject = event.get("longtask") or event.get("agent_event")
        if not isinstance(subject, dict) or type(index := subject.get("output_index")) is not int:
            yield event
        elif index in self._places:
            subject["output_index"] = self._places[index]
            yield event
        elif "longtask" in event:
            yield from self._revised(subject["item"])
        else:
            del subject["output_index"]
            yield event

    def _revised(self, item: Json) -> Iterator[Json]:
        if type_of(item) in (CALL, RESULT):
            tool = self._tools.note_call(item) if type_of(item) == CALL else self._tools.note_result(item)
            if tool.is_closed:
                yield from self._close(tool, {})
            elif tool.place is None:
                # Nobody has seen it yet, so it can finish as it now is.
                tool.held = [each | {"item": item} if each["type"] == events.ITEM_DONE else each for each in tool.held]

    def _release(self, index: int, held: list[Json]) -> Iterator[Json]:
        place = self._places[index] = self._next_place()
        return (event | {"output_index": place} for event in held)

    def _next_place(self) -> int:
        self._count += 1
        return self._count - 1
