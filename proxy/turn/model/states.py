"""The states of a turn, as clients see them."""

from typing import Literal, get_args

State = Literal["queued", "running", "waiting", "completed", "incomplete", "failed", "cancelled"]
WaitingFor = Literal["answers", "agent", "credential"]

UNFINISHED = ("queued", "running", "waiting")
STATES: tuple[State, ...] = get_args(State)


def status_in(state: State) -> str:
    """A Response's `status`."""
    return "in_progress" if state in ("running", "waiting") else state
