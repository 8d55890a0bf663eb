"""Only a person refuses a request or answers a question. After a reply that may be none, the proxy asks again."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from proxy.protocol.model.calls import result_kind
from proxy.protocol.model.items import Entry, call_key, is_message, text_of
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history import text_answers
from proxy.turn.model.record import Turn
from proxy.turn.rules.needless_results import Echo
from proxy.turn.views.answer import asks_for_json

# Pydantic AI says so in the first line of what it sends when an output fails its checks.
_AUTOMATED = "(this is automated feedback, not a message from the user)"


def asking_again(turn: Turn, own: Sequence[Entry], last: Turn | None, earlier: Sequence[Entry]) -> Echo | None:
    """For a turn whose `answers` and `decisions` are known."""
    if not last or turn.answers != last.id or turn.decisions:
        return None
    added = takewhile(lambda entry: entry.kind == "input", reversed(earlier))
    answered = {call_key(entry.shown) for entry in (*added, *own) if entry.shown and result_kind(entry.shown)}
    pending = tuple(each for each in last.pending if not answered & {each.id, each.agent_id})
    reply = next((entry.shown for entry in own if _is_users(entry)), None)
    is_unclear = reply is None or _AUTOMATED in text_of(reply).partition("\n")[0]
    if reply and any(each.kind == "approval" for each in pending):
        is_retry = _wants_data(last.request.body) and _wants_data(turn.request.body)
        is_unclear = is_unclear or is_retry or text_answers.may_approve(reply)
    return Echo(replace(last, pending=pending), []) if pending and is_unclear else None


def without_reply(own: Sequence[Entry]) -> list[Entry]:
    """The rest, such as the results of the client's tools, goes to the agent with the answer."""
    return [replace(entry, sent=None) if _is_users(entry) else entry for entry in own]


def _is_users(entry: Entry) -> bool:
    return is_message(entry.shown or {}, "user")


def _wants_data(body: Json) -> bool:
    """A framework that gets a sentence in place of its data writes back by itself, and in the user's name."""
    match body.get("tool_choice"):
        case "required" | {"type": "function"} | {"mode": "required"}:
            return True
    return asks_for_json(body)
