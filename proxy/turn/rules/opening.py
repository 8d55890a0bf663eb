"""Makes the opening of a turn from what was asked and from the history as it now is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from proxy.protocol.model.calls import result_kind, tools_declared_in
from proxy.protocol.model.ids import Ids, derived_id
from proxy.protocol.model.items import (
    APPROVAL_REQUEST,
    APPROVAL_RESPONSE,
    Entry,
    approval_run_by,
    call_key,
    is_message,
    type_of,
)
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history import history_edits, resending, text_answers, threads, too_large, transcript
from proxy.turn.history.repair import Edit
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.rules import follow_up, needless_results, task, unclear_replies
from proxy.turn.views.response import endpoint_in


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
    # The input is known to repeat nothing, however much it looks like what came before.
    is_input_new: bool = False


@dataclass(frozen=True)
class Opening:
    turn: Turn
    entries: list[Entry]
    ids: Ids
    history: transcript.AgentHistory
    # How many items the agent has not been sent since the last turn.
    new_items: int
    # The requests for approval that the end of its input grants.
    grants: list[str]
    # For a request that starts no work.
    echo: needless_results.Echo | None = None


def opening_of(
    turn: Turn, items: Sequence[Json], referenced: Mapping[str, Entry], past: Past, go_on: str | None = None
) -> Opening:
    """`referenced` has the stored items that `items` name by id. `go_on` is the proxy's instruction to go on."""
    earlier = past.earlier
    last = past.last
    # Only an id that the input brings can be taken already.
    taken = earlier if turn.conversation_id and transcript.names_in(items) else ()
    input_ids = Ids(turn.id if turn.conversation_id else derived_id("in", turn.id, "in"), taken)
    own, edits = transcript.input_entries(items[past.replayed :], earlier, input_ids, referenced, past.is_input_new)
    echo = needless_results.by_the_store([each.shown or {} for each in own] or items[past.replayed :], last, earlier)
    if past.history_digest and not echo:
        echo = needless_results.by_the_history(turn, resending.resolved(items[past.replayed :], referenced))
    for at in range(len(own))[-echo.result_count :] if echo else ():
        if result_kind(shown := own[at].shown or {}):
            own[at] = replace(own[at], sent=None)
            edits.append(("needless_result_dropped", call_key(shown)))

    question_tools = {name for each in (turn, last) if each for name in each.request.options.question_tools}
    turn, replies, answered = text_answers.with_answers(turn, own, earlier, question_tools)
    if not (echo or go_on) and (echo := unclear_replies.asking_again(turn, own, last, earlier)):
        replies = unclear_replies.without_reply(own)
        answered = [("not_taken", "message")] if replies != own else []
    own = replies
    if not turn.answers:
        text_answers.require_no_verdict(turn, resending.resolved(items, referenced))
    if go_on:
        own.append(follow_up.message_entry("continue", derived_id("msg", turn.id, "c"), go_on))

    entries = [*past.rewordings, *own]
    history = transcript.AgentHistory(earlier, entries)
    added = list(takewhile(lambda entry: entry.kind == "input", reversed(earlier)))
    input_tools = tools_declared_in(history.newest(len(history)))
    new = [entry for entry in (*reversed(added), *own) if entry.sent]
    asked = _requests_answered_by(new, [*earlier, *own])
    turn = replace(
        turn,
        request=replace(
            turn.request, input_tools=input_tools, history_digest=past.history_digest, answered_requests=asked
        ),
        parent_id=last.id if last and not turn.conversation_id else None,
        has_large_additions=too_large.may_be_refused(added),
        edits=history_edits.merged({}, [*history.edits, *past.edits, *edits, *answered]),
    )
    grants = _grants_at_end([entry.shown or {} for entry in new])
    return Opening(turn, entries, transcript.output_ids(turn, earlier, own), history, len(new), grants, echo)


def on_thread(
    thread: threads.Thread, given: Sequence[Json], last: Turn | None, earlier: Sequence[Entry]
) -> tuple[list[Json], Past, str | None]:
    """The items, the past and the instruction to go on that a thread's whole history comes to."""
    news = threads.news_in(thread, given, last, earlier)
    past = Past(last, earlier, rewordings=news.rewordings, is_input_new=True)
    if news.cut_at:
        # An agent's session cannot go back, so the turn follows none.
        past = replace(past, last=None, edits=[("history_cut", news.cut_at)])
    return news.items, past, task.continue_text(last, None) if last and not news.items else None


def require_own_request(turn: Turn, asker: Turn, is_certain: bool) -> None:
    """What one agent asked for is granted at no other. Ids repeat, so one alone counts only for the same model."""
    is_other = asker.request.agent_identity != turn.request.agent_identity
    if is_other and (is_certain or _model_of(asker) == _model_of(turn)):
        message = "Another agent asked for this approval, so nothing was run. Leave the answer out, and ask again."
        raise RequestError("pending_request_not_found", message, "input")


def _model_of(turn: Turn) -> object:
    return endpoint_in(turn.request.path) or turn.request.body.get("model")


def _requests_answered_by(new: Sequence[Entry], entries: Sequence[Entry]) -> list[Json]:
    """Each under both of its ids, since a result may name either."""
    replies = takewhile(lambda entry: not is_message(entry.shown or {}, "assistant"), reversed(new))
    keys = {call_key(entry.sent) for entry in replies if entry.sent and type_of(entry.sent) == APPROVAL_RESPONSE}
    found = {
        call_key(item): item
        for entry in (entries if keys else ())
        if entry.shown and entry.sent and type_of(entry.sent) == APPROVAL_REQUEST
        for item in (entry.shown, entry.sent)
        if keys & {call_key(entry.shown), call_key(entry.sent)}
    }
    return list(found.values())


def _grants_at_end(items: Sequence[Json]) -> list[str]:
    """One whose tool has run is only history."""
    replies = list(takewhile(lambda item: not is_message(item, "assistant"), reversed(items)))
    ran = {approval_run_by(item) or (result_kind(item) and call_key(item)) for item in replies}
    grants = (call_key(item) for item in replies if type_of(item) == APPROVAL_RESPONSE and item.get("approve"))
    return [key for key in grants if key not in ran]
