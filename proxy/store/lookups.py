"""Finds turns by something other than their id."""

from collections.abc import Sequence

from proxy.store.database import Database
from proxy.store.records import AWAITED, FINISHED, WITHDRAWN, Stored
from proxy.store.turns import Turns
from proxy.turn.model.record import Turn


class Lookups:
    """No turn is given with its output."""

    def __init__(self, database: Database, turns: Turns) -> None:
        self._database = database
        self._turns = turns
        self._keyed = database.codec.keyed

    async def with_key(self, owner: str, key: str) -> Stored | None:
        ids = await self._ids("SELECT id FROM turns WHERE owner = $1 AND idempotency_key = $2", owner, self._keyed(key))
        return await self._turns.get(ids[0], output=False) if ids else None

    async def with_output(self, owner: str, item_id: str) -> Stored | None:
        """The owner's newest turn whose agent sent an item with this id."""
        sql = (
            "SELECT turn_id FROM entries JOIN turns ON turns.id = turn_id "
            "WHERE item_id = $1 AND kind = 'output' AND owner || '' = $2 ORDER BY entries.ord DESC LIMIT 1"
        )
        ids = await self._ids(sql, item_id, owner) if item_id.isprintable() else ()
        return await self._turns.get(ids[0], output=False) if ids else None

    async def makers_of(self, owners: list[str], item_ids: list[str], limit: int) -> list[tuple[str, str]]:
        """Pairs of one of these ids and a kept turn whose agent sent an item with it."""
        sql = (
            "SELECT item_id, turn_id FROM entries JOIN turns ON turns.id = turn_id "
            "WHERE item_id = ANY($1) AND kind = 'output' AND owner || '' = ANY($2) AND ephemeral = 0 LIMIT $3"
        )
        return [(row[0], row[1]) for row in await self._database.fetch(sql, item_ids, owners, limit)]

    async def with_keys(self, beginnings: Sequence[str], limit: int) -> list[str]:
        """Some of the turns whose key for recognition begins with one of these. A key has only hex digits."""
        sql = "SELECT id FROM turns WHERE text_digest >= $1 AND text_digest < $2 LIMIT $3"
        keyed = map(self._keyed, beginnings)
        return [turn_id for each in keyed for turn_id in await self._ids(sql, each, f"{each}g", limit)]

    async def undelivered(self, owner: str, digest: str, ended_after: float) -> list[str]:
        """The turns of this request whose reply has not gone out, newest first."""
        # The `||` keeps the planner off the owner's index, which lists every turn.
        same = "digest = $1 AND digest <> '' AND owner || '' = $2"
        sql = f"SELECT id FROM turns WHERE {same} AND (NOT {FINISHED} OR since > $3) ORDER BY ord DESC LIMIT 1000"
        return await self._ids(sql, self._keyed(digest), owner, ended_after)

    async def was_dropped(self, owner: str, digest: str) -> bool:
        """Whether a `store: false` turn with this idempotency key, or this undelivered request, was here lately."""
        sql = "SELECT 1 FROM dropped WHERE digest = $1 AND owner = $2 AND until > unix_now() LIMIT 1"
        return bool(await self._ids(sql, self._keyed(digest), owner))

    async def note_delivered(self, turn_id: str) -> None:
        await self._database.fetch("UPDATE turns SET digest = '' WHERE id = $1", turn_id)

    async def answer_to(self, turn_id: str) -> str | None:
        """The turn that answered this one's request in text. It may have been deleted since."""
        return next(iter(await self._ids("SELECT answered_by FROM turns WHERE id = $1", turn_id)), None)

    async def has_successor(self, turn: Turn) -> bool:
        """Whether a turn was built on this one, or followed it in its conversation."""
        later = "conversation_id = $2 AND unbegun = 0 AND ord > (SELECT ord FROM turns WHERE id = $1)"
        sql = f"SELECT id FROM turns WHERE parent_id = $1 UNION ALL SELECT id FROM turns WHERE {later} LIMIT 1"
        return bool(await self._ids(sql, turn.id, turn.conversation_id))

    async def first_in_queues(self, but: list[str]) -> list[str]:
        """The queued turns that no unfinished turn of their conversation comes before."""
        ahead = f"FROM turns WHERE conversation_id = own.conversation_id AND NOT {FINISHED} AND ord < own.ord"
        sql = f"SELECT id FROM turns AS own WHERE stage = 'queued' AND NOT EXISTS (SELECT 1 {ahead})"
        return await self._ids(f"{sql} AND NOT id = ANY($1) LIMIT 1000", but)

    async def before_in_queue(self, turn: Turn) -> str | None:
        """The newest earlier turn of its conversation that was not withdrawn."""
        earlier = f"conversation_id = $2 AND ord < (SELECT ord FROM turns WHERE id = $1) AND unbegun <> {WITHDRAWN}"
        sql = f"SELECT id FROM turns WHERE {earlier} ORDER BY ord DESC LIMIT 1"
        return next(iter(await self._ids(sql, turn.id, turn.conversation_id)), None)

    async def is_awaited(self, turn_id: str) -> bool:
        return bool(await self._ids(f"SELECT id FROM turns WHERE id = $1 AND {AWAITED}", turn_id))

    async def stages_of(self, turn_ids: list[str]) -> dict[str, str]:
        rows = await self._database.fetch("SELECT id, stage FROM turns WHERE id = ANY($1)", turn_ids)
        return {row[0]: row[1] for row in rows}

    async def _ids(self, sql: str, *args: object) -> list[str]:
        return [row[0] for row in await self._database.fetch(sql, *args)]
