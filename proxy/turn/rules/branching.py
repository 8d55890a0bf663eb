"""A second turn on the same history. It may say something else, but may not decide again or share a session."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from proxy.protocol.model.items import APPROVAL_RESPONSE, is_message, type_of
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history import decisions, text_answers
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.rules.opening import Opening


def repeats_last(last: Turn, items: Sequence[Json]) -> bool:
    """Whether a conversation's new input is the answer that began its last turn. Raises if it contradicts that."""
    if not (last.answers and last.decisions):
        return False
    asks_anew = last.pending if last.ended else ()
    verdict, code = text_answers.verdict_in(items[0]) if len(items) == 1 else (None, "")
    if verdict:
        again = dict.fromkeys(last.decisions, verdict == "approve")
        is_for_it = last.answers.endswith(code) if code else not asks_anew
    else:
        again = decisions.made_in(items)
        open_ids = {key for each in asks_anew for key in (each.id, each.agent_id)}
        is_for_it = 0 < len(again) == len(items) and again.keys() <= last.decisions.keys() - open_ids
    if is_for_it:
        decisions.require_same(last.decisions, again)
    return is_for_it


def repeats_first(opening: Opening, first: Turn | None) -> bool:
    """For a request that has an answer. `first` gave that, and is None if it has been deleted."""
    again = opening.turn.decisions
    if first and first.pending and not first.segments and (again or opening.echo):
        raise RequestError("already_answered", f"This request was asked again by {first.id}. Answer it there.")
    if again and first and first.decisions:
        decisions.require_same(first.decisions, again)
        has_message = any(entry.sent and is_message(entry.shown or {}, "user") for entry in opening.entries)
        digest = opening.turn.request.history_digest
        if has_message and not (digest and digest == first.request.history_digest):
            # The first turn would be no reply to that message.
            raise RequestError("already_answered", f"This request was answered already. Go on from {first.id}.")
    elif again:
        raise decisions.already("denied" if first else "answered")
    elif opening.echo:
        # It would ask again for what has been decided.
        raise RequestError("already_answered", "That turn's request was answered already. Go on from the answer.")
    return bool(again)


def answers_kept_of(first: Turn, new: Sequence[Json], history_digest: str) -> int:
    """An app may keep its answers, but nothing of the turn that they began. Then this many `new` items are those."""
    answers = list(takewhile(lambda item: type_of(item) == APPROVAL_RESPONSE, new))
    goes_on = first.ended and len(answers) < len(new) and history_digest != first.request.history_digest
    return len(answers) if goes_on and decisions.made_in(answers) == first.decisions else 0


def claiming(turn: Turn, is_answered: bool, generates: bool) -> Turn:
    """One that decides nothing may branch off, or leave the answer to a later turn."""
    return replace(turn, answers=None) if is_answered or not (generates or turn.decisions) else turn


def may_fork_session(turn: Turn, last: Turn) -> bool:
    """A session cannot branch. If `last` has a successor, this turn needs a new one."""
    return bool(last.agent_session and turn.parent_id)
