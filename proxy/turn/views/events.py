"""What a reader is told of a turn. Every front encodes these, and none reads the log's bytes."""

from dataclasses import dataclass

from proxy.protocol.model import events, parts
from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.hosted import is_hosted
from proxy.protocol.model.items import APPROVAL_REQUEST, is_message, type_of
from proxy.protocol.wire.jsonio import Json


# Not frozen, which would double the cost of making one for each delta.
@dataclass(slots=True)
class Event:
    """One that is of no kind below matters only to a client of the Responses API."""

    # As that API spells it.
    data: Json
    # False for news that a front may act on, and that its client asked not to be sent.
    is_shown: bool = True

    @property
    def cursor(self) -> int:
        return int(self.data["sequence_number"])

    @property
    def index(self) -> int:
        """The place in the output of the item that it is about."""
        return int(self.data["output_index"])


class _OfResponse(Event):
    @property
    def response(self) -> Json:
        response: Json = self.data["response"]
        return response


class _OfItem(Event):
    @property
    def item(self) -> Json:
        item: Json = self.data["item"]
        return item


class Delta(Event):
    @property
    def text(self) -> str:
        return str(self.data["delta"])


class Began(_OfResponse):
    """The first event."""


class Ended(_OfResponse):
    """The last event, however the turn ended."""


class Text(Delta):
    """More of a message."""


class Reasoning(Delta):
    """More of the agent's thoughts."""


class MessageBegan(_OfItem):
    """A bare stream has none, and opens a message with its first `Text`."""


class MessageEnded(_OfItem):
    """Its text wins over the deltas."""


class ReasoningEnded(_OfItem):
    """Some agents send their thoughts whole, with no `Reasoning` before."""


class _OfTool(_OfItem):
    @property
    def is_first_word(self) -> bool:
        """Whether no earlier event told of this call. Some kinds of call are told only when they have ended."""
        return isinstance(self, ToolBegan) or not (is_hosted(self.item) or result_kind(self.item))


class ToolBegan(_OfTool):
    """The call is whole. In the form `hosted` the item is an `mcp_call`, and its `ToolEnded` has the same id."""


class ToolEnded(_OfTool):
    """The item is a result, or a call that holds its own."""


class ApprovalAsked(_OfItem):
    """The turn waits or ends for it, as its options say."""


class Notice(Event):
    """The proxy's own news."""

    @property
    def news(self) -> Json:
        news: Json = self.data.get("longtask", {})
        return news

    @property
    def name(self) -> str:
        return str(self.news.get("event", ""))


class Waiting(Notice):
    """Its news has `waiting_for` and `pending`."""


class HandOff(Notice):
    """Another agent has the word. In the form `calls` this is a message, and `dialect.agent_named_by` reads it."""

    @property
    def agent(self) -> str:
        return str(self.news["agent"])


class Revised(Notice):
    """The agent corrected a finished item."""

    @property
    def index(self) -> int:
        return int(self.news["output_index"])

    @property
    def item(self) -> Json:
        item: Json = self.news["item"]
        return item


_BY_TYPE: dict[str, type[Event]] = {
    events.CREATED: Began,
    **dict.fromkeys(events.TERMINAL_TYPES, Ended),
    **{name: Text if part.item_type == "message" else Reasoning for name, part in parts.BY_DELTA_TYPE.items()},
}
_BY_NOTICE: dict[str, type[Event]] = {"waiting": Waiting, events.ITEM_REVISED: Revised, events.HAND_OFF: HandOff}


def event_of(data: Json, with_notices: bool = True) -> Event:
    name = data["type"]
    if kind := _BY_TYPE.get(name):
        return kind(data)
    if name == "keepalive":
        return _BY_NOTICE.get(data.get("longtask", {}).get("event"), Notice)(data, with_notices)
    if name == events.TOOL_BEGAN and "item" in data:
        return ToolBegan(data)
    if name == events.ITEM_ADDED and is_message(data["item"], "assistant"):
        return MessageBegan(data)
    return _kind_of_finished(data["item"])(data) if name == events.ITEM_DONE else Event(data)


def _kind_of_finished(item: Json) -> type[Event]:
    if type_of(item) == "message":
        return MessageEnded
    if type_of(item) == "reasoning":
        return ReasoningEnded
    if type_of(item) == APPROVAL_REQUEST:
        return ApprovalAsked
    if call_kind(item):
        return ToolBegan
    return ToolEnded if result_kind(item) or type_of(item).endswith("_call") else Event
