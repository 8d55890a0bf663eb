"""A receiver of webhooks on a real socket. It takes only what the OpenAI SDK's own check accepts."""

import asyncio
import base64
import contextlib
import json
import time

import openai
from aiohttp import web

from proxy.app import listening

SECRET = "whsec_" + base64.b64encode(b"a secret for tests and benchmarks").decode()
ENVIRON = {"HOOK_SECRET": SECRET}
ENDS = ("response.completed", "response.failed", "response.incomplete", "response.cancelled")


class Receiver:
    def __init__(self):
        self.url = None
        # Every verified attempt as (headers, body), repeats too. The events that were taken, and when, by id.
        self.attempts, self.events, self.taken_at = [], {}, {}
        self.unverified = 0
        # An async function of the request. A response from it is given in place of taking the hook.
        self.misbehave = None
        self._verifier = openai.OpenAI(api_key="unused", base_url="http://127.0.0.1:1", webhook_secret=SECRET).webhooks
        self._changed = asyncio.Event()

    def table(self, **keys):
        """Its `[[webhooks]]` table. The proxy needs ENVIRON."""
        return {"url": self.url, "secret_env": "HOOK_SECRET", **keys}

    @property
    def ends(self):
        """The type of each ended turn's hook, by the turn's id."""
        return {each["data"]["id"]: each["type"] for each in self.events.values() if each["type"] in ENDS}

    async def until(self, condition, patience=30):
        async with asyncio.timeout(patience):
            while not (found := condition()):
                self._changed.clear()
                await self._changed.wait()
        return found

    async def event(self, turn_id, kind):
        def find():
            return next((e for e in self.events.values() if (e["data"]["id"], e["type"]) == (turn_id, kind)), None)

        return await self.until(find)

    async def handle(self, request):
        body, now = await request.read(), time.monotonic()
        try:
            self._verifier.verify_signature(body, request.headers)
        except ValueError:
            self.unverified += 1
            return web.Response(status=400)
        self.attempts.append((request.headers, body))
        self._changed.set()
        if self.misbehave and (response := await self.misbehave(request)) is not None:
            return response
        event = json.loads(body)
        self.events.setdefault(event["id"], event)
        self.taken_at.setdefault(event["id"], now)
        self._changed.set()
        return web.Response(status=204)


@contextlib.asynccontextmanager
async def receiving(port=0):
    receiver, app = Receiver(), web.Application()
    app.router.add_post("/{path:.*}", receiver.handle)
    async with listening(app, "127.0.0.1", port) as url:
        receiver.url = f"{url}/hooks/"
        yield receiver
    assert not receiver.unverified
