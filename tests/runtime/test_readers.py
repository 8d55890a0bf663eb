import asyncio
import socket
from urllib.parse import urlsplit

import pytest

from tests.support import wire
from tests.support.api import eventually, scenario
from tests.support.well_formed import assert_well_formed


async def test_a_reader_cut_off_after_every_event_sees_each_once(simulator, start_proxy):
    api = await start_proxy(simulator)
    turn_id = await api.start(**scenario(segments=2, steps=1, deltas=10, pace=0.03))
    seen = []
    while True:
        stream = await api.resume(turn_id, seen[-1]["sequence_number"] if seen else None)
        if not await stream.next():
            break
        seen += stream.events
        stream.leave()
    assert stream.saw_done and assert_well_formed(seen)["status"] == "completed"


async def test_readers_that_join_while_events_are_appended_see_no_gap_or_repeat(begin):
    api, first, call = await begin()
    joining = []
    for number in range(30):
        joining.append(asyncio.create_task(api.resume(first.id)))
        await call.send(wire.delta(f"{number} "), *(wire.step() if number % 7 == 0 else ()))
        await first.until("response.output_text.delta")
    readers = await asyncio.gather(*joining)
    await call.finish()
    await first.final()
    for reader in readers:
        assert await reader.rest() == first.events


async def test_a_cursor_past_the_newest_event_waits_for_its_place(begin):
    api, stream, call = await begin()
    ahead = await api.resume(stream.id, 4)
    await call.finish(*(wire.delta(letter) for letter in "abcdef"))
    assert await ahead.rest() == (await stream.rest())[5:]


