"""One owner's excesses cost the others no turn."""

import asyncio

import pytest

from tests.faults import hostile
from tests.support.api import Api

pytestmark = [pytest.mark.soak, pytest.mark.timeout(400)]


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_every_turn_beside_a_hostile_owner_completes(servers, http, stack, request, database):
    store = request.getfixturevalue("postgres_store") if database == "postgres" else None
    upstream = await stack.enter_async_context(hostile.agent())
    server = await asyncio.to_thread(servers.proxy, upstream, store=store)
    abusing = asyncio.create_task(hostile.abuse(server.url, "hostile", scale=0.2))
    api, ends = Api(http, server.url).using("calm"), set()
    while not abusing.done():
        ends.add((await (await api.stream()).final())["status"])
        await asyncio.wait([abusing], timeout=0.1)
    assert ends == {"completed"} and abusing.result().keys() == {200, 400, 413}
    assert "Traceback" not in server.log
