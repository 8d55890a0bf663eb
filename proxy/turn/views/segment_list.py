"""A turn's segments as clients see them."""

from typing_extensions import TypedDict

from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.record import Reason, Turn


class Segment(TypedDict):
    """One request to the agent. Null is what is not known yet, or was not reported or recorded.

    The reasons `step` and `end` are a steer's. `restarts` counts how often the agent began the run again. `outcome` is
    `completed`, `checkpoint`, `steered`, `unsent` or a failure's code, and `detail` then has the start of its cause.
    """

    index: int
    reason: Reason | None
    started_at: float | None
    ended_at: float | None
    outcome: str | None
    detail: str | None
    status: int | None
    attempts: int | None
    restarts: int | None
    steps: int | None
    usage: Json | None
    request_id: str | None
    trace_id: str | None


def segments_of(turn: Turn) -> list[Json]:
    return [
        {key: segment.get(key) for key in Segment.__annotations__} | {"index": index}
        for index, segment in enumerate(turn.segment_log, 1)
    ]