async def test_a_reader_that_never_reads_holds_up_nobody_and_nothing_is_kept_for_it(begin):
    api, stream, call = await begin()
    with socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect(("127.0.0.1", urlsplit(api.url).port))
        deaf.sendall(f"GET /responses/{stream.id}?stream=true HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        for _ in range(100):
            await call.send(*wire.step(output="x" * 100_000))
            await stream.until("response.mcp_call.in_progress")
            await stream.until("response.output_item.done")
        feed = api.proxy.state.instance.drivers.get(stream.id).log.feed
        assert len(api.proxy.state.gateway.seats.tasks) == 2 and len(feed._frames) < 10
        buffered = [tap.sink._sink._transport.get_write_buffer_size() for tap in feed._taps]
        assert len(buffered) <= 1 and sum(buffered) < 2**20
        assert (await api.stop(stream.id))["status"] == "cancelled"
        await stream.final()


async def test_a_poll_shows_the_text_so_far(begin):
    api, stream, call = await begin()
    await call.send(*wire.step(), wire.delta("Half"))
    await stream.until("response.output_text.delta")
    polled = await api.turn(stream.id)
    assert (polled["status"], polled["longtask"]["state"]) == ("in_progress", "running")
    assert (wire.texts(polled["output"]), polled["output"][-1]["status"]) == (["Half"], "in_progress")


async def test_nothing_but_a_delta_is_shown_before_the_store_has_it(begin, monkeypatch):
    api, stream, call = await begin()
    await call.send(wire.delta("H"))
    await stream.until("response.output_text.delta")
    database = api.proxy.state.instance.store.database
    append, reached, released = database.append, asyncio.Event(), asyncio.Event()

    async def held_append(batches):
        reached.set()
        await released.wait()
        return await append(batches)

    monkeypatch.setattr(database, "append", held_append)
    await call.send(wire.delta("i"), wire.message("Hi"), wire.delta("More", "m2"))
    await stream.until("response.output_text.delta")
    await reached.wait()
    assert (await api.get(f"/v1/responses/{stream.id}", expect=503))["error_code"] == "store_unavailable"
    assert b".done" not in stream.raw + stream.response.content.read_nowait()
    released.set()
    assert (await stream.next())["type"] == "response.output_text.done"


async def test_events_expire_before_the_turn_and_neither_under_a_running_one(agent, begin):
    api, running, call = await begin(store={"keep_events": 0.2, "keep_turns": 2})
    ended = await api.start()
    await (await agent.next_call()).finish(*wire.said("Hi"))

    async def gets(path, status):
        async with await api.request("GET", path) as reply:
            return reply.status == status and await reply.json()

    gone = await eventually(lambda: gets(f"/responses/{ended}?stream=true", 410))
    assert gone["error_code"] == "stream_expired" and wire.texts((await api.turn(ended))["output"]) == ["Hi"]
    await eventually(lambda: gets(f"/responses/{ended}", 404))
    again = await api.resume(running.id)
    await call.finish(*wire.said("Late"))
    assert await again.final() == await running.final()


async def test_store_false_keeps_a_turn_only_until_it_is_read(begin, monkeypatch):
    monkeypatch.setattr("proxy.runtime.cluster.retention.UNSTORED_GRACE", 0.5)
    api, stream, call = await begin({"store": False}, token="ann")
    assert (await api.turn(stream.id))["store"] is False
    await call.finish(*wire.said("Hi"))
    await stream.final()
    await api.get(f"/v1/responses/{stream.id}", expect=404)
    assert (await api.get("/v1/responses"))["data"] == []

    async def erased():
        return await api.proxy.state.instance.store.turns.get(stream.id) is None

    await eventually(erased)


async def test_turns_are_listed_newest_first_and_deleted_only_once_ended(agent, start_proxy):
    api = (await start_proxy(agent)).using("ann")
    ids = [await api.start() for _ in range(3)]
    first = await api.get("/v1/responses?limit=2")
    rest = await api.get(f"/v1/responses?limit=2&after={first['last_id']}")
    assert [each["id"] for each in first["data"] + rest["data"]] == ids[::-1]
    assert (first["has_more"], rest["has_more"]) == (True, False)
    await api.delete(f"/v1/responses/{ids[0]}", expect=409)
    await api.stop(ids[0])
    assert (await api.delete(f"/v1/responses/{ids[0]}"))["deleted"] is True
    await api.get(f"/v1/responses/{ids[0]}", expect=404)


@pytest.mark.parametrize("in_conversation", [False, True])
async def test_the_same_idempotency_key_joins_the_same_turn(agent, start_proxy, in_conversation):
    api = (await start_proxy(agent)).using(Idempotency_Key="k")
    body = {"conversation": (await api.post("/v1/conversations"))["id"]} if in_conversation else {}
    opening = asyncio.gather(*(api.stream(**body) for _ in range(5)))
    await (await agent.next_call()).finish(*wire.said("Hi"))
    streams = await opening
    finals = [await each.final() for each in streams]
    late = await (await api.stream(**body)).final()
    assert finals == [late] * 5 and len(agent.calls) == 1

    conflict = await api.request("POST", "/v1/responses", {"input": "Other"})
    assert (conflict.status, conflict.headers["x-should-retry"]) == (409, "false")
    assert (await conflict.json())["error_code"] == "idempotency_conflict"
    assert (await api.using("someone else").start()) != late["id"]


async def test_a_refusal_does_not_make_a_joined_turn_vanish(agent, start_proxy):
    api = (await start_proxy(agent)).using(Idempotency_Key="k")
    first = asyncio.create_task(api.post("/v1/responses", {"input": "Why?", "stream": True}, expect=400))
    call = await agent.next_call()
    joined = await api.stream()
    call.refuse(422)
    assert (
        (await joined.final())["longtask"]["failure"]["code"] == (await first)["error_code"] == "agent_request_rejected"
    )


async def test_past_max_turns_a_new_turn_gets_503_and_retry_after(begin):
    api, stream, _ = await begin(server={"max_turns": 1})
    reply = await api.request("POST", "/v1/responses", {"input": "More"})
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1") and "max_turns" in (await reply.json())["message"]
    await api.stop(stream.id)
    assert await api.start()


async def test_an_http_1_0_client_sees_the_end_even_with_keep_alive(agent, start_proxy):
    api = await start_proxy(agent)
    reader, writer = await asyncio.open_connection(*api.url.removeprefix("http://").split(":"))
    body = b'{"input": "Why?", "stream": true}'
    writer.write(
        b"POST /responses HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    )
    await (await agent.next_call()).finish(*wire.said("Hi"))
    assert (await asyncio.wait_for(reader.read(), 30)).endswith(wire.DONE)
    writer.close()


async def test_a_turn_without_notices_has_none_live_or_resumed(begin, agent):
    api, stream, call = await begin({"longtask": {"notices": False}})
    quoted = 'data: {"type":"keepalive"}\n\n'
    await call.finish({"type": "news"}, *wire.step("c1", quoted), wire.checkpoint())
    await (await agent.next_call()).finish(*wire.said("Done"))
    events = await stream.rest()
    numbers = [event["sequence_number"] for event in events]
    assert "keepalive" not in {event["type"] for event in events} and len(numbers) <= numbers[-1]
    assert events[-1]["response"]["output"][0]["output"] == quoted and wire.streamed_text(events) == "Done"
    assert await (await api.resume(stream.id)).rest() == events
    assert await (await api.resume(stream.id, numbers[2])).rest() == events[3:]


async def test_deltas_that_come_one_by_one_are_shown_as_a_later_reader_gets_them(begin):
    api, stream, call = await begin()
    for item_id in ("m1", "m2"):
        await call.send(*wire.step(f"c{item_id}"))
        for text in ("One", ' "delta": ', "é\n\n", ',"sequence_number":7}', "Five"):
            await call.send(wire.delta(text, item_id))
            assert (await stream.until("response.output_text.delta"))["delta"] == text
    await call.finish()
    await stream.final()
    assert await (await api.resume(stream.id)).rest() == stream.events
