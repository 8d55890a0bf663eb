"""Replicas of the real command on one store, and the things that go wrong with them."""

import asyncio
import json
import signal
import subprocess

from tests.support.api import CLOSED, INSIDER, Api

OWN_CREDENTIAL = {
    "match": "*",
    "credentials": "token",
    "token_env": "AGENT_TOKEN",
    "environ": {"AGENT_TOKEN": "own"},
    "auth": CLOSED,
}
# aiohttp logs this, and does no harm, if a handler ends just as the wait for it at shutdown runs out.
_AIOHTTP_RACE = "_handler_waiter.set_result(None)"


class Replica(Api):
    """A client of one process, which can also hurt it."""

    def __init__(self, http, server):
        super().__init__(http, server.url, INSIDER)
        self.server = server

    def logged(self, event=None):
        lines = [json.loads(line) for line in self.server.log.splitlines(keepends=True) if line.endswith("}\n")]
        return [line for line in lines if event in (None, line["event"])]

    @property
    def crashes(self):
        """Tracebacks in the log. No fault from outside should cause one."""
        return [line for line in self.server.log.splitlines() if "Traceback" in line and _AIOHTTP_RACE not in line]

    def kill(self):
        self.server.kill()

    def freeze(self):
        self.server.signal(signal.SIGSTOP)

    def wake(self):
        self.server.signal(signal.SIGCONT)

    def terminate(self):
        self.server.signal(signal.SIGTERM)

    async def exited(self):
        try:
            status = await asyncio.to_thread(self.server.wait, 90)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"it still waits: {self.logged('draining')[-10:]}") from None
        assert status == 0, (status, self.server.log[-2000:])


class Fleet:
    def __init__(self, servers, http, upstream, **settings):
        self.serving = []
        self.ever_started = []
        self._settings = settings
        self._start = lambda **changes: Replica(http, servers.proxy(upstream, **settings | changes))

    async def grow(self, count=1):
        new = await asyncio.gather(*(asyncio.to_thread(self._start) for _ in range(count)))
        self.serving += new
        self.ever_started += new
        return new

    async def replace(self, replica):
        """The process has ended. Until its successor listens, clients go on meeting the closed port."""
        [new] = await self.grow()
        self.serving.remove(replica)
        return new

    async def succeed(self, replica, *flags):
        """Start another process on its port."""
        server = self._settings.get("server", {}) | {"port": int(replica.url.rpartition(":")[2])}
        new = await asyncio.to_thread(self._start, server=server, flags=flags)
        self.serving[self.serving.index(replica)] = new
        self.ever_started.append(new)
        return new

    async def crash(self, replica):
        replica.kill()
        return await self.replace(replica)

    async def restart(self, replica):
        replica.terminate()
        await replica.exited()
        return await self.replace(replica)

    def logged(self, event):
        return [line for replica in self.ever_started for line in replica.logged(event)]

    @property
    def crashes(self):
        return [line for replica in self.ever_started for line in replica.crashes]
