"""A client of WebSocket mode: the OpenAI SDK's connection, or a plain one that can send anything."""

import asyncio
import json

import openai

PATIENCE = 30
TERMINAL = ("response.completed", "response.incomplete", "response.failed")


class Socket:
    def __init__(self, send, receive, close, plain=None):
        self.send, self._receive, self.close, self.plain = send, receive, close, plain
        self.events = []

    @classmethod
    async def of_sdk(cls, stack, api):
        token = api.headers.get("Authorization", "token").removeprefix("Bearer ")
        client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key=token))
        connection = await stack.enter_async_context(client.responses.connect())

        async def receive():
            return (await connection.recv()).to_dict(mode="json", warnings=False)

        return cls(connection.send, receive, connection.close)

    @classmethod
    async def open(cls, stack, api, path="/v1/responses", **options):
        opening = api.session.ws_connect(api.url + path, headers=api.headers, max_msg_size=0, **options)
        plain = await stack.enter_async_context(opening)

        async def receive():
            return json.loads(await plain.receive_str())

        return cls(plain.send_json, receive, plain.close, plain)

    async def create(self, input="Why?", **body):
        await self.send({"type": "response.create", "input": input, **body})

    async def steer(self, response_id, input):
        """The event that accepts or refuses it."""
        await self.send({"type": "response.steer", "previous_response_id": response_id, "input": input})
        return await self.until("response.steer.accepted", "response.steer.failed")

    async def next(self):
        self.events.append(await asyncio.wait_for(self._receive(), PATIENCE))
        return self.events[-1]

    async def until(self, *types):
        while (event := await self.next())["type"] not in types:
            assert event["type"] != "error", event
        return event

    async def final(self):
        return (await self.until(*TERMINAL))["response"]

    async def close_code(self):
        """Of a plain socket that is to get no more events."""
        message = await asyncio.wait_for(self.plain.receive(), PATIENCE)
        assert message.type.name == "CLOSE", message
        return message.data
