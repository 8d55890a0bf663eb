"""Finds turns by something other than their id."""

from proxy.store.database import Database
from proxy.store.records import Stored
from proxy.store.turns import Turns


class Lookups:
    """No turn is given with its output."""

    def __init__(self, database: Database, turns: Turns) -> None:
        self._database = database
        self._turns = turns

    async def with_key(self, owner: str, key: str) -> Stored | None:
        return await self._one("SELECT id FROM turns WHERE owner = $1 AND idempotency_key = $2", owner, key)

    async def with_text_digest(self, owners: list[str], digest: str) -> Stored | None:
        """The newest kept turn of these owners that ended with this digest."""
        newest = "SELECT ord FROM turns WHERE text_digest = $1 AND owner = ids.value AND ephemeral = 0"
        of_all = f"SELECT max(({newest} ORDER BY ord DESC LIMIT 1)) FROM unnest($2::text[]) AS ids (value)"
        return await self._one(f"SELECT id FROM turns WHERE ord = ({of_all})", digest, owners)

    async def running_with_digest(self, owner: str, digest: str) -> list[str]:
        # The `||` keeps the planner off the owner's index, which lists ended turns too.
        sql = "SELECT id FROM turns WHERE stage = 'held' AND digest = $1 AND owner || '' = $2"
        return await self._ids(sql, digest, owner)

    async def children_of(self, turn_id: str, limit: int) -> list[str]:
        """Some of the turns that were built on this one."""
        return await self._ids("SELECT id FROM turns WHERE parent_id = $1 LIMIT $2", turn_id, limit)

    async def _ids(self, sql: str, *args: object) -> list[str]:
        return [row[0] for row in await self._database.fetch(sql, *args)]

    async def _one(self, sql: str, *args: object) -> Stored | None:
        ids = await self._ids(sql, *args)
        return await self._turns.get(ids[0], output=False) if ids else None
