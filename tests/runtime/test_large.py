"""What is large goes in slices, and arrives as if it had not."""

import json

from hypothesis import given
from hypothesis import strategies as st

from proxy.protocol import jsonio, sse
from tests.support import wire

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
    api, stream, call = await begin()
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
