"""A steer's life: pending, then reading while a follow-up carries it, then read, withdrawn or returned."""

from dataclasses import replace

from proxy.protocol.model.events import notice
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Steer, SteerAt, Turn
from proxy.turn.model.record_change import Change

MAX_PENDING_BYTES = 64 * 1024
MAX_STEERS = 256


def in_state(turn: Turn, state: str) -> Steer | None:
    return next((steer for steer in reversed(turn.steering) if steer.state == state), None)


def with_key(turn: Turn, key: str) -> Steer:
    """A retry's key is in none, and means the newest."""
    return next((steer for steer in turn.steering if key in steer.keys), turn.steering[-1])


def with_id(turn: Turn, steer_id: str) -> Steer:
    for steer in turn.steering:
        if steer.id == steer_id:
            return steer
    raise RequestError("steer_not_found", "This turn has no steer with that id.")


def offer(turn: Turn, new_id: str, text: str, at: SteerAt | None, key: str, digest: str, now: float = 0.0) -> Turn:
    """Accept text as the pending steer, or as more of it. The same key again changes nothing."""
    for steer in turn.steering:
        if key in steer.keys:
            if steer.keys[key] != digest:
                raise RequestError("idempotency_conflict", "This Idempotency-Key was used for another steer.")
            return turn
    if turn.ended or turn.stop:
        raise RequestError("turn_not_running", "The turn has ended. Send the text as a new message.")
    if turn.state != "running":
        waits_for = turn.waiting_for or "the turn before it"
        raise RequestError("turn_waiting", f"The turn is waiting for: {waits_for}. It takes no steer now.")
    at = (at or turn.request.options.steer_at) if turn.request.can_cut else "checkpoint"
    steer = Steer(new_id, text, at, keys={key: digest}, offered_at=now)
    if earlier := in_state(turn, "pending"):
        sooner: SteerAt = "step" if "step" in (earlier.at, steer.at) else "checkpoint"
        steer = Steer(earlier.id, f"{earlier.text}\n{text}", sooner, keys=earlier.keys | steer.keys, offered_at=now)
    elif len(turn.steering) >= MAX_STEERS:
        raise RequestError("steer_too_large", f"A turn takes at most {MAX_STEERS} steers.")
    if len(steer.text.encode(errors="replace")) > MAX_PENDING_BYTES:
        raise RequestError("steer_too_large", "A pending steer holds at most 64 KiB of text.", "input")
    return replace(_put(turn, steer), nudged=True)


def withdraw(turn: Turn, steer_id: str) -> Turn:
    steer = with_id(turn, steer_id)
    if steer.state in ("reading", "read"):
        raise RequestError("steering_already_read", "The agent has already been sent this steer.")
    if steer.state != "pending":
        return turn
    return replace(_put(turn, replace(steer, state="withdrawn", announced=False)), nudged=True)


def take(change: Change) -> bool:
    """From here the pending steer can be neither joined nor withdrawn."""
    steer = in_state(change.turn, "pending")
    if steer:
        change.turn = _put(change.turn, replace(steer, state="reading"))
    return steer is not None


def confirm(change: Change) -> None:
    if steer := in_state(change.turn, "reading"):
        change.turn = _put(change.turn, replace(steer, state="read"))


def defer(change: Change) -> None:
    """The agent could not be stopped for the pending steer."""
    if (steer := in_state(change.turn, "pending")) and steer.at == "step":
        change.turn = _put(change.turn, replace(steer, at="checkpoint", announced=False))


def hand_back(change: Change, states: tuple[str, ...] = ("reading", "pending")) -> None:
    for steer in change.turn.steering:
        if steer.state in states:
            change.turn = _put(change.turn, replace(steer, state="returned", announced=False))
    announce(change)


def announce(change: Change) -> None:
    for steer in change.turn.steering:
        if not steer.announced:
            change.events.append(notice(f"steer_{steer.state}", **steer.view()))
            change.turn = _put(change.turn, replace(steer, announced=True))


def _put(turn: Turn, steer: Steer) -> Turn:
    steers = {each.id: each for each in turn.steering} | {steer.id: steer}
    return replace(turn, steering=tuple(steers.values()))
