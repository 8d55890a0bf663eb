"""The kinds of agent that a route can name, and the settings that each has no use for."""

from typing import Literal

AgentKind = Literal["supervisor", "background", "durable", "genie"]

_TIME_LIMIT = ("on_time_limit", "time_limit_pattern")
_CHECKPOINTS = ("long_task", "history_key")

UNUSABLE: dict[AgentKind, tuple[str, ...]] = {
    "supervisor": (),
    "background": _TIME_LIMIT,
    "durable": (*_TIME_LIMIT, *_CHECKPOINTS, "endpoint"),
    "genie": (*_TIME_LIMIT, *_CHECKPOINTS, "on_overflow", "approvals", "question_tools"),
}
