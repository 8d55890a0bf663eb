"""Reads a turn's stored output, in slices."""

import asyncio
from dataclasses import dataclass

from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.store import damage, packing, texts
from proxy.store.database import Database, Session
from proxy.store.entries import Entries
from proxy.store.sharing import LARGE_BYTES, Shared
from proxy.turn.model.record import Turn

_SLICE_BYTES = 256 * 1024


@dataclass(frozen=True)
class _Output:
    items: list[Json] | None


class Outputs:
    """Owns the large outputs that requests are still sending."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._large: Shared[_Output] = Shared()

    async def of(self, turn: Turn, value: bytes | None, size: int | None) -> list[Json] | None:
        """`value` and `size` are the turn's columns. An ended turn that has lost its output still has its entries."""

        async def load() -> _Output:
            return _Output(await _items_of(self._database, turn, value))

        if (size or 0) <= LARGE_BYTES:
            return (await load()).items
        output = await self._large.get((turn.id, turn.epoch, turn.next_sequence), load)
        task = asyncio.current_task()
        assert output and task
        # A request's task ends once its reply is sent, and until then it keeps the output for others to share.
        task.add_done_callback(lambda _: output)
        return output.items


async def _items_of(database: Database, turn: Turn, value: bytes | None) -> list[Json] | None:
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
        skeleton = await packing.inflated(value)
        start = 0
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
