"""The states of a turn, as clients see them."""

from typing import Literal, get_args

State = Literal["running", "waiting", "completed", "incomplete", "failed", "cancelled"]
WaitingFor = Literal["answers", "agent", "credential"]

UNFINISHED = ("running", "waiting")
STATES: tuple[State, ...] = get_args(State)
