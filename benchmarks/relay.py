"""The yardstick: aiohttp on uvloop, copying an agent's bytes to a client. Takes the agent's address."""

import asyncio
import sys

import aiohttp
import uvloop
from aiohttp import web


async def serve(upstream):
    async def relay(request):
        async with session.post(upstream + request.path, data=await request.read()) as reply:
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            while chunk := await reply.content.readany():
                await response.write(chunk)
        return response

    app = web.Application()
    app.router.add_post("/{path:.*}", relay)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    unlimited = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout(total=None)}
    async with aiohttp.ClientSession(**unlimited) as session:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1]))
