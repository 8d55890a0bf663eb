"""Finds the stored turn whose history a client has sent back, as text alone or as items.

A turn's key has three parts: a digest of whose it is and of its answer's text, the length of its history, and a digest
of that history. A front end that changed the history still finds the turn by the first two parts, or by the first.
What a key finds is then compared with what came back.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from proxy.protocol.model.calls import result_kind
from proxy.protocol.model.items import APPROVAL_RESPONSE, call_key, is_message, type_of
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history import likeness, text_answers
from proxy.turn.history.end_users import end_user_of
from proxy.turn.model.client_tools import client_tools
from proxy.turn.model.record import Request, Turn
from proxy.turn.views import answer
from proxy.turn.views.response import endpoint_in

# An answer that the user cut short or edited is in no turn, but one before it may be.
_ANSWERS_TRIED = 3


@dataclass(frozen=True)
class Reading:
    """One way to read a history: as a turn's input, then its answer from `start` to `end`, then what is new."""

    start: int
    end: int
    history_digest: str


def digest_at_end(turn: Turn, output: Sequence[Json]) -> str | None:
    """An ended turn's key. One made with `store: false` is kept while it has a key and no answer."""
    request = turn.request
    is_sought = turn.ended and (text_answers.asks(turn) or (request.store and request.history_digest))
    return _answer_digest(turn.owner, request, _as_read(turn, output)) + request.history_digest if is_sought else None


def keys_of(reading: Reading, owner: str, request: Request, items: Sequence[Json]) -> list[str]:
    """What the key of the turn may begin with, longest first."""
    said = _answer_digest(owner, request, items[reading.start : reading.end])
    return [said + reading.history_digest, said + reading.history_digest[:6], said]


def length_of(items: Sequence[Json]) -> str:
    """The first part of a history's digest."""
    return f"{sum(_is_input(item) and not likeness.is_instruction(item) for item in items):06x}"


def read(request: Request, items: Sequence[Json]) -> tuple[str, list[Reading]]:
    """The digest of a whole input, and the few ways in which it may go on from a turn, likeliest first."""
    splits = list(dict.fromkeys(_splits(request, items)))
    running = hashlib.sha256()
    digests = dict.fromkeys((len(items), *(start for start, _ in splits)), "")
    for count, item in enumerate(items, 1):
        if not (likeness.is_passed_over(item) or likeness.is_instruction(item)):
            running.update(json.dumps(likeness.essence(item)).encode())
        if count in digests:
            digests[count] = length_of(items[:count]) + running.hexdigest()[:32]
    return digests[len(items)], [Reading(start, end, digests[start]) for start, end in splits]


def new_from(reading: Reading, request: Request, items: Sequence[Json], turn: Turn, output: list[Json]) -> int | None:
    """Where the items that are new to this turn start, or None if the answer is not the turn's."""
    end = reading.end
    answered = {call_key(item) for item in output if result_kind(item)}
    # An answer may end in results of the agent's own.
    while end < len(items) and result_kind(items[end]) and call_key(items[end]) in answered:
        end += 1
    if end == len(items) and not _ends_in(output, items[reading.end :]):
        # The client made these itself.
        end = reading.end
    if end == len(items) or turn.request.agent_identity != request.agent_identity:
        return None
    # An "approve" that something else has followed is not the user's last word.
    replies = dropwhile(lambda item: not is_message(item, "user"), items[end:])
    said = {likeness.essence(item) for item in replies if not (_is_blank(item) or likeness.is_instruction(item))}
    if turn.pending and (len(said) > 1 or _goes_past_answers(items[end:])):
        return None
    return end if likeness.is_replay_of(items[reading.start : end], _as_read(turn, output)) else None


def _goes_past_answers(new: Sequence[Json]) -> bool:
    """Whether they have an approval's answer, and then what the agent did with it."""
    rest = dropwhile(lambda item: type_of(item) != APPROVAL_RESPONSE, new)
    return not all(_is_input(item) or _is_blank(item) for item in rest)


def _ends_in(output: Sequence[Json], results: Sequence[Json]) -> bool:
    last = [item for item in output if not answer.is_own(item)][-len(results) :]
    return list(map(likeness.essence, last)) == list(map(likeness.essence, results))


def _as_read(turn: Turn, output: Sequence[Json]) -> Sequence[Json]:
    """The output without the messages that its client was never shown."""
    return answer.without_commentary(turn, answer.with_phases(turn, output))


def _splits(request: Request, items: Sequence[Json]) -> Iterator[tuple[int, int]]:
    """Where each of the last answers may start and end. A turn that left the client nothing has no answer."""
    tools = client_tools(request)
    start = len(items)
    for _ in range(_ANSWERS_TRIED):
        end = start
        while end and (_is_input(items[end - 1]) or _is_blank(items[end - 1])):
            end -= 1
        start = end
        while start and (result_kind(items[start - 1]) or not _is_input(items[start - 1])):
            start -= 1
        if not start or end == len(items):
            return
        # The turn may have begun with the results of the client's tools, even ones that it no longer declares.
        its_calls = {call_key(each) for each in items[start:end] if tools.runs(each)}
        results = [at for at in range(start, end) if result_kind(items[at])]
        its_results = [at for at in results if call_key(items[at]) in its_calls]
        yield from ((at + 1, end) for at in (*its_results[-1:], start - 1, *results[-1:]))


def _is_input(item: Json) -> bool:
    if type_of(item) == "message":
        return not is_message(item, "assistant")
    return result_kind(item) is not None or type_of(item) == APPROVAL_RESPONSE


def _is_blank(item: Json) -> bool:
    return type_of(item) == "reasoning" or (is_message(item, "assistant") and not likeness.text_in([item]).strip())


def _answer_digest(owner: str, request: Request, said: Sequence[Json]) -> str:
    agent = request.route, endpoint_in(request.path) or request.body.get("model")
    parts = [owner, agent, end_user_of(request), likeness.packed_text(said)]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
