import asyncio

import pytest


@pytest.fixture
def begin(agent, start_proxy):
    """Starts a proxy and a streamed turn. Gives the Api, the stream, and the agent's call with its headers sent."""

    async def start(body=None, token=None, **settings):
        api = await start_proxy(agent, **settings)
        api.headers = api.using(token).headers
        opening = asyncio.create_task(api.stream(**body or {}))
        call = await agent.next_call()
        await call.send()
        return api, await opening, call

    return start
