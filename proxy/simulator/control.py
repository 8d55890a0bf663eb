"""The /simulator endpoints, with which a test in another process watches and drives the agent."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web

from proxy.simulator.records import TaskRecord, TaskRecords
from proxy.simulator.tokens import Tokens
from proxy.simulator.wire import Refusal, read_object

_DEFAULT_WAIT = 20
_LONGEST_WAIT = 120
_CONDITIONS: dict[str, Callable[[TaskRecord], bool]] = {
    "holding": lambda record: record.holding is not None,
    "closed": lambda record: record.closed_at is not None,
    "finished": lambda record: record.finished,
    "cancelled": lambda record: record.cancels > 0 and record.running == 0,
}


@dataclass
class Control:
    records: TaskRecords
    tokens: Tokens

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/simulator/tasks", self._list_tasks),
            web.get("/simulator/tasks/{key}", self._get_task),
            web.get("/simulator/tasks/{key}/wait", self._wait),
            web.post("/simulator/tasks/{key}/release", self._release),
            web.post("/simulator/tasks/{key}/cut", self._cut),
            web.post("/simulator/cut", self._cut_all),
            web.post("/simulator/tokens", self._add_token),
            web.delete("/simulator/tokens/{token}", self._expire_token),
            web.delete("/simulator/oauth-tokens", self._expire_oauth_tokens),
        ]

    async def _list_tasks(self, request: web.Request) -> web.Response:
        return web.json_response({key: record.report() for key, record in self.records.items() if record.requests})

    async def _get_task(self, request: web.Request) -> web.Response:
        return web.json_response(self._record(request).report())

    async def _wait(self, request: web.Request) -> web.Response:
        until = request.query.get("until", "")
        if until not in _CONDITIONS:
            raise Refusal(f"'until' must be one of {', '.join(_CONDITIONS)}.")
        seconds = _timeout(request)
        record = self.records[request.match_info["key"]]
        try:
            async with asyncio.timeout(seconds):
                await record.wait_until(_CONDITIONS[until])
        except TimeoutError:
            error = {"error_code": "DEADLINE_EXCEEDED", "message": f"The task was not {until} within {seconds:g} s."}
            return web.json_response(error | record.report(), status=408)
        return web.json_response(record.report())

    async def _release(self, request: web.Request) -> web.Response:
        return web.json_response({"released": self._record(request).release()})

    async def _cut(self, request: web.Request) -> web.Response:
        return web.json_response({"cut": self._record(request).cut_connections()})

    async def _cut_all(self, request: web.Request) -> web.Response:
        return web.json_response({"cut": sum(record.cut_connections() for record in self.records.values())})

    async def _add_token(self, request: web.Request) -> web.Response:
        tokens = self._checked_tokens()
        body = await read_object(request)
        if body.keys() != {"token", "user"} or not all(isinstance(value, str) and value for value in body.values()):
            raise Refusal("Send 'token' and 'user', both non-empty strings, and nothing else.")
        tokens.users[body["token"]] = body["user"]
        return web.json_response({})

    async def _expire_token(self, request: web.Request) -> web.Response:
        self._checked_tokens().expire(request.match_info["token"])
        return web.json_response({})

    async def _expire_oauth_tokens(self, request: web.Request) -> web.Response:
        self._checked_tokens().oauth.clear()
        return web.json_response({})

    def _record(self, request: web.Request) -> TaskRecord:
        key = request.match_info["key"]
        record = self.records.get(key)
        if record is None or not record.requests:
            raise Refusal(f"No request was seen for the task '{key}'.", 404, "RESOURCE_DOES_NOT_EXIST")
        return record

    def _checked_tokens(self) -> Tokens:
        if not self.tokens.required:
            raise Refusal("This simulator checks no tokens. Start it with at least one --token.", 409, "INVALID_STATE")
        return self.tokens


def _timeout(request: web.Request) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (seconds := float(request.query.get("timeout", _DEFAULT_WAIT))) <= _LONGEST_WAIT:
            return seconds
    raise Refusal(f"'timeout' must be a number of seconds from 0 to {_LONGEST_WAIT}.")
