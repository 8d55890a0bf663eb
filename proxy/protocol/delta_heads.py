"""Lets a reader of the log know a run of deltas by their first bytes, and so pass them on without parsing."""

from proxy.protocol.wire.jsonio import Json

# No frame begins with it.
NO_HEAD = b"\0"
_KEY = b'"delta":'


def head_of(frame: bytes, event: Json) -> bytes:
    """All of a delta's frame that comes before its text. A frame that begins so is a delta of the same part."""
    if list(event)[-2:] != ["delta", "sequence_number"] or not isinstance(event["delta"], str):
        return NO_HEAD
    return frame[: frame.rindex(_KEY) + len(_KEY)]
