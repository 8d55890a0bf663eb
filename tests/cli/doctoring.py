"""Runs `doctor` in this process, and reads its screen."""

import asyncio
import re

import pytest
import structlog.testing
from aiohttp import web

from proxy.cli.diagnosis.examination import Examination
from proxy.config.settings import NO_CALLERS, Settings

TOKEN = "token-of-ann"


class Screen:
    def __init__(self, passed, text):
        self.passed, self.text = passed, text
        rows = re.findall(r"^(ok|warn|FAIL|--) +(.{22})(.*(?:\n {28}.*)*)", text, re.MULTILINE)
        self._rows = {topic.strip(): " ".join([mark, *said.split()]) for mark, topic, said in rows}

    def says(self, topic, mark, *pieces):
        row = self._rows[topic]
        assert row.startswith(f"{mark} ") and all(piece in row for piece in pieces), self.text
        return True


@pytest.fixture
def doctor(capsys, monkeypatch):
    monkeypatch.setenv("ANNS_TOKEN", TOKEN)

    async def examine(upstream, endpoint="supervisor", token_env="ANNS_TOKEN", prompt=None, steer=None, **route):
        auth = route.pop("auth", {})
        routes = [{"upstream": getattr(upstream, "url", upstream), **route}]
        settings = Settings.model_validate({"auth": auth, "routes": routes}, context=NO_CALLERS)
        with structlog.testing.capture_logs():
            passed = await Examination(settings, endpoint, token_env, prompt, steer).passes()
        return Screen(passed, capsys.readouterr().out)

    return examine


@pytest.fixture
async def workspace(start_simulator):
    return await start_simulator(tokens={TOKEN: "ann"})


@pytest.fixture
def mock(agent, stack):
    """An endpoint that answers each GET with `get`, and each POST with the next of `posts`: events or a reply."""

    def start(*posts, get=lambda call: web.json_response({}, status=404)):
        waiting = list(posts)

        async def serve():
            while call := await agent.next_call():
                reply = get(call) if call.request.method == "GET" else waiting.pop(0)
                if isinstance(reply, list):
                    await call.finish(*reply)
                elif callable(reply):
                    await reply(call)
                else:
                    call.respond(reply)

        stack.callback(asyncio.create_task(serve()).cancel)
        return agent

    return start


def refusal(status, message, code="BAD_REQUEST"):
    return web.json_response({"error_code": code, "message": message}, status=status)
