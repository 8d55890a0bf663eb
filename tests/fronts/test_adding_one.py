"""The example of a front works as it stands."""

import asyncio
import runpy

from proxy.web import api as table
from proxy.web import application
from tests.support import wire
from tests.support.processes import ROOT


async def test_the_example_answers(start_proxy, agent, monkeypatch):
    front = runpy.run_path(str(ROOT / "examples/plain_text_front.py"))
    monkeypatch.setattr(application, "OPERATIONS", [*table.OPERATIONS, *map(table._of_front, front["ENDPOINTS"])])
    api = await start_proxy(agent)
    asking = asyncio.create_task(api.request("POST", "/v1/ask", data="Why?"))
    call = await agent.next_call()
    await call.finish(*wire.step(), *wire.said("Because."))
    assert (call.history, await (await asking).text()) == ([wire.user("Why?")], "Because.")
