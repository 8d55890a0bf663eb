"""Makes the opening of a turn from what was asked and from the history as it now is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from proxy.protocol.model.calls import tools_declared_in
from proxy.protocol.model.ids import Ids, derived_id
from proxy.protocol.model.items import Entry
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history import history_edits, resending, text_answers, too_large, transcript
from proxy.turn.history.repair import Edit
from proxy.turn.model.record import Turn
from proxy.turn.rules import follow_up


@dataclass(frozen=True)
class Past:
    """What a new turn is built on."""

    last: Turn | None = None
    earlier: Sequence[Entry] = ()
    # Of a replayed history: how many items `earlier` stands for, what they change in it, and its digest.
    replayed: int = 0
    rewordings: Sequence[Entry] = ()
    edits: Sequence[Edit] = ()
    history_digest: str = ""


@dataclass(frozen=True)
class Opening:
    turn: Turn
    entries: list[Entry]
    ids: Ids
    history: transcript.AgentHistory
    # How many items the agent has not been sent since the last turn.
    new_items: int


def opening_of(
    turn: Turn, items: Sequence[Json], referenced: Mapping[str, Entry], past: Past, go_on: str | None = None
) -> Opening:
    """`referenced` has the stored items that `items` name by id. `go_on` is the proxy's instruction to go on."""
    earlier = past.earlier
    last = past.last
    # A conversation is one list. Elsewhere inputs and outputs are lists of their own, and may share ids.
    ids = Ids(turn.id, earlier if turn.conversation_id else ())
    input_ids = ids if turn.conversation_id else Ids(derived_id("in", turn.id, "in"))
    own, edits = transcript.input_entries(items[past.replayed :], earlier, input_ids, referenced)

    question_tools = {name for each in (turn, last) if each for name in each.request.options.question_tools}
    turn, own, answered = text_answers.with_answers(turn, own, earlier, question_tools)
    is_lost = not turn.answers and text_answers.ends_in_verdict(resending.resolved(items, referenced))
    if is_lost or (turn.verdict and last and last.request.agent_identity != turn.request.agent_identity):
        raise text_answers.not_found()
    if go_on:
        own.append(follow_up.message_entry("continue", derived_id("msg", turn.id, "c"), go_on))

    entries = [*past.rewordings, *own]
    history = transcript.AgentHistory(earlier, entries)
    added = list(takewhile(lambda entry: entry.kind == "input", reversed(earlier)))
    input_tools = tools_declared_in(history.newest(len(history)))
    turn = replace(
        turn,
        request=replace(turn.request, input_tools=input_tools, history_digest=past.history_digest),
        parent_id=last.id if last and not turn.conversation_id else None,
        has_large_additions=too_large.may_be_refused(added),
        edits=history_edits.merged({}, [*history.edits, *past.edits, *edits, *answered]),
    )
    return Opening(turn, entries, ids, history, sum(1 for entry in (*added, *own) if entry.sent))
