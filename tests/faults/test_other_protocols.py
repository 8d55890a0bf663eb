"""The fault run's clients of Chat and of the socket."""

import pytest

from tests.faults.other_protocols import turn_over_chat, turn_over_websocket
from tests.support import wire
from tests.support.api import scenario


@pytest.mark.parametrize("client", [turn_over_chat, turn_over_websocket])
async def test_a_client_gives_the_turn_its_text_and_its_ending(start_proxy, simulator, client):
    api = await start_proxy(simulator)
    for name, ending in [("short", "completed"), ("cut", "agent_connection_lost")]:
        seen = await client(api, scenario(name, task=name))
        texts = wire.texts((await api.turn(seen.turn_id))["output"])
        assert seen.ending == ending and seen.text.count(texts[-1].strip()) == 1
