"""What the kinds that keep their own history share: sending only what is new."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from proxy.protocol.model.items import Entry, is_message, text_of, type_of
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
    is_refused = last.failure is not None and last.failure.code in _NOT_CARRIED_AFTER
    carried = 0 if is_refused else last.unsent_items
    held_back = last.held_back if last.agent_session and not is_refused else []
    return replace(turn, agent_session=last.agent_session, unsent_items=carried + new_items, held_back=held_back)


def unsent(turn: Turn, history: AgentHistory, additions: Sequence[Entry]) -> list[Json]:
    earlier = history.newest(turn.unsent_items if turn.agent_session else len(history))
    told = history.told if turn.agent_session and turn.unsent_items and turn.segments <= 1 else ()
    items = [*told, *earlier, *(entry.sent for entry in additions if entry.sent)]
    # Resend repeats a question that the agent may never have had.
    return [item for item, before in zip(items, [None, *items], strict=False) if item != before]


def as_one_message(items: Sequence[Json]) -> str | None:
    """For an agent that takes one user's text at a time. None unless the items end in such text, with no files."""
    asked = list(takewhile(lambda item: is_message(item, "user"), reversed(items)))[::-1]
    texts = [plain_text_of(item) for item in asked]
    if None in texts or not (question := "\n\n".join(filter(None, texts))):
        return None
    before = [item for item in items[: len(items) - len(asked)] if type_of(item) == "message" and text_of(item)]
    earlier = "\n\n".join(f"{item.get('role') or 'assistant'}: {text_of(item)}" for item in before)
    return f"The conversation so far:\n\n{earlier}\n\nThe new message:\n\n{question}" if earlier else question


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
