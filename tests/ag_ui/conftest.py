import asyncio

import pytest

from tests.support.ag_ui import Thread


@pytest.fixture
async def thread(start_proxy, agent):
    return Thread((await start_proxy(agent, question_tools=["ask_user"])).using("ann"))


@pytest.fixture
def begin(agent):
    """Gives a new run, and the agent's call with its headers sent."""

    async def begun(thread, question=None, **fields):
        async with asyncio.TaskGroup() as group:
            running = group.create_task(thread.run(question, **fields))
            call = await agent.next_call()
            await call.send()
        return running.result(), call

    return begun


@pytest.fixture
def play(begin):
    """Gives a run that has ended, in which the agent sent these events. It has the agent's `call`."""

    async def played(thread, question, *events, **fields):
        run, call = await begin(thread, question, **fields)
        await call.finish(*events)
        run.call, run.last = call, await run.end()
        return run

    return played
