"""What the proxy keeps of the agent's own Response."""

from proxy.protocol.model import dialect
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json

# Both are part of a turn's record, which is written again at every change.
MAX_RESPONSE_BYTES = 2**20
MAX_USAGE_BYTES = 2**16

SIDE_KEYS = ("custom_outputs", dialect.PLATFORM_OUTPUT)
# These describe the whole turn, of which the agent saw one segment.
_OWNED = frozenset(
    (
        *SIDE_KEYS,
        "id",
        "object",
        "created_at",
        "completed_at",
        "status",
        "output",
        "output_text",
        "error",
        "incomplete_details",
        "usage",
        "previous_response_id",
        "conversation",
        "store",
        "background",
        "longtask",
    )
)


def passing_fields(response: Json) -> Json:
    """The fields that the proxy does not own. Past the limit, the largest are left out."""
    fields = {key: value for key, value in response.items() if key not in _OWNED}
    sizes = {key: len(jsonio.dumps({key: value})) for key, value in fields.items()}
    excess = sum(sizes.values()) - MAX_RESPONSE_BYTES
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess <= 0:
            break
        del fields[key]
        excess -= sizes[key]
    return fields
