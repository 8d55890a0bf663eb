"""A damaged row is logged and set aside, and harms only its own turn."""

import pytest
from structlog.testing import capture_logs

from proxy.protocol.model.items import Entry
from proxy.store.database import Batch
from proxy.store.listings import Filters
from proxy.store.paging import PageQuery
from proxy.store.turns import Write
from tests.store.stock import add, add_conversation, batch, chunk, count, end, entry, numbers, take

GARBAGE = pytest.mark.parametrize(
    "garbage", [b"\xff\x00garbage", b"\x01garbage", b"[1]", b'{"a":"\0bad\0"}'], ids=ascii
)
LONG = "word " * 200


async def set_aside(store):
    rows = await store.database.fetch("SELECT turn_id, source, content FROM damaged ORDER BY source")
    return [tuple(row) for row in rows]


@GARBAGE
async def test_damaged_events_are_skipped(store, garbage):
    await add(store, "t")
    await store.database.append([batch("t", 1, 2, entry("m1"))])
    await store.database.append([batch("t", 3, 3, entry("m2"), position=1)])
    await store.database.fetch("UPDATE events SET frames = $1 WHERE last = 2", garbage)
    with capture_logs() as logged:
        assert await numbers(store, "t") == await numbers(store, "t") == [0, 3]
    assert [(each["event"], each["turn"]) for each in logged] == [("row_damaged", "t")]
    assert await set_aside(store) == [("t", "events.frames", garbage)]


@GARBAGE
@pytest.mark.parametrize("column", ["shown", "sent"])
async def test_a_damaged_entry_keeps_its_place_and_holds_nothing(store, column, garbage):
    await add_conversation(store, "c")
    await add(store, "t", entry("m1"), entry("m2"), conversation_id="c")
    await store.database.fetch(f"UPDATE entries SET {column} = $1 WHERE position = 0", garbage)
    assert await store.entries.of_turn("t") == [Entry("output", None, None), entry("m2")]
    assert [each.item["id"] for each in (await store.entries.transcript_page("c", PageQuery())).data] == ["m2"]
    assert ("t", f"entries.{column}", garbage) in await set_aside(store)


@pytest.mark.parametrize("change", ["DELETE FROM texts", "UPDATE texts SET text = substr(text, 2)"])
async def test_what_names_a_lost_text_is_set_aside(store, change):
    await add(store, "t")
    await store.database.append([Batch("t", 1, chunk(1, 1, LONG), None, 0, [entry("m1", LONG), entry("m2")])])
    await end(store, "t")
    await store.turns.change("t", lambda turn: Write(turn, output=[entry("m1", LONG).shown, entry("m2").shown]))
    await store.database.fetch(change)
    assert (await numbers(store, "t"), (await store.turns.get("t")).output) == ([0], [entry("m2").shown])


@GARBAGE
async def test_a_damaged_output_is_made_again_from_the_entries(store, garbage):
    await add(store, "t", entry("m1"))
    await end(store, "t")
    await store.database.fetch("UPDATE turns SET output = $1", garbage)
    assert (await store.turns.get("t")).output == (await store.turns.get("t")).output == [entry("m1").shown]
    assert await set_aside(store) == [("t", "turns.output", garbage)]


FINDERS = {
    "get": lambda store: store.turns.get("t"),
    "list": lambda store: store.turns.page(None, PageQuery()),
    "filtered list": lambda store: store.turns.page(None, PageQuery(), Filters(state="failed")),
    "conversation": lambda store: store.conversations.page(None, PageQuery()),
    "change": lambda store: store.turns.change("t", lambda turn: None),
}


@pytest.mark.parametrize("finder", FINDERS)
@pytest.mark.parametrize(("column", "garbage"), [("record", b"\xff"), ("request", b"{}")])
async def test_a_turn_with_a_damaged_record_ends_as_failed(store, column, garbage, finder):
    await add_conversation(store, "c")
    await add(store, "t", entry("m1"), conversation_id="c")
    await add(store, "other")
    await store.database.fetch(f"UPDATE turns SET {column} = $1 WHERE id = 't'", garbage)
    await FINDERS[finder](store)
    assert ("t", f"turns.{column}", garbage) in await set_aside(store)
    [stored] = (await store.turns.page(["ada"], PageQuery(), Filters(state="failed"))).data
    assert "damaged" in stored.turn.failure.detail and stored.output == [entry("m1").shown]
    assert await store.database.append([batch("t", 1, 1)]) == {("t", 1): "lost"}
    assert not (await store.events.read("t", 0)).at_end
    assert (await take(store, "other")).holder == "b" and await add(store, "next", conversation_id="c")
    await store.turns.change("t", lambda turn: Write(turn, delete=True))
    assert await count(store, "damaged") == 0


async def test_a_conversation_with_damaged_metadata_has_none(store):
    await add_conversation(store, "c")
    await store.database.fetch("UPDATE conversations SET metadata = $1", b"[1]")
    assert [each.metadata for each in (await store.conversations.page(None, PageQuery())).data] == [{}]
    assert await set_aside(store) == [("c", "conversations.metadata", b"[1]")]
