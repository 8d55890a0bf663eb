"""The /simulator endpoints, with which a test in another process watches and drives the agent."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web

from proxy.simulator.records import TaskRecord, TaskRecords
from proxy.simulator.wire import Json, Missing, Refusal, json_reply, read_object
from proxy.simulator.workspace import Workspace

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
    workspace: Workspace

    async def handle(self, request: web.Request) -> web.Response:
        match request.method, request.rel_url.parts[2:]:
            case "GET", ["tasks"]:
                return json_reply({key: record.report() for key, record in self.records.items() if record.requests})
            case "GET", ["tasks", key]:
                return json_reply(self._record(key).report())
            case "GET", ["tasks", key, "wait"]:
                return await _wait(request, self.records[key])
            case "POST", ["tasks", key, "release"]:
                return json_reply({"released": self._record(key).release()})
            case "POST", ["tasks", key, "cut"]:
                return json_reply({"cut": self._record(key).cut_connections()})
            case "POST", ["cut"]:
                return json_reply({"cut": sum(record.cut_connections() for record in self.records.values())})
            case _, ["tokens" | "oauth-tokens", *_] if not self.workspace.checks_tokens:
                message = "This simulator checks no tokens. Start it with at least one --token."
                raise Refusal(message, 409, "INVALID_STATE")
            case "POST", ["tokens"]:
                self._add_token(await read_object(request))
            case "DELETE", ["tokens", token]:
                if not (self.workspace.users.pop(token, None) or self.workspace.oauth.pop(token, None)):
                    raise Missing("There is no such token.")
            case "DELETE", ["oauth-tokens"]:
                self.workspace.oauth.clear()
            case _:
                raise web.HTTPNotFound
        return json_reply({})

    def _add_token(self, body: Json) -> None:
        if body.keys() != {"token", "user"} or not all(isinstance(value, str) and value for value in body.values()):
            raise Refusal("Send 'token' and 'user', both non-empty strings, and nothing else.")
        self.workspace.users[body["token"]] = body["user"]

    def _record(self, key: str) -> TaskRecord:
        if not self.records[key].requests:
            raise Missing(f"No request was seen for the task '{key}'.")
        return self.records[key]


async def _wait(request: web.Request, record: TaskRecord) -> web.Response:
    until = request.query.get("until", "")
    if until not in _CONDITIONS:
        raise Refusal(f"'until' must be one of {', '.join(_CONDITIONS)}.")
    seconds = _timeout(request)
    try:
        async with asyncio.timeout(seconds):
            await record.wait_until(_CONDITIONS[until])
    except TimeoutError:
        error = {"error_code": "DEADLINE_EXCEEDED", "message": f"The task was not {until} within {seconds:g} s."}
        return json_reply(error | record.report(), status=408)
    return json_reply(record.report())


def _timeout(request: web.Request) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (seconds := float(request.query.get("timeout", _DEFAULT_WAIT))) <= _LONGEST_WAIT:
            return seconds
    raise Refusal(f"'timeout' must be a number of seconds from 0 to {_LONGEST_WAIT}.")
