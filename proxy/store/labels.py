"""What a turn can be searched by. Only digests are stored, so a search works on an encrypted store too."""

from collections.abc import Iterable

from proxy.protocol.wire.jsonio import as_text
from proxy.store.database import Reader, Session
from proxy.turn.model.record import Turn

MAX_METADATA_KEYS = 64

# The name of a filter, and a value.
Label = tuple[str, str]

_INSERT = "INSERT INTO labels SELECT id, $2, owner, created_at, ord FROM turns WHERE id = $1 ON CONFLICT DO NOTHING"
# As the table of turns, but in the order of a label's index. SQLite keeps the order of a CROSS JOIN.
LABELLED = """(
    SELECT labels.digest AS label, labels.owner, labels.created_at, labels.ord,
        id, state, stage, route, code, owner_name, ephemeral
    FROM labels CROSS JOIN turns WHERE turns.ord = labels.ord AND turns.id = labels.turn_id
) AS turns"""


def of_request(turn: Turn) -> set[Label]:
    body = turn.request.body
    metadata = body.get("metadata")
    pairs = list(metadata.items())[:MAX_METADATA_KEYS] if isinstance(metadata, dict) else []
    given = [
        ("conversation", turn.conversation_id),
        ("user", body.get("user")),
        ("user", body.get("safety_identifier")),
        ("request_id", turn.request.headers.get("x-request-id")),
        *((f"metadata[{key}]", value) for key, value in pairs),
    ]
    return {(name, as_text(value)) for name, value in given if isinstance(value, str | int | float)}


def of_segments(turn: Turn) -> set[Label]:
    return {("request_id", each["request_id"]) for each in turn.segment_log if each.get("request_id")}


def digest_of(reader: Reader, label: Label) -> str:
    return reader.codec.digest(ascii(label))


async def add(session: Session, turn: Turn, labels: Iterable[Label] | None = None) -> None:
    """All that the turn has, unless some are named."""
    labels = of_request(turn) | of_segments(turn) if labels is None else labels
    await session.insert_many(_INSERT, [(turn.id, digest_of(session, each)) for each in labels])
