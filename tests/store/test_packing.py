"""A text is stored once, and comes back as it was."""

import asyncio
import json
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.protocol.model.items import Entry
from proxy.protocol.wire import jsonio
from proxy.store import texts
from proxy.store.database import Batch
from proxy.store.paging import PageQuery
from proxy.store.turns import Write
from tests.store.stock import add, add_conversation, count, end, entry, frames, frames_of

STORED = {"events": ["frames"], "entries": ["shown", "sent"], "texts": ["text"], "turns": ["output"]}


def noise(size, seed=0):
    """It has escapes, and does not compress much."""
    return json.dumps({"rows": random.Random(seed).randbytes(size // 2).hex(), "path": "C:\\é\u2028\x00\\"})


async def stored_bytes(store):
    sums = [f"(SELECT coalesce(sum(length({each})), 0) FROM {table})" for table in STORED for each in STORED[table]]
    return (await store.database.fetch(f"SELECT {' + '.join(sums)}"))[0][0]


async def run(store, turn_id, results, prepare=True):
    """A turn with these tool results. Gives its frames, entries and output."""
    await add(store, turn_id)
    sent = [{"type": "function_call_output", "call_id": f"c{n}", "output": each} for n, each in enumerate(results)]
    items = [each | {"id": f"fco_{n}", "status": "completed"} for n, each in enumerate(sent)]
    entries = [Entry("output", *both) for both in zip(items, sent, strict=True)]
    log = b""
    for n, item in enumerate(items):
        for number, kind, kept in ((2 * n + 1, "added", []), (2 * n + 2, "done", [entries[n]])):
            chunk = frames_of({"type": f"response.output_item.{kind}", "item": item}, first=number)
            await store.database.append([Batch(turn_id, 1, chunk, None, n, kept)])
            log += chunk.frames
    last = frames_of({"type": "response.completed", "response": {"output": items}}, first=2 * len(items) + 1)
    turn = replace((await store.turns.get(turn_id)).turn, state="completed", holder=None, entry_count=len(items))
    write = Write(turn, last, output=items)
    if prepare:
        write = await store.turns.prepared(write)
    await store.turns.change(turn_id, lambda _: write)
    return log + last.frames, entries, items


@pytest.mark.parametrize(("size", "results", "most"), [(2**20, 3, 1.01), (1024, 60, 1.6)])
@pytest.mark.parametrize("prepare", [False, True])
async def test_a_result_is_stored_once_and_read_back_byte_for_byte(store, size, results, most, prepare):
    log, entries, items = await run(store, "t", [noise(size, n) for n in range(results)], prepare)
    assert await stored_bytes(store) < most * size * results
    assert await frames(store, "t") == log
    await store.retention.sweep(100, 0)
    assert (await store.entries.of_turn("t"), (await store.turns.get("t")).output) == (entries, items)


async def test_readers_of_a_large_turn_share_one_copy_and_none_is_kept(store):
    await run(store, "t", [noise(2**20, 0), noise(2**20, 1)])
    all_have_it = asyncio.Barrier(3)

    async def still_sending(reading):
        found = await reading
        await all_have_it.wait()
        return found

    outputs = [each.output for each in await asyncio.gather(*(still_sending(store.turns.get("t")) for _ in range(3)))]
    pages = await asyncio.gather(*(still_sending(store.events.read("t", 4)) for _ in range(3)))
    assert outputs[0] is outputs[1] is outputs[2] and pages[0] is pages[1] is pages[2]
    assert json.loads(pages[0].frames[6:])["response"]["output"] == outputs[0]
    frames_read = pages[0].frames
    del pages
    await asyncio.sleep(0)
    assert (await store.turns.get("t")).output is not outputs[0]
    assert (await store.events.read("t", 4)).frames is not frames_read


async def test_turns_share_no_text(store):
    await run(store, "gone", [noise(1000)])
    log, _, _ = await run(store, "kept", [noise(1000)])
    await store.turns.change("gone", lambda turn: Write(turn, delete=True))
    assert (await frames(store, "kept"), await count(store, "texts")) == (log, 1)


async def test_a_text_that_only_events_hold_goes_when_they_do(store):
    await add(store, "t")
    await store.database.append([Batch("t", 1, frames_of({"type": "keepalive", "agent_event": noise(1000)}))])
    await end(store, "t")
    assert await count(store, "texts") == 1
    await store.retention.sweep(100, 0)
    assert await stored_bytes(store) == 0


async def test_an_input_is_stored_once_and_goes_with_its_item(store):
    text, only_sent = noise(100_000), noise(300, 1)
    given = Entry("input", {"id": "m", "content": [{"text": text}]}, {"content": text, "more": only_sent})
    await add_conversation(store, "c", given)
    assert await store.entries.of_conversation("c") == [given]
    assert await stored_bytes(store) < 102_000
    await store.conversations.change_items(await store.conversations.get("c"), 2.0, remove=["m"])
    assert await stored_bytes(store) == 0


async def test_a_history_of_many_turns_and_items_is_read_whole(store):
    await add_conversation(store, "c")
    expected = []
    for n in range(20):
        own = [entry(f"m{n}-{k}", noise(300, k)) for k in range(1100 if n == 7 else 2)]
        await add(store, f"t{n}", *own, conversation_id="c")
        await end(store, f"t{n}")
        expected += own
    assert await store.entries.of_conversation("c") == await store.entries.up_to("t19") == expected


async def test_a_page_ends_before_its_bound_in_bytes_but_is_never_empty(store, monkeypatch):
    monkeypatch.setattr("proxy.store.paging.PAGE_BYTES", 100_000)
    sizes = [40_000, 40_000, 40_000, 300_000, 10]
    for n, size in enumerate(sizes):
        await run(store, f"t{n}", [noise(size)])
    await add_conversation(store, "c", *(entry(f"t{n}", noise(size)) for n, size in enumerate(sizes)))
    for read, id_of in (
        (lambda query: store.turns.page(None, query), lambda each: each.turn.id),
        (lambda query: store.entries.transcript_page("c", query), lambda each: each.item["id"]),
    ):
        pages, after, has_more = [], None, True
        while has_more:
            page = await read(PageQuery(order="asc", after=after))
            pages.append([id_of(each) for each in page.data])
            after, has_more = pages[-1][-1], page.has_more
        assert pages == [["t0", "t1"], ["t2"], ["t3"], ["t4"]]
    summary = await store.turns.page(None, PageQuery(), output=False)
    assert [each.output for each in summary.data] == [None] * 5


STRINGS = st.builds(lambda text, times: text * times, st.text('"\\,:{}\n\0aé', max_size=6), st.sampled_from([1, 150]))


@settings(derandomize=True, deadline=None)
@given(st.recursive(STRINGS | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(STRINGS, inner)))
def test_cutting_loses_nothing_and_names_a_string_the_same_wherever_it_stands(value):
    data = jsonio.dumps(value)
    pieces = list(texts.cut(data))
    assert b"".join(piece.partition(b"\0")[0] + text for piece, _, text in pieces) == data
    assert texts.filled_size(b"".join(piece for piece, _, _ in pieces)) == len(data)
    if isinstance(value, str):
        within = {name for _, name, _ in texts.cut(jsonio.dumps({"a\\": ['"', value]}))}
        assert within == {name for _, name, _ in pieces}
