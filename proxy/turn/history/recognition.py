"""Finds the stored turn whose history a client has sent back, as text alone or as items.

A turn is looked up by a digest of its input and of its answer's text. Apps lay an answer out in different ways, so
the digest ignores the layout, and the turn that it finds is then compared with what came back, word for word.
"""

import hashlib
import json
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.chat_content import links_of, words_of
from proxy.protocol.model.items import APPROVAL_RESPONSE, call_key, is_message, string_at, type_of
from proxy.protocol.wire.jsonio import Json, as_text
from proxy.turn.history import resending
from proxy.turn.history.repair import is_own_call
from proxy.turn.model.failures import SENTENCES
from proxy.turn.model.record import Request, Turn
from proxy.turn.rules import approvals
from proxy.turn.views.response import endpoint_in

_SPACE = re.compile(r"\s*")
_LINK = re.compile(r"-\[(?:\\.|[^\\\[\]])*+\]\([^()]*+\)")
_PACKED_SENTENCES = sorted("".join(each.split()) for each in SENTENCES)


@dataclass(frozen=True)
class Candidate:
    """One way to read a history: as a turn's input, then its answer, then what is new."""

    digest: str
    answer: Sequence[Json]
    # Where the new items start.
    new_from: int


def applies_to(request: Request) -> bool:
    """With these options an app cannot send back all that the agent needs."""
    return request.options.approvals == "text" or not request.options.tools_in_stream


def digest_at_end(turn: Turn, output: Sequence[Json]) -> str | None:
    """What an ended turn is found by. None if nobody will look for it."""
    request = turn.request
    return _with_answer(request.history_digest, output) if turn.ended and request.history_digest else None


def read(request: Request, items: Sequence[Json]) -> tuple[str, list[Candidate]]:
    """The digest of a whole input, and the few ways in which it may go on from a turn, likeliest first."""
    splits = list(dict.fromkeys(_splits(request, items)))
    # Another agent's tool results and session are of no use to this one.
    running = hashlib.sha256(ascii([request.route, endpoint_in(request.path) or request.body.get("model")]).encode())
    digests = dict.fromkeys((start for start, _ in splits), "")
    for count, item in enumerate(items, 1):
        if not _is_passed_over(item):
            running.update(json.dumps(_essence(item), sort_keys=True).encode())
        if count in digests:
            digests[count] = running.hexdigest()
    answers = ((digests[start], items[start:end], end) for start, end in splits)
    return running.hexdigest(), [
        Candidate(_with_answer(digest, answer), answer, end) for digest, answer, end in answers
    ]


def new_from(candidate: Candidate, items: Sequence[Json], turn: Turn, output: Sequence[Json]) -> int | None:
    """Where the items that are new to this turn start, or None if the history is not quite the turn's."""
    start = candidate.new_from
    answered = {call_key(item) for item in output if result_kind(item)}
    # An answer may end in results of the agent's own.
    while start < len(items) and result_kind(items[start]) and call_key(items[start]) in answered:
        start += 1
    steps = [item for item in (*candidate.answer, *items[candidate.new_from : start]) if _is_compared_step(item)]
    known: set[Hashable] = {_essence(item) for item in output if _is_compared_step(item)} if steps else set()
    if start == len(items) or not all(_essence(item) in known for item in steps):
        return None
    # An "approve" that another message has followed is not the user's last word.
    if turn.pending and sum(is_message(item, "user") for item in items[start:]) > 1:
        return None
    return start if _says_the_same(_text_in(candidate.answer), output) else None


def _splits(request: Request, items: Sequence[Json]) -> Iterator[tuple[int, int]]:
    """Where the last answer may start and end."""
    end = len(items)
    while end and _may_be_input(items[end - 1]):
        end -= 1
    if end == len(items):
        return
    if len(items) - end > 1 and is_message(items[-1], "user"):
        # The last turn ended before it had said anything.
        yield len(items) - 1, len(items) - 1
    start = end
    while start and (result_kind(items[start - 1]) or not _may_be_input(items[start - 1])):
        start -= 1
    if start:
        # The last turn may have begun with the results of the client's tools, even ones that it no longer declares.
        tools = approvals.client_tools(request)
        its_calls = {call_key(each) for each in items[start:end] if tools.runs(each)}
        results = [at for at in range(start, end) if result_kind(items[at])]
        its_results = [at for at in results if call_key(items[at]) in its_calls]
        yield from ((at + 1, end) for at in (*its_results[-1:], start - 1, *results[-1:]))


def _may_be_input(item: Json) -> bool:
    if type_of(item) == "message":
        return not is_message(item, "assistant")
    return result_kind(item) is not None or type_of(item) == APPROVAL_RESPONSE


def _is_passed_over(item: Json) -> bool:
    """Apps keep or drop these as they please. A reference that is left names an item of the proxy's."""
    return type_of(item) == "reasoning" or resending.is_reference(item) or is_own_call(item)


def _is_compared_step(item: Json) -> bool:
    return type_of(item) != "message" and not _is_passed_over(item)


def _essence(item: Json) -> tuple[str, ...]:
    """What an item says, whichever way an app has stored it."""
    if type_of(item) != "message":
        kind = call_kind(item)
        said = (item.get(key) for key in ("name", kind.payload if kind else "arguments", "output", "approve"))
        return type_of(item), call_key(item), *(as_text(each) if each else "" for each in said)
    content = item.get("content")
    parts = content if isinstance(content, list) else ()
    files = (part for part in parts if isinstance(part, dict) and "text" not in part and "refusal" not in part)
    role = string_at(item, "role") or "assistant"
    return role, words_of(item).strip(), *(json.dumps(part, sort_keys=True) for part in files)


def _text_in(items: Sequence[Json]) -> str:
    return "\n".join(words_of(item) for item in items if is_message(item, "assistant"))


def _with_answer(history_digest: str, answer: Sequence[Json]) -> str:
    packed = _LINK.sub("", "".join(_text_in(answer).split()))
    for sentence in _PACKED_SENTENCES:
        packed = packed.replace(sentence, "")
    return hashlib.sha256(f"{history_digest} {packed}".encode(errors="backslashreplace")).hexdigest()


def _says_the_same(text: str, output: Sequence[Json]) -> bool:
    """Whether the text is each message in turn. Only the links and a failure's sentence may be missing."""
    position = _after_space(text, 0)
    for message in (item for item in output if is_message(item, "assistant")):
        words = words_of(message).strip()
        for piece, is_needed in ((words, words not in SENTENCES), (links_of(message), False)):
            if text.startswith(piece, position):
                position = _after_space(text, position + len(piece))
            elif is_needed:
                return False
    return position == len(text)


def _after_space(text: str, position: int) -> int:
    found = _SPACE.match(text, position)
    return found.end() if found else position
