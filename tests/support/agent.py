"""An agent on a real socket that a test drives by hand, for what the simulator never sends."""

import asyncio
import contextlib
import json

from aiohttp import web

from proxy.app import listening
from tests.support.wire import DONE, frame

PATIENCE = 45


class Call:
    """One request that the agent got. Nothing is answered until the test says so."""

    def __init__(self, request, data):
        self.request, self.data, self.headers, self.path = request, data, request.headers, request.path_qs
        self.left = asyncio.Event()
        self.reply = asyncio.get_running_loop().create_future()
        self._stream = None

    @property
    def body(self):
        return json.loads(self.data)

    @property
    def history(self):
        return self.body["input"]

    async def send(self, *events):
        if self._stream is None:
            self._stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await self._stream.prepare(self.request)
        if events:
            await self._stream.write(b"".join(map(frame, events)))

    async def end(self, *events):
        await self.send(*events)
        if not self.reply.done():
            self.reply.set_result(self._stream)

    async def finish(self, *events):
        await self.end(*events, DONE)

    def refuse(self, status, message="no", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.respond(web.json_response({"error_code": "REFUSED", "message": message}, status=status, headers=headers))

    def respond(self, response):
        self.reply.set_result(response)

    def cut(self):
        self.request.transport.close()

    async def closed_by_proxy(self):
        await asyncio.wait_for(self.left.wait(), PATIENCE)


class Agent:
    def __init__(self):
        self.calls = []
        self.url = None
        self._arrivals = asyncio.Queue()
        self.app = web.Application(client_max_size=2**26)
        self.app.router.add_route("*", "/{path:.*}", self._handle)

    async def next_call(self):
        return await asyncio.wait_for(self._arrivals.get(), PATIENCE)

    async def _handle(self, request):
        call = Call(request, await request.read())
        self.calls.append(call)
        self._arrivals.put_nowait(call)
        try:
            return await call.reply
        finally:
            call.left.set()


@contextlib.asynccontextmanager
async def agent_playing(script):
    """Gives the address of an agent that answers each request with `await script(body, write)`."""

    async def handle(request):
        body = await request.read()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            await script(body, response.write)
        return response

    app = web.Application(client_max_size=2**23)
    app.router.add_post("/{path:.*}", handle)
    async with listening(app, "127.0.0.1", 0) as url:
        yield url
