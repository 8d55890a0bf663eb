"""The states of a turn and the moves between them."""

from typing import Literal

State = Literal["running", "waiting", "completed", "incomplete", "failed", "cancelled"]
WaitingFor = Literal["answers", "agent", "credential"]

TRANSITIONS: dict[State, tuple[State, ...]] = {
    "running": ("running", "waiting", "completed", "incomplete", "failed", "cancelled"),
    "waiting": ("running", "waiting", "incomplete", "failed", "cancelled"),
    "completed": (),
    "incomplete": (),
    "failed": (),
    "cancelled": (),
}
UNFINISHED = tuple(state for state, onward in TRANSITIONS.items() if onward)
