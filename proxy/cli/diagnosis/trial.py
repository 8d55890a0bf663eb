"""Runs one turn through a private proxy that stores nothing."""

import asyncio
import contextlib
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass

import click

from proxy.app import running
from proxy.cli.common import stop_signals
from proxy.cli.diagnosis.tap import Seen, Tap
from proxy.config.settings import Route, Settings
from proxy.protocol import jsonio, sse
from proxy.protocol.jsonio import Json
from proxy.upstream.client import Client, Reply
from proxy.web.identity import KEY_HEADER
from proxy.web.replies import ID_HEADER

_KEY_VARIABLE = "DOCTOR_KEY"


@dataclass(frozen=True)
class Trial:
    route: Route
    response: Json
    segments: list[Seen]

    @property
    def failure(self) -> Json | None:
        block: Json | None = self.response["longtask"]["failure"]
        return block


def _private_settings(route: Route) -> Settings:
    """Nothing is repeated or approved, and no other user of this machine gets to use the route's credential."""
    careful = {"match": "*", "recover": 0, "approvals": "client", "steer_at": "checkpoint"}
    return Settings.model_validate(
        {
            "server": {"port": 0, "playground": False},
            "store": {"url": "sqlite://"},
            "auth": {"identity": "keys", "keys": [{"name": "doctor", "key_env": _KEY_VARIABLE}]},
            "routes": [route.model_dump() | careful],
        }
    )


async def run_turn(
    client: Client, route: Route, credential: Mapping[str, str], endpoint: str | None, prompt: str, steer: str | None
) -> Trial:
    key, signals = secrets.token_urlsafe(), stop_signals()
    body = {"input": prompt, "stream": True, "background": True, "databricks_options": {"long_task": True}}
    async with (
        contextlib.AsyncExitStack() as stack,
        running(_private_settings(route), {**os.environ, _KEY_VARIABLE: key}) as proxy,
    ):
        tap = proxy.state.service.context.client = Tap()
        stack.push_async_callback(tap.close)

        async def post(path: str, value: Json) -> Reply:
            url, headers = f"{proxy.url}/v1/responses{path}", {**credential, KEY_HEADER: key}
            return stack.enter_context(contextlib.closing(await client.send("POST", url, headers, jsonio.dumps(value))))

        async def stop_when_asked(turn_id: str) -> None:
            await signals.get()
            await post(f"/{turn_id}/cancel", {})

        stream = await post("", body | ({"model": endpoint} if endpoint else {}))
        turn_id = stream.headers[ID_HEADER]
        stack.callback(asyncio.create_task(stop_when_asked(turn_id)).cancel)
        if steer:
            await post(f"/{turn_id}/steer", {"input": steer})
        tap.may_send.set()
        return Trial(route, await _final_response(stream), tap.segments)


async def _final_response(stream: Reply) -> Json:
    parser = sse.Parser()
    response: Json = {}
    while chunk := await stream.read():
        for event in (jsonio.loads(each) for each in parser.feed(chunk) if each != sse.DONE_PAYLOAD):
            response = event.get("response", response)
            if (news := event.get("longtask", {}).get("event")) in ("continued", "retrying", "stalled"):
                click.echo(f"  ... {news}", err=True)
    return response
