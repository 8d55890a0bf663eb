"""Webhooks that are still to be sent. Each is stored by the transaction that causes it. Times are the database's."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.store.database import Database, Session

_SLICE = 1000


@dataclass(frozen=True)
class Hook:
    id: str
    receiver: str
    body: bytes
    # How often sending it has failed.
    attempts: int = 0


async def add(session: Session, hooks: Sequence[Hook]) -> None:
    await session.insert_many(
        "INSERT INTO hooks (receiver, id, created_at, due_at, attempts, body) "
        "VALUES ($1, $2, unix_now(), unix_now(), $3, $4) ON CONFLICT DO NOTHING",
        [(hook.receiver, hook.id, hook.attempts, hook.body) for hook in hooks],
    )


class Outbox:
    """Hands each due hook to one sender at a time, until one says that it was sent."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def claim(self, receiver: str, limit: int, lease: float) -> list[Hook]:
        """The hooks that have been due longest. Nobody else gets them for `lease` seconds."""
        due = (
            "SELECT ctid FROM hooks WHERE receiver = $1 AND due_at <= (SELECT unix_now()) "
            "ORDER BY due_at LIMIT $2 FOR UPDATE SKIP LOCKED"
        )
        update = f"UPDATE hooks SET due_at = unix_now() + $3 WHERE ctid = ANY(ARRAY({due}))"
        sql = f"{update} RETURNING ord, id, body, attempts"
        rows = sorted(await self._database.fetch(sql, receiver, limit, lease), key=lambda row: row[0])
        return [Hook(row[1], receiver, row[2], row[3]) for row in rows]

    async def mark_sent(self, hook: Hook) -> None:
        await self._database.fetch("DELETE FROM hooks WHERE receiver = $1 AND id = $2", hook.receiver, hook.id)

    async def reschedule(self, hook: Hook, delay: float) -> None:
        """Count a failed attempt, and make the hook due again in `delay` seconds."""
        sql = "UPDATE hooks SET due_at = unix_now() + $3, attempts = $4 WHERE receiver = $1 AND id = $2"
        await self._database.fetch(sql, hook.receiver, hook.id, delay, hook.attempts + 1)

    async def next_due_in(self, receiver: str) -> float | None:
        """Seconds until `claim` would give something, or None if nothing waits."""
        sql = "SELECT due_at - unix_now() FROM hooks WHERE receiver = $1 ORDER BY due_at LIMIT 1"
        rows = await self._database.fetch(sql, receiver)
        return max(0.0, rows[0][0]) if rows else None

    async def count_waiting(self) -> dict[str, int]:
        rows = await self._database.fetch("SELECT receiver, count(*) FROM hooks GROUP BY receiver")
        return {row[0]: row[1] for row in rows}

    async def drop(self, older_than: float, keep: int) -> dict[str, int]:
        """Give up hooks past an age in seconds, and all but each receiver's newest `keep`. Counts them by receiver."""
        sql = (
            "DELETE FROM hooks WHERE ctid = ANY(ARRAY(SELECT ctid FROM hooks WHERE receiver = $1 "
            f"AND (created_at < unix_now() - $2 OR ord <= $3) LIMIT {_SLICE})) RETURNING 1"
        )
        dropped: dict[str, int] = {}
        for receiver in await self.count_waiting():
            past = "SELECT ord FROM hooks WHERE receiver = $1 ORDER BY ord DESC LIMIT 1 OFFSET $2"
            edge = await self._database.fetch(past, receiver, keep)
            while rows := await self._database.fetch(sql, receiver, older_than, edge[0][0] if edge else 0):
                dropped[receiver] = dropped.get(receiver, 0) + len(rows)
        return dropped
