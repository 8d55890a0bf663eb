"""The items of turns and conversations. Each is stored once, with the turn that made it."""

from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

from cachetools import TTLCache

from proxy.protocol.model.items import Entry
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.store import item_hashes, packing, paging, texts
from proxy.store.codec import decoding
from proxy.store.database import JustDeletedError, Reader, Row, storable
from proxy.store.paging import Page, PageQuery
from proxy.turn.model.errors import RequestError

MAX_REFERENCED_BYTES = 32 * 2**20
# Each new turn holds its whole history in memory.
MAX_HISTORY_ITEMS = 100_000
MAX_HISTORY_BYTES = 256 * 2**20
# Decoding a history would be most of a turn's cost, so the latest ones are kept for their next turns.
_RECENT_BYTES = 64 * 2**20
_RECENT_FOR = 3600
# About what an entry's objects take, beside its text.
_BYTES_AN_ENTRY = 1500
_SLICE_ROWS = 1000
_IDS_A_QUERY = 500
_SIZE = "coalesce(length(shown), 0) + coalesce(length(sent), 0)"
# A deleted turn's rows go in slices, and none is to be seen meanwhile.
_KEPT = "NOT EXISTS (SELECT 1 FROM to_purge WHERE to_purge.turn_id = entries.turn_id AND whole = 1)"
_ANCESTORS = """
WITH RECURSIVE chain (id, parent_id, conversation_id, depth) AS (
    SELECT id, parent_id, conversation_id, 0 FROM turns WHERE id = $1
    UNION ALL
    SELECT turns.id, turns.parent_id, turns.conversation_id, depth + 1
    FROM turns JOIN chain ON turns.id = chain.parent_id
)
SELECT id, parent_id, conversation_id FROM chain ORDER BY depth DESC
"""
# A row is never changed, but a new one may get the `ord` of a deleted one. A value ends in its checksum or its tag.
_MARKS = """
SELECT ord, turn_id, coalesce(substr(shown, length(shown) - 7), substr(sent, length(sent) - 7)) FROM entries
"""
_PLACES = "SELECT ord, turn_id FROM entries"
_REVISIONS = "kind = 'revision' AND turn_id = ANY($1)"
_OF_REVISED_TURNS = f"{_PLACES} WHERE turn_id IN (SELECT turn_id FROM entries WHERE {_REVISIONS})"
_NEWEST_OWNED = """
SELECT ids.value, (
    SELECT ord || ' ' || turn_id FROM entries WHERE item_id = ids.value AND coalesce(
        (SELECT owner FROM turns WHERE turns.id = entries.turn_id AND ephemeral = 0),
        (SELECT owner FROM conversations WHERE conversations.id = entries.turn_id)
    ) = ANY($1) ORDER BY ord DESC LIMIT 1
) FROM unnest($2::text[]) AS ids (value)
"""


@dataclass(frozen=True)
class Listed:
    item: Json
    kind: str
    turn_id: str


@dataclass(slots=True)
class _Found:
    ord: int
    turn_id: str
    entry: Entry
    size: int


class _Skeletons(NamedTuple):
    ord: int
    turn_id: str
    kind: Any
    shown: bytes
    sent: bytes
    filled_size: int


class _History(NamedTuple):
    marks: Sequence[Row] = ()
    entries: Sequence[Entry] = ()
    sizes: Sequence[int] = ()

    def memory(self) -> int:
        return sum(self.sizes) + len(self.sizes) * _BYTES_AN_ENTRY


