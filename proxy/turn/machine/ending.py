"""Closes a turn, whoever does it and for whatever reason."""

from collections.abc import Sequence

from proxy.protocol.model import events, suggestions
from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.ids import own_id
from proxy.protocol.model.items import (
    APPROVAL_REQUEST,
    CALL,
    RESULT,
    Entry,
    approval_run_by,
    call_key,
    call_result,
    for_clients,
    type_of,
)
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history import text_answers
from proxy.turn.model.client_tools import client_tools
from proxy.turn.model.failures import Failure
from proxy.turn.model.record import Turn
from proxy.turn.model.record_change import Change
from proxy.turn.model.run import Run
from proxy.turn.rules import approvals, follow_up, steering
from proxy.turn.views.response import own_message, response_of


def end(change: Change, run: Run, failure: Failure | None) -> None:
    steering.hand_back(change)
    if failure:
        drop_additions(change, run)
    change.turn = change.turn.entering(failure.kind.state if failure else "completed", run.now)
    change.set(failure=failure, planned=None, holder=None)
    change.set(never_returned=_never_returned(change.turn, [*run.items, *change.new_items]))
    if failure:
        change.set(pending=(), next_actions=[])
    # The store refused an end that repeated the turn's items, so this one leaves them out.
    change.bare = run.refusals > 1
    announce(change, run.items)


def announce(change: Change, items: Sequence[Json]) -> None:
    """The last items and events of a turn that has ended."""
    turn = change.turn
    if turn.failure:
        _add_failure(change, items, turn.failure)
    elif text_answers.asks(turn):
        _add_prompt(change, items)
    elif turn.next_actions:
        _add_suggestions(change, items)
    terminal = "incomplete" if turn.state == "cancelled" else turn.state
    response = response_of(turn, [*(() if change.bare else items), *change.new_items])
    change.events.append({"type": f"response.{terminal}", "response": response})


def drop_additions(change: Change, run: Run) -> None:
    """The segment will never be confirmed. If it was marked, the agent may still have acted on its answers."""
    turn = change.turn
    follow_up.add_answers(change, run.items, carried=turn.marked)
    if not turn.marked:
        change.set(pending=tuple(asked for asked in turn.pending if asked.kind == "question"))
    approvals.settle(change)
    steering.hand_back(change, ("reading",))


def _never_returned(turn: Turn, items: Sequence[Json]) -> list[str]:
    granted = {asked.id for asked in turn.answered if asked.answer == {"approve": True}}
    # Nearly every step is a plain call with its result. A long turn has so many that they are set aside cheaply.
    settled = {item.get("call_id") for item in items if item.get("type") == RESULT}
    items = [item for item in items if item.get("type") not in (CALL, RESULT) or item.get("call_id") not in settled]
    settled |= {call_key(item) for item in items if result_kind(item)} | {asked.id for asked in turn.pending}
    settled.update(filter(None, map(approval_run_by, items)))
    tools = client_tools(turn.request)
    open_calls = (
        call_key(item)
        for item in items
        if (call_kind(item) or (type_of(item) == APPROVAL_REQUEST and item["id"] in granted))
        and call_key(item) not in settled
        and not (turn.state == "completed" and tools.runs(item))
    )
    return list(dict.fromkeys(open_calls))


def _add_prompt(change: Change, items: Sequence[Json]) -> None:
    """The transcript keeps it, since the user's next message counts as an answer only after it."""
    text = text_answers.prompt_for(change.turn)
    gap = "\n\n" if any(type_of(item) == "message" for item in items) else ""
    shown = own_message(change.turn.id, "prompt", gap + text)
    change.entries.append(Entry("output", shown, None))
    follow_up.add_item(change, items, shown)


def _add_failure(change: Change, items: Sequence[Json], failure: Failure) -> None:
    turn = change.turn
    block = failure.block()
    shown = {"type": "longtask_failure", "id": own_id(turn.id, "failure"), "failure": block}
    change.entries.append(Entry("failure", shown | {"never_returned": turn.never_returned}, None))
    follow_up.add_item(change, items, own_message(turn.id, "message", f"\n\n{block['message']}"))
    if turn.incomplete_reason is None:
        change.events.append(events.error_frame(failure.code, block["message"], {"failure": block}))


def _add_suggestions(change: Change, items: Sequence[Json]) -> None:
    turn = change.turn
    call_id = own_id(turn.id, "next")
    listed = jsonio.as_text({"next_actions": turn.next_actions})
    call = {"type": CALL, "call_id": call_id, "name": suggestions.TOOL_NAME, "arguments": listed}
    for name, item in (("call", call), ("result", call_result(call_id, listed))):
        follow_up.add_item(change, items, for_clients(item, {"id": own_id(turn.id, name)}))
