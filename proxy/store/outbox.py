"""Webhooks that are still to be sent. Each is stored by the transaction that causes it. Times are the database's."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from proxy.protocol.wire import jsonio
from proxy.store.codec import UnreadableError, decoding
from proxy.store.database import Database, Session

_SLICE = 1000
_ONE = "receiver = $1 AND id = $2"


@dataclass(frozen=True)
class Hook:
    id: str
    receiver: str
    body: bytes
    # How often sending it has failed.
    attempts: int = 0


async def add(session: Session, turn_id: str, hooks: Sequence[Hook]) -> None:
    seal = session.codec.seal
    await session.insert_many(
        "INSERT INTO hooks (receiver, id, turn_id, created_at, due_at, attempts, body) "
        "VALUES ($1, $2, $3, unix_now(), unix_now(), 0, $4) ON CONFLICT DO NOTHING",
        [(hook.receiver, hook.id, turn_id, seal("hooks.body", (hook.receiver, hook.id), hook.body)) for hook in hooks],
    )


async def forget_metadata(session: Session, turn_ids: list[str]) -> None:
    """The hooks of deleted turns are still sent, but with nothing that a user wrote."""
    for row in await session.fetch("SELECT receiver, id FROM hooks WHERE turn_id = ANY($1)", turn_ids):
        for (body,) in await session.fetch(f"SELECT body FROM hooks WHERE {_ONE}", *row):
            try:
                with decoding("hooks.body", row[1]):
                    event = jsonio.loads(session.codec.unseal("hooks.body", row, body))
                    event["data"]["metadata"] = None
                body = session.codec.seal("hooks.body", row, jsonio.dumps(event))
                await session.fetch(f"UPDATE hooks SET body = $3 WHERE {_ONE}", *row, body)
            except UnreadableError:
                await session.fetch(f"DELETE FROM hooks WHERE {_ONE}", *row)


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
        hooks = []
        for _, hook_id, body, attempts in rows:
            with contextlib.suppress(UnreadableError), decoding("hooks.body", hook_id):
                body = self._database.codec.unseal("hooks.body", (receiver, hook_id), body)
                hooks.append(Hook(hook_id, receiver, body, attempts))
        return hooks

    async def mark_sent(self, hook: Hook) -> None:
        await self._database.fetch(f"DELETE FROM hooks WHERE {_ONE}", hook.receiver, hook.id)

    async def reschedule(self, hook: Hook, delay: float) -> None:
        """Count a failed attempt, and make the hook due again in `delay` seconds."""
        sql = f"UPDATE hooks SET due_at = unix_now() + $3, attempts = $4 WHERE {_ONE}"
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