class Entries:
    """Reads entries in slices. One that cannot be read fails the whole read, so no history is ever cut short.

    Readers share the entries of a history, so none may change an item.
    """

    def __init__(self, database: Reader) -> None:
        self._database = database
        self._recent: TTLCache[str, _History] = TTLCache(_RECENT_BYTES, _RECENT_FOR, getsizeof=_History.memory)

    def forget_old(self) -> None:
        """By itself the cache lets go only when it is written, so an idle instance would keep deleted text."""
        self._recent.expire()

    async def of_turn(self, turn_id: str, in_memory: Sequence[Json] = ()) -> list[Entry]:
        """The entries share their strings with the items `in_memory` that say the same."""
        rows = await self._database.fetch(f"{_PLACES} WHERE turn_id = $1 ORDER BY position", turn_id)
        known = {item.get("id"): item for item in in_memory}
        entries = []
        async for found in self._read(rows):
            entry = found.entry
            if entry.shown and (twin := known.get(entry.shown["id"])):
                jsonio.share_strings(entry.shown, twin)
                jsonio.share_strings(entry.sent, twin)
            entries.append(entry)
        return entries

    async def of_conversation(self, conversation_id: str, but_turn: str = "") -> list[Entry]:
        sql = f"{_MARKS} WHERE conversation_id = $1 AND turn_id <> $2 AND {_KEPT} ORDER BY ord"
        return await self._history(conversation_id, await self._database.fetch(sql, conversation_id, but_turn))

    async def named(self, conversation_id: str, names: Collection[str], any_size: bool = False) -> list[Entry]:
        """Some of a conversation's entries, in order. Among them is each that has one of these ids or call ids."""
        sql = f"{_PLACES} WHERE {item_hashes.MAYBE_NAMED} AND {_KEPT}"
        hashes = item_hashes.of_names(conversation_id, names)
        rows: list[Row] = []
        for first in range(0, len(hashes), _IDS_A_QUERY):
            rows += await self._database.fetch(sql, conversation_id, hashes[first : first + _IDS_A_QUERY])
        # A revision may move an item ahead of any other of its turn.
        rows += await self._database.fetch(_OF_REVISED_TURNS, list({row[1] for row in rows}))
        return [found.entry for found in await self._all_at(sorted(set(map(tuple, rows))), any_size=any_size)]

    async def newest(self, conversation_id: str, count: int) -> list[Entry]:
        sql = f"{_PLACES} WHERE conversation_id = $1 AND {_KEPT} ORDER BY ord DESC LIMIT $2"
        rows = await self._database.fetch(sql, conversation_id, count)
        return [found.entry for found in await self._all_at(rows[::-1])]

    async def up_to(self, turn_id: str) -> list[Entry]:
        """A turn's entries, after those of everything that it was built on."""
        chain = await self._database.fetch(_ANCESTORS, turn_id)
        root_id, missing, conversation_id = chain[0] if chain else (None, turn_id, None)
        if missing:
            message = f"The history needs the response {missing}, which was deleted."
            raise RequestError("previous_response_not_found", message, "previous_response_id")
        rows: list[Row] = []
        if conversation_id:
            start = "(SELECT min(ord) FROM entries WHERE turn_id = $2)"
            sql = f"{_MARKS} WHERE conversation_id = $1 AND ord < {start} AND {_KEPT} ORDER BY ord"
            rows = await self._database.fetch(sql, conversation_id, root_id)
        rows += await self._database.fetch(f"{_MARKS} WHERE turn_id = ANY($1) ORDER BY ord", [row[0] for row in chain])
        return await self._history(conversation_id or chain[0][0], rows)

    async def owned_items(self, owners: list[str], item_ids: Sequence[str]) -> dict[str, Entry]:
        """For each of these ids, the newest entry that has it in these owners' kept turns and conversations."""
        ids = [each for each in set(item_ids) if each.isprintable()]
        newest: dict[tuple[int, str], str] = {}
        for first in range(0, len(ids), _IDS_A_QUERY):
            rows = await self._database.fetch(_NEWEST_OWNED, owners, ids[first : first + _IDS_A_QUERY])
            for item_id, place in rows:
                if place:
                    number, _, turn_id = place.partition(" ")
                    newest[int(number), turn_id] = item_id
        owned = {}
        size = 0
        async for found in self._revised(sorted(newest, reverse=True)):
            if (size := size + found.size) > MAX_REFERENCED_BYTES:
                message = f"The items that the input refers to pass {MAX_REFERENCED_BYTES // 2**20} MiB."
                raise RequestError("request_too_large", message, "input")
            if found.entry.shown:
                owned[newest[found.ord, found.turn_id]] = found.entry
        return owned

    async def inputs_page(self, turn_id: str, query: PageQuery) -> Page[Listed]:
        condition = "turn_id = $1 AND kind NOT IN ('output', 'failure')"
        sql = f"SELECT NULL, ord FROM entries WHERE {condition} AND item_id = $2"
        live = await self._database.fetch(sql, turn_id, query.after) if query.after else []
        return await self._page(condition, turn_id, query, live)

    async def transcript_page(self, conversation_id: str, query: PageQuery) -> Page[Listed]:
        live = await self._with_id("NULL, ord", conversation_id, query.after) if query.after else []
        return await self._page("conversation_id = $1", conversation_id, query, live)

    async def transcript_item(self, conversation_id: str, item_id: str) -> Listed | None:
        page = await self._listed(await self._with_id("ord, turn_id", conversation_id, item_id, _KEPT), 1)
        return page.data[0] if page.data else None

    async def _with_id(self, columns: str, conversation_id: str, item_id: str, condition: str = "1 = 1") -> list[Row]:
        sql = f"SELECT {columns} FROM entries WHERE {item_hashes.WITH_IDS} AND {condition}"
        hashes = item_hashes.of_names(conversation_id, [item_id])
        return await self._database.fetch(sql, conversation_id, hashes, storable([item_id]))

    async def _page(self, condition: str, scope: str, query: PageQuery, live: list[Row]) -> Page[Listed]:
        """`live` has the row that the query's cursor names, if that is not deleted."""
        fetch = self._database.fetch
        source = f"{_PLACES} WHERE {condition} AND item_id IS NOT NULL AND {_KEPT}"
        order = f"ORDER BY ord {query.order} LIMIT {query.limit + 1}"
        if query.after is None:
            return await self._listed(await fetch(f"{source} {order}", scope), query.limit)
        # A turn's input is deleted through its conversation, and leaves its place there.
        sql = "SELECT conversation_id FROM turns WHERE id = $1 AND conversation_id IS NOT NULL"
        scopes = [scope] if live else [scope, *(row[0] for row in await fetch(sql, scope))]
        after = (await paging.place_of(self._database, "entries", query.after, scopes, live))[1]
        return await self._listed(await fetch(f"{source} AND ord {query.onward} $2 {order}", scope, after), query.limit)

    async def _listed(self, rows: list[Row], limit: int) -> Page[Listed]:
        listed: list[Listed] = []
        size = 0
        async for found in self._revised(rows[:limit], with_sent=False):
            if (size := size + found.size) > paging.PAGE_BYTES and listed:
                return Page(listed, True)
            if found.entry.shown:
                listed.append(Listed(found.entry.shown, found.entry.kind, found.turn_id))
        return Page(listed, len(rows) > limit)

    async def _history(self, name: str, marks: list[Row]) -> list[Entry]:
        """Reads only from where it differs from the last history of this name."""
        if len(marks) > MAX_HISTORY_ITEMS:
            raise _too_long(f"{MAX_HISTORY_ITEMS:,} items")
        last = self._recent.get(name, _History())
        same = len(list(takewhile(bool, map(eq, marks, last.marks))))
        new = await self._all_at(marks[same:], sum(last.sizes[:same]))
        entries = [*last.entries[:same], *(found.entry for found in new)]
        history = _History(marks, tuple(entries), [*last.sizes[:same], *(found.size for found in new)])
        if 0 < history.memory() <= _RECENT_BYTES:
            self._recent[name] = history
        return entries

    async def _all_at(self, places: Sequence[Row], size: int = 0, any_size: bool = False) -> list[_Found]:
        """`size` is that of the rest of their history."""
        every = []
        async for found in self._read(places):
            every.append(found)
            if (size := size + found.size) > MAX_HISTORY_BYTES and not any_size:
                raise _too_long(f"{MAX_HISTORY_BYTES // 2**20} MiB")
        if len(every) < len(places):
            raise JustDeletedError("a part of the history was deleted while it was being read")
        return every

    async def _revised(self, places: Sequence[Row], with_sent: bool = True) -> AsyncIterator[_Found]:
        """As `_read`, but an item that the agent corrected later is given as it was corrected."""
        rows = await self._database.fetch(f"{_PLACES} WHERE {_REVISIONS}", list({place[1] for place in places}))
        revisions = {
            (found.turn_id, revision["id"]): Entry("output", revision["shown"], revision["sent"])
            async for found in self._read(sorted(map(tuple, rows)))
            if (revision := found.entry.sent)
        }
        async for found in self._read(places, with_sent):
            if found.entry.kind == "output" and found.entry.shown:
                found.entry = revisions.get((found.turn_id, found.entry.shown["id"]), found.entry)
            yield found

    async def _read(self, places: Sequence[Row], with_sent: bool = True) -> AsyncIterator[_Found]:
        """Each place begins with an `ord` and a turn's id. By now that `ord` may be a row's of another turn."""
        turn_ids = {place[0]: place[1] for place in places}
        ords = list(turn_ids)
        columns = f"turn_id, position, kind, shown, {'sent' if with_sent else 'NULL'}"
        for first in range(0, len(ords), _SLICE_ROWS):
            sizes = await paging.rows_at(self._database, "entries", _SIZE, ords[first : first + _SLICE_ROWS])
            for some in paging.slices(sizes, lambda row: row[0]):
                rows = await paging.rows_at(self._database, "entries", columns, [row[1] for row in some])
                rows = [row for row in rows if row[0] == turn_ids[row[-1]]]
                for group in paging.slices(map(self._skeletons_of, rows), lambda each: each.filled_size):
                    both = [(each.turn_id, skeleton) for each in group for skeleton in (each.shown, each.sent)]
                    values = await texts.filled(self._database, both)
                    for found in map(_parsed, group, values[::2], values[1::2]):
                        yield found

    def _skeletons_of(self, row: Row) -> _Skeletons:
        turn_id, position, kind, shown, sent, number = row
        unseal = self._database.codec.unseal
        with decoding("entries", turn_id):
            shown = b"" if shown is None else unseal("entries.shown", (turn_id, position), shown)
            sent = b"" if sent is None else unseal("entries.sent", (turn_id, position), sent)
            sent = packing.skeleton_of_sent(kind, shown, sent)
            return _Skeletons(number, turn_id, kind, shown, sent, texts.filled_size(shown) + texts.filled_size(sent))


def _too_long(limit: str) -> RequestError:
    return RequestError("request_too_large", f"The stored history is past the limit of {limit}. Start a new one.")


def _parsed(row: _Skeletons, shown: bytes, sent: bytes) -> _Found:
    with decoding("entries", row.turn_id):
        entry = Entry(row.kind, jsonio.loads(shown) if shown else None, jsonio.loads(sent) if sent else None)
    jsonio.share_strings(entry.sent, entry.shown)
    return _Found(row.ord, row.turn_id, entry, len(shown or sent))
