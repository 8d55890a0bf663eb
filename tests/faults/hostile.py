"""One owner who asks for more than anyone should, and the agent that obliges."""

import asyncio
import json
import re
import secrets
from collections import Counter

import aiohttp

from tests.support import wire
from tests.support.agent import agent_playing

MODEL = "hostile"
MB = 10**6
_ORDER = re.compile(rb"order:(\w+):(\d+):(\d+)")
_A_WRITE = 2**18


def order(ending, steps, size):
    """The input that has the agent send `steps` results of `size` bytes, and then an `answer` or an `approval`."""
    return f"order:{ending}:{steps}:{size}"


def agent():
    """Use with `async with`, which gives its address."""
    return agent_playing(_script)


async def _script(body, write):
    orders = _ORDER.findall(body)
    if orders and b"mcp_approval_response" not in body:
        ending, steps, size = orders[-1]
        await _send_steps(int(steps), int(size), write)
        if ending == b"approval":
            await write(wire.frame(wire.approval()) + wire.DONE)
            return
    await write(b"".join(map(wire.frame, wire.said("Done"))) + wire.DONE)


async def _send_steps(steps, size, write):
    """Each result is new, so that the store cannot keep one for all."""
    template, burst = b"".join(map(wire.frame, wire.step("c%d", "%b"))), bytearray()
    for number in range(steps):
        burst += template % (number, number, number, secrets.token_hex(size // 2).encode())
        if len(burst) >= _A_WRITE or number == steps - 1:
            await write(bytes(burst))
            burst.clear()
            await asyncio.sleep(0)


class Owner:
    """Reads every reply to its end and keeps only the start, so that the load's own process stays quick."""

    def __init__(self, http, url, token):
        self.statuses = Counter()
        self._http = http
        self._url = url
        self._headers = {"Authorization": f"Bearer {token}", "X-Forwarded-User": token}

    async def ask(self, method, path, body=None):
        """The status, and the first id in the reply."""
        async with self._http.request(method, f"{self._url}/v1{path}", json=body, headers=self._headers) as reply:
            head = b""
            async for chunk in reply.content.iter_any():
                head += chunk[: 4096 - len(head)]
        self.statuses[reply.status] += 1
        found = re.search(rb'"id":"((?:resp|conv)_\w+)"', head)
        return reply.status, found and found[1].decode()

    async def run(self, text, **body):
        """Follow a new turn to its end, and give its id."""
        return (await self.ask("POST", "/responses", {"model": MODEL, "input": text, "stream": True, **body}))[1]

    async def run_until_it_waits(self, steps, size):
        body = {"model": MODEL, "input": order("approval", steps, size), "longtask": {"approvals": "hold"}}
        body |= {"stream": True, "background": True}
        async with self._http.post(f"{self._url}/v1/responses", json=body, headers=self._headers) as reply:
            self.statuses[reply.status] += 1
            seen = b""
            async for chunk in reply.content.iter_any():
                seen = seen[-100:] + chunk
                if b'"event":"waiting"' in seen:
                    return reply.headers["X-Longtask-Response-Id"]
        return None

    async def approve(self, turn_id):
        """An instance then takes the turn from the store, as it does that of a dead one."""
        await self.ask("POST", f"/responses/{turn_id}/answers", {"id": "ap1", "approve": True})
        await self.ask("GET", f"/responses/{turn_id}?stream=true&starting_after={2**53}")

    async def chain(self, length):
        turn_id = None
        for _ in range(length):
            turn_id = await self.run("And then?", previous_response_id=turn_id)


async def abuse(url, token, scale=1.0):
    """Do each thing once. `url` may be a function that gives a replica's. Counts the replies by status.

    The proxy needs a route that matches MODEL and leads to `agent()`. A connection that breaks counts as "cut".
    """
    statuses = Counter()
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=300)) as http:
        for act in (_burst, _huge_result, _large_turn, _takeover, _long_message, _long_chain, _past_the_limits):
            owner = Owner(http, url() if callable(url) else url, token)
            try:
                await act(owner, lambda usual: max(2, int(usual * scale)))
            except aiohttp.ClientError:
                statuses["cut"] += 1
            statuses += owner.statuses
    return statuses


async def _read_and_delete(owner, turn_id):
    for path in (f"/responses/{turn_id}", f"/responses/{turn_id}?stream=true", "/responses?limit=100"):
        await asyncio.gather(*(owner.ask("GET", path) for _ in range(3)))
    await owner.ask("DELETE", f"/responses/{turn_id}")


async def _burst(owner, sized):
    await _read_and_delete(owner, await owner.run(order("answer", sized(10_000), 1000)))


async def _huge_result(owner, sized):
    await _read_and_delete(owner, await owner.run(order("answer", 1, sized(20 * MB))))


async def _large_turn(owner, sized):
    await _read_and_delete(owner, await owner.run(order("answer", sized(50), MB)))


async def _takeover(owner, sized):
    await owner.approve(await owner.run_until_it_waits(sized(10), MB))


async def _long_message(owner, sized):
    _, conversation = await owner.ask("POST", "/conversations", {})
    for text in ("x" * sized(5 * MB), "And now?"):
        await owner.run(text, conversation=conversation)
    await owner.ask("DELETE", f"/conversations/{conversation}")


async def _long_chain(owner, sized):
    await owner.chain(sized(200))


async def _past_the_limits(owner, sized):
    for given in ([wire.user("x")] * 50_001, json.loads("[" * 300 + "]" * 300), [[]] * 10**6, "x" * 17 * MB):
        await owner.run(given)
