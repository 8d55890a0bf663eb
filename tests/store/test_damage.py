"""A read reports what it cannot decode, for that turn alone, and writes nothing."""

import pytest
from structlog.testing import capture_logs

from proxy.store.codec import SEALED, UnreadableError
from proxy.store.database import Batch
from proxy.store.listings import Filters
from proxy.store.outbox import Hook
from proxy.store.paging import PageQuery
from proxy.store.turns import Write
from tests.store.stock import add, add_conversation, chunk, count, end, entry, existing, numbers, take, update
from tests.support import wire

LONG = "word " * 200
READS = {
    "turn": lambda store: store.turns.get("t"),
    "events": lambda store: numbers(store, "t"),
    "entries": lambda store: store.entries.of_turn("t"),
    "history": lambda store: store.entries.up_to("t"),
    "conversation's history": lambda store: store.entries.of_conversation("c"),
    "items": lambda store: store.entries.transcript_page("c", PageQuery()),
    "references": lambda store: store.entries.owned_items(["ada"], ["t1"]),
}
OF_ENTRIES = {"entries", "history", "conversation's history", "references"}
FAILING = {
    "turns.record": {"turn"},
    "turns.request": {"turn"},
    "turns.output": {"turn"},
    "events.frames": {"events"},
    "entries.shown": OF_ENTRIES | {"items"},
    "entries.sent": OF_ENTRIES,
    "texts.text": set(READS),
}


async def finished(store, turn_id, **fields):
    await add(store, turn_id, **fields)
    said = entry(f"{turn_id}1", LONG)
    await store.database.append([Batch(turn_id, 1, chunk(1, 1, LONG), fields.get("conversation_id"), 0, [said])])
    turn = await end(store, turn_id, entry_count=1)
    await store.turns.change(turn_id, lambda _: Write(turn, output=[said.shown]))


async def everything(store):
    return [[tuple(row) for row in await store.database.fetch(f"SELECT * FROM {table}")] for table in SEALED]


async def failing_reads(store):
    failing = set()
    for name, read in READS.items():
        try:
            await read(store)
        except UnreadableError as error:
            assert " t " in error.message
            failing.add(name)
    return failing


@pytest.mark.parametrize("source", FAILING)
async def test_only_the_reads_that_need_a_value_fail_and_nothing_is_written(store, source):
    await add_conversation(store, "c")
    await finished(store, "t", conversation_id="c")
    await finished(store, "other")
    table, column = source.split(".")
    key = SEALED[table][0][0]
    [[anothers], *_] = await store.database.fetch(f"SELECT {column} FROM {table} WHERE {key} = 'other'")
    for garbage in (b"\xff\0garbage", b"", b"[1]", anothers):
        await store.database.fetch(f"UPDATE {table} SET {column} = $1 WHERE {key} = 't'", garbage)
        before = await everything(store)
        with capture_logs() as logged:
            assert await failing_reads(store) == FAILING[source]
        assert {(each["event"], each["id"]) for each in logged} == {("row_unreadable", "t")}
        for filters in (None, Filters(route="supervisor")):
            other, listed = (await store.turns.page(["ada"], PageQuery(), filters)).data
            assert other.output == [entry("other1", LONG).shown]
            code = listed.turn.failure and listed.turn.failure.code
            assert (listed.turn.id, code) == ("t", "turn_unreadable" if "turn" in FAILING[source] else None)
        assert [each.last_turn.id for each in (await store.conversations.page(None, PageQuery())).data] == ["t"]
        assert await everything(store) == before
    await store.retention.sweep(100, 100)
    assert not any(await everything(store))


async def test_a_lost_text_is_reported(store):
    await add_conversation(store, "c")
    await finished(store, "t", conversation_id="c")
    await store.database.fetch("DELETE FROM texts")
    assert await failing_reads(store) == set(READS)


async def test_a_fault_of_the_reader_costs_nothing_once_it_is_mended(store, monkeypatch):
    await finished(store, "t")
    before = await store.turns.get("t")
    with monkeypatch.context() as broken:
        broken.setattr("proxy.store.records.turn_from_json", lambda *_: {}["a bug"])
        for act in (store.turns.get("t"), update(store, "t", steps=1), add(store, "next", parent_id="t")):
            with pytest.raises(UnreadableError):
                await act
    assert await store.turns.get("t") == before and await existing(store, "next") == []


async def test_takeover_passes_an_unreadable_turn_and_its_conversation_goes_on_once_it_is_deleted(store):
    await add_conversation(store, "c")
    await add(store, "t", conversation_id="c", holder=None)
    await add(store, "other", holder=None)
    await store.database.fetch("UPDATE turns SET record = $1 WHERE id = 't'", b"garbage")
    with pytest.raises(UnreadableError):
        await take(store, "t")
    assert await store.leases.handed_over() == {"other": 1}
    await store.turns.change("t", lambda turn: Write(turn, delete=True))
    assert await add(store, "next", conversation_id="c") and not store.records.given_up


async def test_unreadable_metadata_says_so_and_stays(store):
    await add_conversation(store, "c")
    await store.database.fetch("UPDATE conversations SET metadata = $1", b"{}")
    [listed] = (await store.conversations.page(None, PageQuery())).data
    assert "cannot read" in listed.metadata["longtask_error"]
    assert (await store.database.fetch("SELECT metadata FROM conversations"))[0][0] == b"{}"
    await store.conversations.delete("c")
    assert await count(store, "conversations") == 0


async def test_an_unreadable_hook_holds_up_no_other(store):
    await add(store, "t")
    await store.turns.change("t", lambda turn: Write(turn, hooks=[Hook(name, "a", b"{}") for name in "xy"]))
    await store.database.fetch("UPDATE hooks SET body = $1 WHERE id = 'x'", b"garbage")
    assert await store.outbox.claim("a", 5, 60) == [Hook("y", "a", b"{}")]


@pytest.mark.parametrize("source", ["turns SET record", "events SET frames", "entries SET shown"])
async def test_its_owner_is_told_and_can_delete_it(start_proxy, agent, source):
    anybody = await start_proxy(agent)
    api = anybody.using("ann")
    stream = await api.stream(background=True, longtask={"approvals": "hold"})
    await (await agent.next_call()).finish(wire.approval())
    await stream.until("waiting")
    stream.leave()
    await anybody.proxy.state.instance.store.database.fetch(f"UPDATE {source} = $1", b"garbage")
    path = f"/v1/responses/{stream.id}"
    assert (await api.post(f"{path}/cancel", {}, expect=500))["error_code"] == "turn_unreadable"
    assert (await api.get(path, expect=500))["error_code"] == "turn_unreadable"
    assert [each["error"]["code"] for each in (await api.get("/v1/responses"))["data"]] == ["turn_unreadable"]
    await api.using("bob").get(path, expect=404)
    assert (await api.request("DELETE", path)).status == 200
    assert (await api.get("/v1/responses"))["data"] == [] and len(agent.calls) == 1
