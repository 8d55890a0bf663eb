"""SQLite gives a deleted row's `ord` to the next row. A read that began before must not get that row."""

import contextlib

import pytest

from proxy.store.database import JustDeletedError
from proxy.store.paging import PageQuery
from tests.store.stock import add, add_conversation, end, entry

QUERY = PageQuery(10, "asc", None)
READS = {
    "turns": lambda store: store.turns.page(["ada"], QUERY),
    "conversations": lambda store: store.conversations.page(["ada"], QUERY),
    "items": lambda store: store.entries.transcript_page("c-ada", QUERY),
    "item": lambda store: store.entries.transcript_item("c-ada", "m"),
    "references": lambda store: store.entries.owned_items(["ada"], ["m"]),
    "history": lambda store: store.entries.of_conversation("c-ada"),
    "named": lambda store: store.entries.named("c-ada", ["m"]),
    "newest": lambda store: store.entries.newest("c-ada", 1),
    "turn's entries": lambda store: store.entries.of_turn("t-ada"),
}


async def fill(store, owner):
    await add_conversation(store, f"c-{owner}", owner=owner)
    await add(store, f"t-{owner}", entry("m", f"of {owner}"), owner=owner, conversation_id=f"c-{owner}")
    await end(store, f"t-{owner}")


@pytest.mark.parametrize("read", READS)
async def test_a_read_that_a_deletion_overtakes_gets_nothing_of_another_owner(open_with, monkeypatch, read):
    store = await open_with(url="sqlite://")
    await fill(store, "ada")
    fetch = store.database.fetch

    async def overtaken(sql, *args):
        monkeypatch.undo()
        rows = await fetch(sql, *args)
        await store.conversations.delete("c-ada")
        await fill(store, "grace")
        return rows

    monkeypatch.setattr(store.database, "fetch", overtaken)
    found = None
    with contextlib.suppress(JustDeletedError):
        found = await READS[read](store)
    assert await store.turns.get("t-grace")
    assert "grace" not in repr(found)
