"""Whole turns over HTTP, with the test as both the app and the agent."""

import asyncio
from dataclasses import dataclass

from tests.support import wire


@dataclass
class Exchange:
    response: dict
    events: list
    # What the agent was sent.
    body: dict

    @property
    def id(self):
        return self.response["id"]

    @property
    def output(self):
        return self.response["output"]

    @property
    def history(self):
        return self.body["input"]

    @property
    def edits(self):
        return {kind: each["ids"] for kind, each in self.response["longtask"]["history_edits"].items()}

    @property
    def text(self):
        return wire.streamed_text(self.events)


async def talk(api, agent, input, *events, path="/v1/responses", stop=False, **body):
    """The agent replies with `events`. With `stop`, the user stops the turn after them."""
    opening = asyncio.create_task(api.stream(input, path, **body))
    call = await agent.next_call()
    # Once the unknown event has come through, so have all before it.
    await (call.send(*events, {"type": "marker"}) if stop else call.finish(*events))
    stream = await opening
    if stop:
        while "agent_event" not in await stream.until("keepalive"):
            pass
        await api.stop(stream.id)
    return Exchange(await stream.final(full=not path.endswith("/invocations")), stream.events, call.body)


async def new_conversation(api, **body):
    return (await api.post("/v1/conversations", body))["id"]


def assistant(text):
    return {"role": "assistant", "content": text}
