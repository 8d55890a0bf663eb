"""A plain HTTP client of the proxy and of the simulator's controls."""

import asyncio
import json

from tests.support.well_formed import assert_well_formed

PATIENCE = 30
# A route with its own credential needs a closed proxy. This is the `[auth]` of one, and the headers of its caller.
CLOSED = {"identity": "header", "trusted_proxies": ["127.0.0.1"]}
INSIDER = {"X-Forwarded-User": "ann"}


class Stream:
    def __init__(self, response):
        self.response = response
        self.id = response.headers.get("X-Longtask-Response-Id")
        self.events = []
        self.raw = bytearray()
        self.saw_done = False
        self._read_up_to = 0

    async def next(self):
        """The next event, or None at a clean end."""
        async with asyncio.timeout(PATIENCE):
            while True:
                end = self.raw.find(b"\n", self._read_up_to)
                if end < 0:
                    if not (chunk := await self.response.content.readany()):
                        return None
                    self.raw += chunk
                    continue
                line, self._read_up_to = bytes(self.raw[self._read_up_to : end]), end + 1
                if line == b"data: [DONE]":
                    self.saw_done = True
                elif line:
                    assert line.startswith(b"data: ") and not self.saw_done, line
                    self.events.append(json.loads(line[6:]))
                    return self.events[-1]

    async def until(self, name):
        """Read up to an event of this type, or a notice of this name."""
        while event := await self.next():
            if name in (event["type"], event.get("longtask", {}).get("event")):
                return event
        raise AssertionError(f"the stream ended before {name}: {self.events[-3:]}")

    async def rest(self):
        while await self.next():
            pass
        assert self.saw_done
        return self.events

    async def final(self, **how):
        """Read to the end, check the whole stream, and give the final Response."""
        return assert_well_formed(await self.rest(), **how)

    def leave(self):
        self.response.close()


class Api:
    def __init__(self, session, url, headers=None):
        self.session, self.url, self.headers = session, url, headers or {}

    def using(self, token=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return Api(
            self.session, self.url, self.headers | headers | ({"Authorization": f"Bearer {token}"} if token else {})
        )

    async def request(self, method, path, body=None, **options):
        if body is not None:
            options["json"] = body
        return await self.session.request(method, self.url + path, headers=self.headers, **options)

    async def call(self, method, path, body=None, expect=200):
        async with asyncio.timeout(PATIENCE):
            response = await self.request(method, path, body)
            text = await response.text()
        assert response.status == expect, (response.status, text)
        return json.loads(text)

    async def get(self, path, expect=200):
        return await self.call("GET", path, expect=expect)

    async def post(self, path, body=None, expect=200):
        return await self.call("POST", path, body, expect)

    async def delete(self, path, expect=200):
        return await self.call("DELETE", path, expect=expect)

    async def stream(self, input="Why?", path="/v1/responses", **body):
        return await self._stream("POST", path, {"input": input, "stream": True, **body})

    async def resume(self, turn_id, after=None):
        cursor = "" if after is None else f"&starting_after={after}"
        return await self._stream("GET", f"/v1/responses/{turn_id}?stream=true{cursor}")

    async def start(self, input="Why?", **body):
        """Start a background turn, and give its id."""
        return (await self.post("/v1/responses", {"input": input, "background": True, **body}))["id"]

    async def turn(self, turn_id):
        return await self.get(f"/v1/responses/{turn_id}")

    async def stop(self, turn_id):
        return await self.post(f"/v1/responses/{turn_id}/cancel")

    async def steer(self, turn_id, text, expect=202, **body):
        return await self.post(f"/v1/responses/{turn_id}/steer", {"input": text, **body}, expect)

    async def answer(self, turn_id, request_id, expect=200, **body):
        return await self.post(f"/v1/responses/{turn_id}/answers", {"id": request_id, **body}, expect)

    async def _stream(self, method, path, body=None):
        response = await self.request(method, path, body)
        assert response.status == 200, (response.status, await response.text())
        return Stream(response)


class SimulatorControls(Api):
    async def task(self, key):
        return await self.get(f"/simulator/tasks/{key}")

    async def wait(self, key, until):
        return await self.get(f"/simulator/tasks/{key}/wait?until={until}")

    async def release(self, key):
        await self.post(f"/simulator/tasks/{key}/release")


def scenario(name="long", task="task", **options):
    """Body keys that choose what the simulator does."""
    return {"custom_inputs": {"simulator": {"scenario": name, "task": task, **options}}}


async def eventually(probe, patience=PATIENCE):
    """For the few changes that announce themselves with no event, such as retention."""
    async with asyncio.timeout(patience):
        while not (found := await probe()):
            await asyncio.sleep(0.02)
    return found
