"""Reads a turn's stored output, in slices."""

import asyncio
from dataclasses import dataclass

from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.store import packing, paging, texts
from proxy.store.codec import decoding
from proxy.store.database import Database
from proxy.store.entries import Entries
from proxy.store.sharing import LARGE_BYTES, Shared
from proxy.turn.model.record import Turn

_SLICE_BYTES = 256 * 1024


@dataclass(frozen=True)
class _Output:
    items: list[Json]


class Outputs:
    """Owns the large outputs that requests are still sending."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._large: Shared[_Output] = Shared()

    async def of(self, turn: Turn, value: bytes | None, size: int | None) -> list[Json] | None:
        """`value` and `size` are the turn's columns. A turn that ended with no stored output still has its entries."""
        if value is None:
            if not turn.ended:
                return None
            entries = await Entries(self._database).of_turn(turn.id)
            return [each.shown for each in entries if each.kind == "output" and each.shown]
        if (size or 0) <= LARGE_BYTES:
            return (await self._parsed(turn.id, value)).items
        output = await self._large.get((turn.id, turn.epoch, turn.next_sequence), lambda: self._parsed(turn.id, value))
        task = asyncio.current_task()
        assert task
        # A request's task ends once its reply is sent, and until then it keeps the output for others to share.
        task.add_done_callback(lambda _: output)
        return output.items

    async def _parsed(self, turn_id: str, value: bytes) -> _Output:
        items: list[Json] = []
        with decoding("turns.output", turn_id):
            skeleton = await packing.inflated(self._database.codec.unseal("turns.output", (turn_id,), value))
            start = 0
            while start < len(skeleton):
                end = skeleton.find(b"\n", start + _SLICE_BYTES) + 1 or len(skeleton)
                for lines in paging.slices(skeleton[start:end].splitlines(), texts.filled_size):
                    [data] = await texts.filled(self._database, [(turn_id, b"[%b]" % b",".join(lines))])
                    items += jsonio.loads(data)
                    await asyncio.sleep(0)
                start = end
        return _Output(items)
