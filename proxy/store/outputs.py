"""Reads a turn's stored output, in slices."""

import asyncio

from proxy.protocol import jsonio
from proxy.protocol.jsonio import Json
from proxy.store import damage, packing, texts
from proxy.store.database import Database, Session
from proxy.store.entries import Entries
from proxy.turn.record import Turn

_SLICE_BYTES = 256 * 1024


async def output_of(database: Database, turn: Turn, value: bytes | None) -> list[Json] | None:
    """`value` is the turn's `output` column. An ended turn that has lost it still has its entries."""
    try:
        if value is not None:
            return await _parsed(database, turn.id, value)
    except packing.DAMAGE as error:
        await _set_aside(database, turn.id, error)
    if not turn.ended:
        return None
    return [each.shown for each in await Entries(database).of_turn(turn.id) if each.kind == "output" and each.shown]


async def _parsed(database: Database, turn_id: str, value: bytes) -> list[Json]:
    items: list[Json] = []
    if not packing.is_packed(value):
        items += jsonio.loads(value)
    else:
        skeleton, start = await packing.inflated(value), 0
        while start < len(skeleton):
            end = skeleton.find(b"\n", start + _SLICE_BYTES) + 1 or len(skeleton)
            for lines in texts.slices(skeleton[start:end].splitlines()):
                [data] = await texts.filled(database, [(turn_id, b"[%b]" % b",".join(lines))])
                items += jsonio.loads(data or b"")
                await asyncio.sleep(0)
            start = end
    if not all(isinstance(item, dict) for item in items):
        raise ValueError("it is no list of items")
    return items


async def _set_aside(database: Database, turn_id: str, error: Exception) -> None:
    async def work(session: Session) -> None:
        await damage.set_aside(session, turn_id, "turns.output", "id = $2", turn_id, error)
        await session.fetch("UPDATE turns SET output = NULL WHERE id = $1", turn_id)

    await database.write(work)
