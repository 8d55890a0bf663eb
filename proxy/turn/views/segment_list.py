"""A turn's segments as clients see them."""

from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.record import Turn

_SHOWN = "reason started_at ended_at outcome status attempts restarts steps usage request_id trace_id".split()


def segments_of(turn: Turn) -> list[Json]:
    """Format 1 only counted segments, so the first ones of a turn that it began are all nulls."""
    unrecorded: list[Json] = [{}] * (turn.segments - len(turn.segment_log))
    return [
        {"index": index, **{key: segment.get(key) for key in _SHOWN}}
        for index, segment in enumerate([*unrecorded, *turn.segment_log], 1)
    ]
