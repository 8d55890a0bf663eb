"""Which of a turn's items clients are shown, on the stream and in `output`."""

from collections.abc import Sequence

from proxy.protocol.model import events
from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.hosted import is_hosted
from proxy.protocol.model.ids import OWN_PREFIX
from proxy.protocol.model.items import APPROVAL_REQUEST, APPROVAL_RESPONSE, call_key, string_at, type_of
from proxy.protocol.stitch import progress
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.client_tools import client_tools, is_question
from proxy.turn.model.record import Request, Turn
from proxy.turn.views import answer, hosting


def in_output(turn: Turn, items: Sequence[Json]) -> list[Json]:
    """The items of the stream that are also in the Response."""
    options = turn.request.options
    kept = [item for item in answer.without_commentary(turn, items) if not _is_own_step(item)]
    if options.tool_items == "hosted":
        kept = hosting.in_output(turn, kept)
    hiding = Hiding(turn.request)
    kept = [item for item in kept if not hiding.hides(item)]
    if options.tools_in_output:
        return kept
    tools = client_tools(turn.request)
    asked = {each.id for each in turn.pending}
    return [item for item in kept if not _is_step(item) or call_key(item) in asked or tools.runs(item)]


def asks_in_text_alone(request: Request) -> bool:
    """A framework that runs tools itself sends `tools`, and raises on a request for approval or skips it."""
    return request.options.approvals == "auto" and "tools" in request.body


def hides_approvals(request: Request) -> bool:
    """Such a framework also raises on a request that was held, and has been answered."""
    return request.options.approvals in ("auto", "hold") and "tools" in request.body


class Hiding:
    """A step of the view. It leaves out the items that a client asked not to see, and closes the gaps."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._options = request.options
        self._tools = client_tools(request)
        self._hides_approvals = hides_approvals(request)
        self._hides_questions = asks_in_text_alone(request)
        self._shown_calls: set[str] = set()
        # By an item's index in the log: the one that clients know, or None.
        self._indexes: dict[int, int | None] = {}
        self._hidden_ids: set[str] = set()

    def __call__(self, event: Json) -> Sequence[Json]:
        subject = self._subject_of(event) if event["type"] == "keepalive" else event
        if subject is None:
            return ()
        index = subject.get("output_index")
        if type(index) is not int:
            return (event,)
        # An item is judged by what is known when it begins.
        if index not in self._indexes and subject is event:
            is_hidden = event["type"] in (events.ITEM_ADDED, events.ITEM_DONE) and self.hides(event["item"])
            self._indexes[index] = None if is_hidden else index - len(self._hidden_ids)
            if is_hidden:
                self._hidden_ids.add(event["item"]["id"])
        subject["output_index"] = shown = self._indexes.get(index, index)
        return () if shown is None else (event,)

    def hides(self, item: Json) -> bool:
        """Ask in the order of the output."""
        if type_of(item) == "message":
            item_id = string_at(item, "id")
            return not self._options.failure_text and item_id.startswith(OWN_PREFIX) and item_id.endswith("_message")
        if self._hides_approvals and type_of(item) in (APPROVAL_REQUEST, APPROVAL_RESPONSE):
            return True
        if self._hides_questions and is_question(self._request, item):
            return True
        # A client that was shown a call must see its result too, or it would run the call again.
        if self._options.tools_in_stream or (result_kind(item) and call_key(item) in self._shown_calls):
            return False
        if not (is_hidden := self._is_for_the_agent(item)) and call_kind(item):
            self._shown_calls.add(call_key(item))
        return is_hidden

    def _subject_of(self, keepalive: Json) -> Json | None:
        """What in it may name an item. None if it tells of a hidden one."""
        inner = keepalive.get("longtask") or keepalive.get("agent_event")
        if not isinstance(inner, dict):
            return keepalive
        is_of_a_tool = string_at(inner, "type") in progress.BY_EVENT_TYPE and not self._options.tools_in_stream
        return None if is_of_a_tool or string_at(inner, "item_id") in self._hidden_ids else inner

    def _is_for_the_agent(self, item: Json) -> bool:
        kind = type_of(item)
        if kind == APPROVAL_REQUEST or is_question(self._request, item):
            return self._options.approvals == "text"
        if (call := call_kind(item)) and not _is_own_step(item):
            may_be_the_clients = call.named and not item.get("name") and bool(self._tools)
            return not (may_be_the_clients or self._tools.runs(item))
        # A generated image is the answer itself.
        is_tool = kind.endswith(("_call", "_call_output")) and kind != "image_generation_call"
        return is_tool or _is_step(item) or kind in (APPROVAL_RESPONSE, "mcp_list_tools", "tool_search_output")


class AnswerOnly(Hiding):
    """Only a turn's end tells which messages are its answer, so they are all told then."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._errors: list[Json] = []

    def __call__(self, event: Json) -> Sequence[Json]:
        if event["type"] == "error":
            # Clients read no further than this.
            self._errors.append(event)
            return ()
        if event["type"] not in events.TERMINAL_TYPES:
            return super().__call__(event)
        messages = (item for item in event["response"]["output"] if type_of(item) == "message")
        places = enumerate(messages, len(self._indexes) - len(self._hidden_ids))
        return [*(each for place, item in places for each in events.whole_item(place, item)), *self._errors, event]

    def hides(self, item: Json) -> bool:
        return type_of(item) == "message" or super().hides(item)


def _is_step(item: Json) -> bool:
    return bool(call_kind(item) or result_kind(item)) or is_hosted(item) or type_of(item) == APPROVAL_REQUEST


def _is_own_step(item: Json) -> bool:
    return string_at(item, "call_id").startswith(OWN_PREFIX) and _is_step(item)
