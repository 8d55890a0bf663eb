import asyncio

import pytest

from proxy.runtime.driver.record_writer import RecordWriter
from tests.support.api import Api
from tests.support.ports import free_port


async def test_an_instance_is_ready_only_once_the_turns_of_a_crash_are_settled(
    agent, begin, start_proxy, http, store_settings, monkeypatch
):
    if not store_settings["url"].startswith("sqlite"):
        pytest.skip("on PostgreSQL, another instance settles them")
    first, stream, _ = await begin()
    first.proxy.state.instance.drivers.get(stream.id).close()
    stream.leave()
    await first.shut_down()
    reached, may_land = asyncio.Event(), asyncio.Event()
    land = RecordWriter._land

    async def held_up(*arguments):
        reached.set()
        await may_land.wait()
        return await land(*arguments)

    monkeypatch.setattr(RecordWriter, "_land", held_up)
    port = free_port()
    starting = asyncio.create_task(start_proxy(agent, server={"port": port}))
    await reached.wait()
    await Api(http, f"http://127.0.0.1:{port}").get("/readyz", expect=503)
    may_land.set()
    api = await starting
    await api.get("/readyz")
    assert (await api.turn(stream.id))["longtask"]["failure"]["code"] == "proxy_interrupted"
