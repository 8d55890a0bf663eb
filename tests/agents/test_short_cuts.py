"""A delta that arrives alone takes a short cut, which must give what the long way gives."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.agents import agent_of
from proxy.config.settings import Route
from proxy.protocol.model.ids import Ids
from proxy.protocol.model.output import Output
from proxy.protocol.wire import sse
from proxy.runtime.driver.memory import TurnMemory
from proxy.turn.history.transcript import AgentHistory
from proxy.turn.model.record import Request, Turn

DELTA = "response.output_text.delta"
TEXTS = st.text(max_size=6) | st.sampled_from(['"sequence_number": 9,', '", "id": "m2"}\n\n', "{", "\\", "\ud83d"])
STYLES = {
    "background": lambda text, item_id, n: {"type": DELTA, "item_id": item_id, "delta": text, "sequence_number": n},
    "durable template": lambda text, item_id, n: {"type": "delta", "content": text, "id": item_id},
    "durable responses": lambda text, item_id, n: {"type": DELTA, "item_id": item_id, "delta": text},
}


def translated(agent, chunks):
    turn = Turn("resp_1", "owner", Request("main", "/responses", {}), 0, 0)
    memory = TurnMemory(turn, Ids(turn.id, []), Output(), AgentHistory([], []))
    translator = agent_of(Route(upstream="example.com", agent=agent)).translator(turn, memory.stitcher, memory.history)
    frames = b"".join(frame for chunk in chunks for frame in translator.frames(chunk))
    return [json.loads(each) for each in sse.Parser().feed(frames)], translator.count, translator.reconnect()


@pytest.mark.parametrize("style", STYLES)
@given(deltas=st.lists(st.tuples(TEXTS, st.sampled_from(["m1", "m1", "m2"]), st.integers(1, 2)), max_size=8))
def test_the_same_events_come_of_whole_chunks_and_of_halves(style, deltas):
    agent, chunks = style.split()[0], []
    for number, (text, item_id, copies) in enumerate(deltas, 1):
        event = STYLES[style](text, item_id, number)
        cursor = f"id: {number}\n" if agent == "durable" else ""
        chunks += [f"{cursor}event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()] * copies
    events, count, query = translated(agent, chunks)
    assert (events, count, query) == translated(agent, [half for each in chunks for half in (each[:20], each[20:])])
    assert ("".join(each["delta"] for each in events), count) == ("".join(text for text, *_ in deltas), len(deltas))
