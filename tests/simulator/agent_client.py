"""A minimal client of the simulator that shares nothing with the proxy."""

import json
from dataclasses import dataclass

import aiohttp
import pytest

from proxy.simulator import Simulator

PATH = "/serving-endpoints/responses"


def user(text):
    return {"role": "user", "content": text}


def go_on(checkpoint):
    return {"type": "task_continue_response", "continue_request_id": checkpoint["id"]}


def body(history, key="input", **options):
    return {
        key: history,
        "stream": True,
        "databricks_options": {"long_task": True},
        "custom_inputs": {"simulator": {"task": "t", **options}},
    }


@dataclass
class Stream:
    raw: bytes

    @property
    def events(self):
        frames = [frame.partition(b"data: ")[2] for frame in self.raw.split(b"\n\n") if frame]
        return [json.loads(frame) for frame in frames if frame != b"[DONE]"]

    @property
    def items(self):
        return [event["item"] for event in self.events if event.get("type") == "response.output_item.done"]

    @property
    def deltas(self):
        return [event["delta"] for event in self.events if event.get("type") == "response.output_text.delta"]

    @property
    def text(self):
        return "".join(self.deltas)


async def read_until_cut(response):
    raw = b""
    with pytest.raises(aiohttp.ClientPayloadError):
        async for chunk in response.content.iter_any():
            raw += chunk
    return Stream(raw)


class Agent:
    def __init__(self, http):
        self.http = http

    @classmethod
    async def start(cls, aiohttp_client, **settings):
        return cls(await aiohttp_client(Simulator(**settings).app))

    async def post(self, history, **options):
        return await self.http.post(PATH, json=body(history, **options))

    async def segment(self, history, **options):
        response = await self.post(history, **options)
        assert response.status == 200, await response.text()
        return Stream(await response.read())

    async def refusal(self, history, **options):
        response = await self.post(history, **options)
        assert response.status == 400
        error = await response.json()
        assert error.keys() == {"error_code", "message"}
        return error["message"]

    async def follow_up(self, history, **options):
        items = (await self.segment(history, **options)).items
        return [*history, *items, go_on(items[-1])]

    async def run(self, history, **options):
        """Follow checkpoints to the end, and return the whole history."""
        while True:
            history = history + (await self.segment(history, **options)).items
            if history[-1]["type"] != "task_continue_request":
                return history
            history.append(go_on(history[-1]))

    async def stats(self, task="t"):
        return await (await self.http.get(f"/simulator/tasks/{task}")).json()

    async def wait(self, until):
        response = await self.http.get("/simulator/tasks/t/wait", params={"until": until})
        assert response.status == 200, await response.text()
        return await response.json()

    async def assert_finished_with_each_tool_run_once(self, runs):
        stats = await self.stats()
        assert stats["finished"]
        assert list(stats["tool_runs"].values()) == [1] * runs
