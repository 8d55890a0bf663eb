"""What is large goes in slices, and arrives as if it had not."""

import asyncio
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.protocol.wire import jsonio, sse
from tests.support import wire
from tests.support.api import eventually

KEYS = st.sampled_from(["response", "output", "data", "id", "é\u2028"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(VALUES)
def test_slices_make_up_the_same_json(value):
    assert json.dumps(json.loads(b"".join(jsonio.dumps_in_slices(value)))) == json.dumps(value)
    assert sse.payloads_of(sse.frame_of_slices(jsonio.dumps_in_slices(value))) == [
        b"".join(jsonio.dumps_in_slices(value))
    ]


def test_no_slice_holds_a_whole_turn():
    event = {"type": "response.completed", "response": {"output": [{"text": "x" * 1000}] * 3000, "id": "a"}}
    slices = list(jsonio.dumps_in_slices(event))
    assert b"".join(slices) == jsonio.dumps(event) and max(map(len, slices)) < 300_000


async def test_a_burst_that_ends_in_a_reset_is_kept_whole(begin, agent):
    api, stream, call = await begin(token="ann")
    outputs = [f"{number} " * 300 for number in range(400)]
    await call.send(*(event for n, output in enumerate(outputs) for event in wire.step(f"c{n}", output)))
    await call.send(wire.checkpoint())
    call.cut()
    await (await agent.next_call()).finish(*wire.said("Done"))
    final = await stream.final()
    assert [item["output"] for item in final["output"] if "output" in item] == outputs
    assert await api.turn(stream.id) == final == (await api.get("/v1/responses"))["data"][0]


async def test_a_large_answer_follows_the_heartbeats_of_a_reply_without_a_stream(agent, start_proxy):
    api = await start_proxy(agent, server={"heartbeat": 0.05})
    reply = await api.request("POST", "/v1/responses", {"input": "Why?"})
    outputs = [str(number) * 300_000 for number in range(5)]
    steps = [event for n, output in enumerate(outputs) for event in wire.step(f"c{n}", output)]
    await (await agent.next_call()).finish(*steps, *wire.said("Done"))
    assert [item["output"] for item in (await reply.json())["output"] if "output" in item] == outputs


async def test_a_client_that_reads_nothing_of_a_large_reply_is_dropped(begin, monkeypatch):
    api, stream, call = await begin()
    await call.finish(*(event for n in range(40) for event in wire.step(f"c{n}", "x" * 300_000)), *wire.said("Done"))
    await stream.response.read()
    monkeypatch.setattr("proxy.web.live._LONGEST_CONGESTION", 0.1)
    host, port = api.url.removeprefix("http://").split(":")
    reader, writer = await asyncio.open_connection(host, port)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    writer.write(f"GET /v1/responses/{stream.id} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
    assert b"200" in await reader.readline()
    kept = api.proxy.state.instance.store.turns._outputs._large._values

    async def is_let_go():
        return not kept

    await eventually(is_let_go)
    assert len(await asyncio.wait_for(reader.read(), 30)) < 40 * 300_000
    writer.close()


@pytest.mark.parametrize(("limit", "most"), [("MAX_HISTORY_ITEMS", 3), ("MAX_HISTORY_BYTES", 5000)])
async def test_a_history_past_its_limit_is_only_read_and_cut(agent, start_proxy, monkeypatch, limit, most):
    monkeypatch.setattr(f"proxy.store.entries.{limit}", most)
    api = await start_proxy(agent)
    conversation = (await api.post("/v1/conversations", {}))["id"]
    items = f"/v1/conversations/{conversation}/items"
    turn_id = await api.start(conversation=conversation)
    await (await agent.next_call()).finish(*wire.step("c1", "x" * 5000), *wire.said("Done"))
    result = (await (await api.resume(turn_id)).final())["output"][0]
    for path, body in (
        ("/v1/responses", {"input": "And?", "conversation": conversation}),
        ("/v1/responses", {"input": "And?", "previous_response_id": turn_id}),
        (f"/v1/responses/{turn_id}/continue", {}),
    ):
        assert "stored history is past the limit" in (await api.post(path, body, expect=413))["message"]
    await api.delete(f"{items}/{result['id']}")
    assert len((await api.get(items))["data"]) == 2 and len(agent.calls) == 1
