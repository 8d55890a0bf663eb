"""A kill -9 of the proxy while a vendor's server is in the middle of a sentence."""

import asyncio

from tests.support import wire
from tests.support.api import Api
from tests.support.well_formed import assert_well_formed

WORDS = ("One ", "two ", "three ", "four")


async def assert_outlives_a_kill(servers, http, agent, as_delta, last_event, upstream, settings):
    """`agent` is what the vendor's handler relays. A reader resumes by its cursor on the next instance."""
    first = await asyncio.to_thread(servers.proxy, upstream, **settings)
    opening = asyncio.create_task(Api(http, first.url).stream(background=True))
    call = await agent.next_call()
    await call.send(*map(as_delta, WORDS[:2]))
    stream = await opening
    while wire.streamed_text(stream.events) != "One two ":
        assert await stream.next()
    first.kill()
    await call.send(as_delta(WORDS[2]))

    second = await asyncio.to_thread(servers.proxy, upstream, **settings)
    rest = await Api(http, second.url).resume(stream.id, stream.events[-1]["sequence_number"])
    await rest.until("reattached")
    await call.finish(as_delta(WORDS[3]), last_event)
    events = stream.events + await rest.rest()
    response = assert_well_formed(events)
    assert (response["status"], wire.texts(response["output"])) == ("completed", ["".join(WORDS)])
    assert wire.streamed_text(events) == "".join(WORDS) and len(agent.calls) == 1
