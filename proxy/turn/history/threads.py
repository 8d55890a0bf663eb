"""A thread is a conversation whose client sends its whole history each time. This tells what is new in that.

The client names each of its user's messages, so nothing is guessed from their text. The store has the rest.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.items import CLIENT_ID, Entry, approval_response, call_key, call_result
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.likeness import essence, is_instruction
from proxy.turn.history.rewording import cut_from, with_rewordings
from proxy.turn.model.client_tools import client_tools
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn

# No other conversation's id begins so.
ID_PREFIX = "conv_t"
DECLINED = "The user declined to answer."


@dataclass(frozen=True)
class Reply:
    """To an approval or a question, whichever the request turns out to be."""

    approves: bool = False
    text: str | None = None


@dataclass(frozen=True)
class Thread:
    name: str
    # By the turn that asked, and the request's id. An agent may use one id in many turns.
    replies: Mapping[tuple[str, str], Reply] = field(default_factory=dict)


@dataclass(frozen=True)
class News:
    """What a client's history changes in the stored one. With no items, the last turn's task is to go on."""

    items: list[Json]
    rewordings: list[Entry]
    # The stored message from which on the client has dropped or changed the history.
    cut_at: str | None = None


def news_in(thread: Thread, given: Sequence[Json], last: Turn | None, earlier: Sequence[Entry]) -> News:
    stored = with_rewordings(earlier)
    rewordings = _instructing(stored, [item for item in given if is_instruction(item)])
    items = [item for item in given if not is_instruction(item)]
    known, new, lacking = _compared(items, stored)
    if new and lacking:
        return News(new, [*rewordings, cut_from(lacking[0]["id"])], lacking[0]["id"])
    replies = [*_answers(thread, last), *_results(items[: len(items) - len(new)], last, stored)] if last else []
    if replies or new:
        # An answer that comes again with a new message is only history.
        return News([*replies, *new], rewordings)
    if thread.replies:
        message = "The thread does not wait for this answer, so nothing was run. It may have been answered already."
        raise RequestError("pending_request_not_found", message, "resume")
    if last and last.failure and not (lacking or _has_own_result(items, stored)):
        # To start again from the question would run its tools twice.
        return News([], rewordings)
    if known and CLIENT_ID in items[-1]:
        # The client has dropped the answer, and asks for another.
        return News(items[-1:], [*rewordings, cut_from(known[-1]["id"])], known[-1]["id"])
    raise RequestError("invalid_request", "There is no new message, tool result or answer to work on.", "messages")


def may_overtake(thread: Thread, given: Sequence[Json], last: Turn) -> bool:
    """Whether the request ends this turn if nobody reads it. Such clients stop a turn by hanging up."""
    newest = next((item for item in reversed(given) if not is_instruction(item)), {})
    return not (last.ended or last.request.background) and (CLIENT_ID in newest or not thread.replies)


def to_queue(given: Sequence[Json], earlier: Sequence[Entry]) -> list[Json]:
    """The messages that can wait behind a turn at work. `earlier` ends with those that wait already."""
    _, new, _ = _compared([item for item in given if CLIENT_ID in item], with_rewordings(earlier))
    return new


def _compared(items: list[Json], stored: Sequence[Entry]) -> tuple[list[Json], list[Json], list[Json]]:
    """The stored messages that came back, the client's items from its first other one on, and the stored rest."""
    asked = [entry.shown for entry in stored if entry.shown and CLIENT_ID in entry.shown]
    places = [at for at, item in enumerate(items) if CLIENT_ID in item]
    numbers = {item[CLIENT_ID]: number for number, item in reversed(list(enumerate(asked)))}
    # A client may have dropped its oldest messages, or have put a summary in their place.
    first = next((number for number, at in enumerate(places) if items[at][CLIENT_ID] in numbers), None)
    if first is None and not places:
        return [], [], []
    if first is None:
        # With an answer between its messages, it is a whole history whose ids are new. Else it is only the newest.
        is_whole = not asked or any(CLIENT_ID not in item for item in items[places[0] : places[-1]])
        return ([], items, asked) if is_whole else ([], items[places[0] :], [])
    asked = asked[numbers[items[places[first]][CLIENT_ID]] :]
    places = places[first:]
    pairs = zip(asked, (items[at] for at in places), strict=False)
    same = len(list(takewhile(lambda pair: _is_the_same(*pair), pairs)))
    return asked[:same], items[places[same] :] if places[same:] else [], asked[same:]


def _is_the_same(stored: Json, given: Json) -> bool:
    return stored[CLIENT_ID] == given[CLIENT_ID] and essence(stored) == essence(given)


def _instructing(stored: Sequence[Entry], given: list[Json]) -> list[Entry]:
    """Apps write these anew for each run. The newest open the history, and no others are in it."""
    old = [
        entry.sent for entry in takewhile(lambda entry: not entry.shown and is_instruction(entry.sent or {}), stored)
    ]
    return [] if old == given else [Entry("rewording", None, {"start": 0, "end": len(old), "items": given})]


def _answers(thread: Thread, last: Turn) -> list[Json]:
    replies = ((asked, thread.replies.get((last.id, asked.id))) for asked in last.pending)
    return [
        approval_response(asked.id, reply.approves)
        if asked.kind == "approval"
        else call_result(asked.id, DECLINED if reply.text is None else reply.text)
        for asked, reply in replies
        if reply
    ]


def _has_own_result(items: Sequence[Json], stored: Sequence[Entry]) -> bool:
    """Frameworks answer a call that was left open, and run again by themselves. That must not undo a Stop."""
    known = {call_key(entry.shown) for entry in stored if entry.shown and result_kind(entry.shown)}
    newest = takewhile(lambda item: CLIENT_ID not in item, reversed(items))
    return any(result_kind(item) and call_key(item) not in known for item in newest)


def _results(items: Sequence[Json], last: Turn, stored: Sequence[Entry]) -> list[Json]:
    """Those of the calls that the last turn left to its client."""
    tools = client_tools(last.request)
    left: set[str] = set()
    for entry in stored:
        item = entry.shown or {}
        if CLIENT_ID in item:
            left.clear()
        elif call_kind(item) and entry.kind == "output" and tools.runs(item):
            left.add(call_key(item))
        elif result_kind(item):
            left.discard(call_key(item))
    left -= {asked.id for asked in last.pending}
    found = {call_key(item): item for item in items if result_kind(item) and call_key(item) in left}
    return list(found.values()) if last.state == "completed" else []
