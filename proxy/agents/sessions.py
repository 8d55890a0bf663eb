"""What the kinds that keep their own history share: sending only what is new."""

from collections.abc import Sequence
from dataclasses import replace

from proxy.protocol.model.items import Entry, text_of, type_of
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.repair import Edit
from proxy.turn.history.transcript import AgentHistory, Payload, TooLargeError
from proxy.turn.model.record import Turn

# The same items would be refused again, and with them every later message.
_NOT_CARRIED_AFTER = ("request_too_large", "agent_request_rejected")
_NOT_TAKEN = ("instructions", "tools")


def following(turn: Turn, last: Turn | None, new_items: int) -> Turn:
    """The turn, in the agent's session that `last` was in. Without one, the agent has none of the history."""
    if last is None or last.request.agent_identity != turn.request.agent_identity:
        return turn
    carried = 0 if last.failure and last.failure.code in _NOT_CARRIED_AFTER else last.unsent_items
    return replace(turn, agent_session=last.agent_session, unsent_items=carried + new_items)


def unsent(turn: Turn, history: AgentHistory, additions: Sequence[Entry]) -> list[Json]:
    earlier = history.newest(turn.unsent_items if turn.agent_session else len(history))
    items = [*earlier, *(entry.sent for entry in additions if entry.sent)]
    # Resend repeats a question that the agent may never have had.
    return [item for item, before in zip(items, [None, *items], strict=False) if item != before]


def plain_text_of(item: Json) -> str | None:
    """The text of a message that has nothing else."""
    content = item.get("content")
    is_text = isinstance(content, str) or (
        isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content)
    )
    return text_of(item) if type_of(item) == "message" and is_text else None


def payload_of(turn: Turn, body: Json, limit: int, edits: Sequence[Edit] = (), approved: Sequence[str] = ()) -> Payload:
    data = jsonio.dumps(body)
    if len(data) > limit:
        raise TooLargeError(f"the request has {len(data)} bytes, and max_request_bytes is {limit}")
    left_out = [("not_taken", key) for key in _NOT_TAKEN if turn.request.body.get(key)]
    return Payload(data, [*edits, *left_out], list(approved))
