"""No background task dies unseen."""

import structlog.testing

from proxy.runtime.log.flusher import Flusher
from tests.support import wire
from tests.support.api import eventually


def crashing(monkeypatch, times):
    """Makes the flusher die this often, each time as soon as it is started."""
    run, left = Flusher.run, [times]

    async def dying(self):
        left[0] -= 1
        if left[0] >= 0:
            raise KeyError("unforeseen")
        await run(self)

    monkeypatch.setattr(Flusher, "run", dying)


async def test_a_task_that_crashes_is_logged_and_started_again(begin, monkeypatch):
    crashing(monkeypatch, 1)
    with structlog.testing.capture_logs() as lines:
        api, stream, call = await begin()
        await call.finish(*wire.said("Hi"))
        assert (await stream.final())["status"] == "completed"
    assert [line["event"] for line in lines if line["log_level"] == "error"] == ["chore_crashed"]
    await api.get("/readyz")


async def test_an_instance_whose_task_keeps_crashing_is_not_ready(agent, start_proxy, monkeypatch):
    crashing(monkeypatch, 1000)
    api = await start_proxy(agent)

    async def refusal():
        async with await api.request("GET", "/readyz") as reply:
            return reply.status == 503 and await reply.json()

    assert (await eventually(refusal))["error_code"] == "instance_unhealthy"
    await api.post("/v1/responses", {"input": "Why?"}, expect=503)
