"""One person with one turn, behind a load balancer that picks any replica, dead or alive."""

import asyncio
import contextlib
import hashlib
import itertools
import json
import random
import time
from dataclasses import dataclass, field

import aiohttp

from tests.faults.other_protocols import turn_over_ag_ui, turn_over_chat, turn_over_mcp, turn_over_websocket
from tests.support.api import Stream, scenario
from tests.support.well_formed import TERMINAL

_BROKEN = (aiohttp.ClientError, TimeoutError)
_RETRY_PAUSE = 0.1


@dataclass
class Plan:
    """`steers` and `stop` are in seconds from the turn's start."""

    agent: str = "supervisor"
    # Only a user of `responses` steers, stops, approves or runs in the background.
    protocol: str = "responses"
    # Of a durable agent's handler.
    style: str = "template"
    scenario: str = "long"
    options: dict = field(default_factory=dict)
    background: bool = True
    steers: tuple = ()
    withdraws: bool = False
    stop: float | None = None
    # The chance, after each event, that the connection is cut.
    cut_rate: float = 0.0
    # How long a silent replica is waited for.
    patience: float = 30
    # Whether the audit reads the log again even if the turn went well on one connection.
    rereads: bool = True

    @property
    def reattaches(self):
        return self.agent != "supervisor"


class User:
    """A Genie agent takes no options in a request, so its user needs the `simulator` to give them to."""

    def __init__(self, fleet, task, plan, seed=0, simulator=None):
        self.task, self.plan = task, plan
        self.turn_id = None
        self.started = asyncio.Event()
        self.events = []
        self.accepted_steers = []
        self.stopped_as = None
        self.connections = 0
        # What came over another protocol.
        self.seen = None
        self.agent_was_cut = plan.scenario == "cut"
        self.began_at = self.ended_at = None
        self._fleet, self._simulator = fleet, simulator
        self._random = random.Random(f"{seed} {task}")

    async def run(self):
        self.began_at = time.monotonic()
        if self.plan.protocol == "mcp":
            await self._call_as_a_tool()
        elif self.plan.protocol != "responses":
            await self._start_over_other_protocol()
        async with asyncio.TaskGroup() as self._errands:
            for number, delay in enumerate(self.plan.steers):
                self._errands.create_task(self._steer(delay, f"Mind note {number} of {self.task}."))
            if self.plan.stop is not None:
                self._errands.create_task(self._stop(self.plan.stop))
            while not (self.events and self.events[-1]["type"] in TERMINAL):
                with contextlib.suppress(*_BROKEN):
                    await self._follow()
                await asyncio.sleep(_RETRY_PAUSE)
            self.ended_at = time.monotonic()

    async def stored(self):
        """The turn's whole log and its Response, as a newcomer gets them."""
        while (response := await self._insist("GET", ""))["status"] == "in_progress":
            await asyncio.sleep(_RETRY_PAUSE)
        while True:
            with contextlib.suppress(*_BROKEN):
                async with await self._request("GET", f"/{self.turn_id}?stream=true") as reply:
                    data = await reply.read()
                assert reply.status in (200, 503), (reply.status, data)
                log = [json.loads(line[6:]) for line in data.splitlines() if line.startswith(b"data: {")]
                if log and log[-1]["type"] in TERMINAL:
                    return log, response
            await asyncio.sleep(_RETRY_PAUSE)

    async def _body(self):
        plan = self.plan
        body = scenario(plan.scenario, self.task, **plan.options)
        if plan.agent == "genie":
            await self._simulator.post(f"/simulator/genie/genie-{self.task}", body["custom_inputs"]["simulator"])
            return {"model": f"genie-{self.task}"}
        if plan.agent == "durable":
            body["custom_inputs"]["style"] = plan.style
        return body | {"model": plan.agent}

    async def _call_as_a_tool(self):
        """A tool takes no options, so the question picks the scenario, and is the key of the task's record."""
        plan, question = self.plan, f"{self.plan.scenario} {self.task}"
        digest = hashlib.sha256(json.dumps(question).encode()).hexdigest()
        self.task = question if plan.agent == "durable" else f"task-{digest[:12]}"
        self.seen = await turn_over_mcp(
            lambda: self._random.choice(self._fleet.serving), plan.agent, question, plan.patience
        )
        self.turn_id = self.seen.turn_id

    async def _start_over_other_protocol(self):
        """If its connection breaks, what is left of the turn is read over HTTP."""
        talks = {"chat": turn_over_chat, "websocket": turn_over_websocket, "ag-ui": turn_over_ag_ui}
        task, talk = self.task, talks[self.plan.protocol]
        for attempt in itertools.count(1):
            api = self._random.choice(self._fleet.serving).using(Idempotency_Key=self.task)
            self.seen = await talk(api, await self._body(), self.plan.patience)
            if self.seen.turn_id:
                self.turn_id = self.seen.turn_id
                return
            if self.plan.protocol == "websocket":
                # A socket has no idempotency key. The turn may have begun, and asking again is a new task.
                self.task = f"{task}-{attempt}"
            await asyncio.sleep(_RETRY_PAUSE)

    async def _follow(self):
        if self.turn_id:
            cursor = f"&starting_after={self.events[-1]['sequence_number']}" if self.events else ""
            opening = self._request("GET", f"/{self.turn_id}?stream=true{cursor}")
        else:
            body = {"input": "Why?", "stream": True, "background": self.plan.background}
            body |= {"longtask": {"approvals": "hold"}} | await self._body()
            opening = self._request("POST", "", body, key=self.task)
        async with await opening as response:
            self.turn_id = self.turn_id or response.headers.get("X-Longtask-Response-Id")
            if self.turn_id:
                self.started.set()
            if response.status != 200:
                # A turn that fails before its headers is named by them, and is then read like any other.
                assert response.status == 503 or "X-Longtask-Response-Id" in response.headers, await response.text()
                return
            self.connections += 1
            stream = Stream(response)
            while (event := await stream.next()) and "sequence_number" in event:
                self._see(event)
                if self._random.random() < self.plan.cut_rate:
                    stream.leave()
                    return

    def _see(self, event):
        self.events.append(event)
        news = event.get("longtask", {})
        if news.get("waiting_for") == "answers":
            for ask in news["pending"]:
                self._errands.create_task(self._insist("POST", "answers", {"id": ask["id"], "approve": True}))

    async def _steer(self, delay, text):
        await self.started.wait()
        await asyncio.sleep(delay)
        if steer := await self._insist("POST", "steer", {"input": text}, key=text):
            self.accepted_steers.append(text)
            if self.plan.withdraws:
                await self._insist("DELETE", f"steer/{steer['id']}")

    async def _stop(self, delay):
        await self.started.wait()
        await asyncio.sleep(delay)
        self.stopped_as = (await self._insist("POST", "cancel"))["status"]

    async def _insist(self, method, action, body=None, key=None):
        """Ask until some replica gives an answer. None is a 409: the turn is past that."""
        while True:
            with contextlib.suppress(*_BROKEN):
                async with await self._request(method, f"/{self.turn_id}/{action}".rstrip("/"), body, key) as response:
                    text = await response.text()
                if response.status != 503:
                    assert response.status in (200, 202, 409), (action, response.status, text)
                    return json.loads(text) if response.ok else None
            await asyncio.sleep(_RETRY_PAUSE)

    def _request(self, method, path, body=None, key=None):
        replica = self._random.choice(self._fleet.serving)
        api = replica.using(Idempotency_Key=key) if key else replica
        timeout = aiohttp.ClientTimeout(sock_read=self.plan.patience)
        return api.request(method, f"/v1/responses{path}", body, timeout=timeout)
