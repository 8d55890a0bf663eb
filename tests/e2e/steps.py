"""Steps that many tests of real processes take."""

import asyncio

from tests.support.api import eventually
from tests.support.wire import delta, step, texts


async def begin(api, agent, **body):
    """A streamed turn in which the agent has run a tool and is half way through a sentence."""
    opening = asyncio.create_task(api.stream(**body))
    call = await agent.next_call()
    await call.send(*step(), delta("Half"))
    stream = await opening
    await stream.until("response.output_text.delta")
    return stream, call


async def text_stored(api, turn_id):
    """Wait until deltas have been flushed, as an instance that does not hold the turn sees."""
    reader = await api.resume(turn_id)
    await reader.until("response.output_text.delta")
    reader.leave()


async def until_readiness(api, status):
    async def probe():
        async with await api.request("GET", "/readyz") as response:
            return response.status == status

    await eventually(probe)


async def until_logged(replica, event):
    async def probe():
        return replica.logged(event)

    return await eventually(probe)


async def begin_drain(replica):
    replica.terminate()
    await until_readiness(replica, 503)


async def final_of(api, turn_id, **how):
    return await (await api.resume(turn_id)).final(**how)


def ending(response):
    """The failure's code, or "completed", and the agent's first words."""
    return (response["longtask"]["failure"] or {"code": response["status"]})["code"], texts(response["output"])[0]
