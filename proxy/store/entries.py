"""The items of turns and conversations. Each is stored once, with the turn that made it."""

from dataclasses import dataclass

from proxy.protocol import jsonio
from proxy.protocol.items import Entry
from proxy.protocol.jsonio import Json
from proxy.store.database import Batch, Database, Row, Session
from proxy.store.paging import Page, PageQuery, fetch_page
from proxy.turn.errors import RequestError

INSERT = (
    "INSERT INTO entries (turn_id, position, conversation_id, kind, item_id, shown, sent) "
    "VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING"
)
_SELECT = "SELECT kind, shown, sent FROM entries"
_ANCESTORS = """
WITH RECURSIVE chain (id, parent_id, conversation_id, depth) AS (
    SELECT id, parent_id, conversation_id, 0 FROM turns WHERE id = $1
    UNION ALL
    SELECT turns.id, turns.parent_id, turns.conversation_id, depth + 1
    FROM turns JOIN chain ON turns.id = chain.parent_id
)
SELECT id, parent_id, conversation_id FROM chain ORDER BY depth DESC
"""


@dataclass(frozen=True)
class Listed:
    item: Json
    kind: str
    turn_id: str


def rows_of(batch: Batch) -> list[Row]:
    return [
        (
            batch.turn_id,
            position,
            batch.conversation_id,
            entry.kind,
            entry.shown["id"] if entry.shown else None,
            jsonio.dumps(entry.shown) if entry.shown else None,
            jsonio.dumps(entry.sent) if entry.sent else None,
        )
        for position, entry in enumerate(batch.entries, batch.first_position)
    ]


def _entries(rows: list[Row]) -> list[Entry]:
    return [Entry(kind, shown and jsonio.loads(shown), sent and jsonio.loads(sent)) for kind, shown, sent in rows]


def _listed(row: Row) -> Listed:
    return Listed(jsonio.loads(row[0]), row[1], row[2])


class Entries:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def of_turn(self, turn_id: str) -> list[Entry]:
        return _entries(await self._database.fetch(f"{_SELECT} WHERE turn_id = $1 ORDER BY position", turn_id))

    async def of_conversation(self, conversation_id: str, but_turn: str = "") -> list[Entry]:
        sql = f"{_SELECT} WHERE conversation_id = $1 AND turn_id <> $2 ORDER BY ord"
        return _entries(await self._database.fetch(sql, conversation_id, but_turn))

    async def up_to(self, turn_id: str) -> list[Entry]:
        """A turn's entries, after those of everything that it was built on."""

        async def work(session: Session) -> list[Row]:
            chain = await session.fetch(_ANCESTORS, turn_id)
            root_id, missing, conversation_id = chain[0] if chain else (None, turn_id, None)
            if missing:
                message = f"The history needs the response {missing}, which was deleted."
                raise RequestError("previous_response_not_found", message, "previous_response_id")
            rows: list[Row] = []
            if conversation_id:
                start = "(SELECT min(ord) FROM entries WHERE turn_id = $2)"
                sql = f"{_SELECT} WHERE conversation_id = $1 AND ord < {start} ORDER BY ord"
                rows = await session.fetch(sql, conversation_id, root_id)
            sql = f"{_SELECT} WHERE turn_id = ANY($1) ORDER BY ord"
            return rows + await session.fetch(sql, [row[0] for row in chain])

        return _entries(await self._database.read(work))

    async def inputs_page(self, turn_id: str, query: PageQuery) -> Page[Listed]:
        return await self._page("turn_id = $1 AND kind NOT IN ('output', 'failure')", turn_id, query)

    async def transcript_page(self, conversation_id: str, query: PageQuery) -> Page[Listed]:
        return await self._page("conversation_id = $1", conversation_id, query)

    async def transcript_item(self, conversation_id: str, item_id: str) -> Listed | None:
        sql = "SELECT shown, kind, turn_id FROM entries WHERE conversation_id = $1 AND item_id = $2"
        rows = await self._database.fetch(sql, conversation_id, item_id)
        return _listed(rows[0]) if rows else None

    async def _page(self, condition: str, value: str, query: PageQuery) -> Page[Listed]:
        source = f"entries WHERE {condition} AND item_id IS NOT NULL"
        page = await self._database.read(
            lambda session: fetch_page(session, query, "shown, kind, turn_id", source, "item_id", value)
        )
        return Page([_listed(row) for row in page.data], page.has_more)
