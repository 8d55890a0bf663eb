"""Which instances are alive, which turns need one, and who was seen following a turn."""

from proxy.store.database import Database, StoreUnavailableError
from proxy.store.records import FINISHED, Records

_MOST_AT_ONCE = 200
_WATCHED = f"(ephemeral = 1 OR NOT {FINISHED})"
_RENEW = """
INSERT INTO instances VALUES ($1, unix_now(), $2) ON CONFLICT (id) DO UPDATE SET renewed_at = unix_now(), key_ids = $2
RETURNING (SELECT count(*) FROM keys WHERE NOT keys.id = ANY($3))
"""


class Leases:
    def __init__(self, database: Database, records: Records) -> None:
        self._database = database
        self._given_up = records.given_up

    async def renew(self, instance: str) -> None:
        key_ids = self._database.codec.key_ids
        if (await self._database.fetch_first(_RENEW, instance, " ".join(key_ids), key_ids))[0][0]:
            raise StoreUnavailableError("it is now encrypted with a key that this instance does not have")

    async def enrol_holders(self) -> None:
        """Give a lease, which can then run out, to a holder that died before it renewed or after it was forgotten."""
        await self._database.fetch(
            "INSERT INTO instances (id, renewed_at) SELECT holder, unix_now() FROM turns "
            "WHERE holder IS NOT NULL AND holder NOT IN (SELECT id FROM instances) "
            "GROUP BY holder ORDER BY holder ON CONFLICT DO NOTHING"
        )

    async def give_up(self, instance: str) -> None:
        """Let the lease run out now, so that any turn still in this instance's name is taken at once."""
        await self._database.fetch("UPDATE instances SET renewed_at = 0 WHERE id = $1", instance)

    async def held_by(self, instance: str) -> dict[str, int]:
        """The epoch of each turn that the store says this instance holds."""
        rows = await self._database.fetch("SELECT id, epoch FROM turns WHERE holder = $1", instance)
        return {row[0]: row[1] for row in rows}

    async def nudged(self, instance: str) -> list[str]:
        rows = await self._database.fetch("SELECT id FROM turns WHERE holder = $1 AND nudged = 1", instance)
        return [row[0] for row in rows]

    async def handed_over(self) -> dict[str, int]:
        return await self._epochs("stage = 'free'")

    async def waited_too_long(self, since: float) -> dict[str, int]:
        return await self._epochs("stage = 'credential' AND since < $1", since)

    async def waiting_for_credential(self, after: float, up_to: float) -> list[str]:
        """The turns that began to wait in this span of time."""
        sql = "SELECT id FROM turns WHERE stage = 'credential' AND since > $1 AND since <= $2"
        return [row[0] for row in await self._database.fetch(sql, after, up_to)]

    async def waiting_for_credential_of(self, owners: list[str]) -> list[str]:
        # Spelled for the index of each owner's unfinished turns. The `||` keeps the planner off that of stages.
        sql = f"SELECT id FROM turns WHERE owner = ANY($1) AND NOT {FINISHED} AND stage || '' = 'credential'"
        return [row[0] for row in await self._database.fetch(sql, owners)]

    async def orphaned(self, instance: str, lease: float) -> dict[str, int]:
        """Turns of other instances that have not renewed for `lease` seconds."""
        dead = await self._database.fetch(
            "SELECT id FROM instances WHERE id <> $1 AND renewed_at <= unix_now() - $2", instance, lease
        )
        return await self._epochs("holder = ANY($1)", [row[0] for row in dead]) if dead else {}

    async def of_the_dead(self) -> dict[str, int]:
        """Turns of instances whose process has ended. Their leases run out at once."""
        if not (dead := await self._database.dead_instances()):
            return {}
        living = await self._database.fetch("SELECT id FROM instances WHERE id = ANY($1) AND renewed_at > 0", dead)
        for row in living:
            await self.give_up(row[0])
        return await self._epochs("holder = ANY($1)", dead)

    async def count_waiting(self) -> int:
        rows = await self._database.fetch("SELECT count(*) FROM turns WHERE stage IN ('answers', 'credential')")
        return int(rows[0][0])

    async def saw(self, turn_ids: list[str]) -> None:
        """Nothing depends on the readers of a stored turn that has ended, so those get no row."""
        await self._database.fetch(
            f"INSERT INTO presence SELECT id, unix_now() FROM turns WHERE id = ANY($1) AND {_WATCHED} ORDER BY id "
            "ON CONFLICT (turn_id) DO UPDATE SET seen_at = unix_now()",
            turn_ids,
        )

    async def last_seen_ago(self, turn_id: str) -> float | None:
        rows = await self._database.fetch("SELECT unix_now() - seen_at FROM presence WHERE turn_id = $1", turn_id)
        return rows[0][0] if rows else None

    async def _epochs(self, condition: str, *args: object) -> dict[str, int]:
        """Turns that cannot be read are left out, or they would stand in the way of the rest."""
        sql = f"SELECT id, epoch FROM turns WHERE {condition} AND NOT id = ANY(${len(args) + 1}) LIMIT {_MOST_AT_ONCE}"
        return {row[0]: row[1] for row in await self._database.fetch(sql, *args, list(self._given_up))}
