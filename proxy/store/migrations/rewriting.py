"""Rewrites the rows of formats 1 and 2, a slice at a time, so that no other code meets an old form."""

import contextlib
from collections.abc import Sequence

from proxy.config.agent_identity import identity_of
from proxy.config.route import Route
from proxy.protocol.model.items import Entry
from proxy.protocol.model.revisions import with_revisions
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.store import item_hashes, labels, outbox, packing, texts, usage
from proxy.store.codec import SEALED, Codec, UnreadableError, decoding
from proxy.store.database import Session, update
from proxy.store.entries import Entries
from proxy.store.records import Records
from proxy.store.resealing import resealed, slices_of
from proxy.turn.history import recognition
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import turn_from_json


class Unsealed(Codec):
    """Values as formats 1 and 2 have them."""

    def seal(self, column: str, row: Sequence[object], data: bytes | memoryview) -> bytes:
        return bytes(data)

    def unseal(self, column: str, row: Sequence[object], value: bytes) -> bytes:
        return value


async def rewrite(session: Session, routes: Sequence[Route]) -> None:
    """A value that cannot be decoded keeps its bytes, and is reported to whoever reads it."""
    async for rows in slices_of(session, "hooks", ["ord"], ["body"]):
        for number, body in rows:
            with contextlib.suppress(UnreadableError), decoding("hooks.body", str(number)):
                await update(session, "hooks", "ord", number, {"turn_id": jsonio.loads(body)["data"]["id"]})
    await _hash_items(session)
    for table in SEALED.keys() - {"turns"}:
        async for sql, rows in resealed(session, table, Unsealed()):
            await session.insert_many(sql, rows)
    gone = await session.fetch("SELECT DISTINCT turn_id FROM hooks WHERE turn_id NOT IN (SELECT id FROM turns)")
    await outbox.forget_metadata(session, [row[0] for row in gone])
    async for rows in slices_of(session, "turns", ["ord", "id"], ["record", "request", "output"]):
        for _, turn_id, record, request, output in rows:
            with contextlib.suppress(UnreadableError), decoding("turns.record", turn_id):
                await _rewrite_turn(session, routes, jsonio.loads(record), jsonio.loads(request), output)


async def _hash_items(session: Session) -> None:
    """Ids are short, so an item's long strings can stay names."""
    async for rows in slices_of(session, "entries", ["ord"], ["conversation_id", "item_id", "kind", "shown", "sent"]):
        hashes = []
        for number, conversation_id, item_id, kind, shown, sent in rows:
            if conversation_id and item_id:
                entry = Entry(kind, {"id": item_id}, None)
                with contextlib.suppress(UnreadableError), decoding("entries", conversation_id):
                    both = (shown, packing.skeleton_of_sent(kind, shown, sent or b""))
                    shown, sent = (jsonio.loads(each.replace(texts.MARK, b"") or b"{}") for each in both)
                    entry = Entry(kind, shown | {"id": item_id}, {**sent})
                hashes.append((*item_hashes.of_entry(conversation_id, entry), number))
        await session.insert_many("UPDATE entries SET id_hash = $1, call_hash = $2 WHERE ord = $3", hashes)


async def _rewrite_turn(
    session: Session, routes: Sequence[Route], record: Json, request: Json, output: bytes | None
) -> None:
    record["planned"] = record.pop("leg")
    # Format 1 only counted its segments.
    recorded = record.get("segment_log", [])
    record["segment_log"] = [{}] * (record["segments"] - len(recorded)) + recorded
    if record["holder"]:
        # Its holder may only be frozen, and must not wake to write the old form.
        record["epoch"] += 1
    _bind_to_agent(request, routes)
    text_digest = await _key_for_recognition(Entries(session), record, request)
    turn = turn_from_json(record, request)
    records = Records(session.codec)
    columns = records.fixed(turn) | records.changing(turn) | {"text_digest": text_digest}
    # The record does not know that its events have expired, or that its reply was delivered.
    del columns["stage"], columns["digest"]
    with contextlib.suppress(UnreadableError), decoding("turns.output", turn.id):
        if output and packing.is_packed(output):
            columns["output"] = session.codec.seal("turns.output", (turn.id,), output)
        elif output:
            rows = packing.Rows(session.codec)
            rows.add_output(turn.id, jsonio.loads(output))
            await rows.insert(session)
            columns |= rows.output_columns
    await update(session, "turns", "id", turn.id, columns)
    await labels.add(session, turn)
    if turn.ended and turn.segments:
        await usage.log(session, turn)


def _bind_to_agent(request: Json, routes: Sequence[Route]) -> None:
    """Only its route's name and kind were stored. If those no longer fit, it is bound to none and goes to no agent."""
    for route in routes:
        is_same = (route.name, route.agent) == (request["route"], request.get("agent", "supervisor"))
        if is_same and (route.credentials == "forward" or not request["needs_caller"]):
            request["agent_identity"] = identity_of(route, request["path"], request["body"])


async def _key_for_recognition(entries: Entries, record: Json, request: Json) -> str | None:
    """The history as its client had it is gone, so the key has only its length. It names no user headers."""
    if not (request.pop("history_digest", "") and request["store"]):
        return None
    try:
        inputs = [each.shown for each in await entries.up_to(record["id"]) if each.kind == "input" and each.shown]
        own = with_revisions(await entries.of_turn(record["id"]))
    except RequestError:
        # Its history is no longer whole.
        return None
    request["history_digest"] = recognition.length_of(inputs)
    output = [each.shown for each in own if each.kind == "output" and each.shown]
    return recognition.digest_at_end(turn_from_json(record, request), output)
