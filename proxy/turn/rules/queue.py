"""A start on a busy conversation waits for its turn. Until then its input is no part of the conversation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.events import CREATED
from proxy.protocol.model.ids import Ids
from proxy.protocol.model.items import CLIENT_ID, Entry, call_key
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history import transcript
from proxy.turn.model.client_tools import client_tools
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import PlannedSegment, Queued, Turn
from proxy.turn.model.record_change import Change
from proxy.turn.rules.opening import Opening
from proxy.turn.views.response import response_of

MAX_QUEUED = 32


def joining(
    turn: Turn, items: Sequence[Json], referenced: Mapping[str, Entry], go_on: str | None, last: Turn | None
) -> Change:
    """`last` is the conversation's newest turn that began."""
    queued = Queued(go_on, sent_after=last.id if last and last.ended else None)
    turn = replace(turn, state="queued", holder=None, queued=queued, was_queued=True)
    events = [{"type": kind, "response": response_of(turn, [])} for kind in (CREATED, "response.queued")]
    return Change(turn, events, transcript.input_entries(items, [], Ids(turn.id), referenced)[0])


def require_room(length: int) -> None:
    if length >= MAX_QUEUED:
        message = f"A conversation queues at most {MAX_QUEUED} turns. Wait for one, or stop one."
        raise RequestError("too_many_requests_queued", message)


def require_begun(parent: Turn) -> None:
    if parent.queued:
        message = (
            "That turn never left the queue, so it has no history to build on. Use its conversation, or resend it."
        )
        raise RequestError("previous_response_not_found", message, "previous_response_id")


def input_of(entries: Sequence[Entry]) -> list[Json]:
    """What a turn that has not begun was given."""
    return [
        entry.sent | {key: entry.shown[key] for key in (CLIENT_ID,) if entry.shown and key in entry.shown}
        for entry in entries
        if entry.kind == "input" and entry.sent
    ]


def is_waiting(turn: Turn) -> bool:
    return turn.state == "queued" and turn.holder is None


def why_not_after(turn: Turn, before: Turn, output: Sequence[Json], last: Turn | None) -> str | None:
    """It was written to follow an answer. `before` is the newest earlier turn that was not withdrawn."""
    assert turn.queued is not None
    if last and last.id == turn.queued.sent_after:
        # Nothing has run since, so its sender knew how things stood.
        return None
    if before.state != "completed":
        return f"the turn before it, {before.id}, ended without an answer"
    tools = client_tools(before.request)
    answered = {call_key(item) for item in output if result_kind(item)}
    if before.pending or any(call_kind(item) and tools.runs(item) for item in output if call_key(item) not in answered):
        # Any message would count as a denial, or as an approval of what nobody has seen.
        return f"the turn before it, {before.id}, ended with a request that needs a reply"
    return None


def beginning(opening: Opening, now: float) -> Change:
    """Its first segment is left for its holder to mark, since that may lack a credential or a reader."""
    turn = replace(opening.turn.entering("running", now), queued=None, joined=True, planned=PlannedSegment("start"))
    return Change(turn, [{"type": "response.in_progress", "response": response_of(turn, [])}], list(opening.entries))


def dropped(turn: Turn, why: str) -> Turn:
    """Whoever holds it now ends it."""
    assert turn.queued is not None
    return replace(turn, queued=replace(turn.queued, dropped=why))
