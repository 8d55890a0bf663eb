"""Runs one turn through the gateway, on a store in memory."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import click

from proxy.agents import KINDS
from proxy.cli.common import stop_signals
from proxy.cli.diagnosis.tap import Seen, Tap
from proxy.config.route import Route
from proxy.config.settings import NO_CALLERS, Settings
from proxy.gateway.ask import Ask
from proxy.gateway.callers import Caller
from proxy.gateway.gateway import open_gateway
from proxy.protocol.model.items import user_message
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.log.feed import NOWHERE
from proxy.turn.model.record import Options, Request
from proxy.turn.views.encoding import Encodes
from proxy.turn.views.events import Event, Notice
from proxy.upstream.headers import Credential
from proxy.upstream.users import Directory

_NEWS = ("continued", "retrying", "stalled", "reattached")


@dataclass
class Trial(Encodes):
    """It reads the turn, and shows only what the proxy does."""

    route: Route
    segments: list[Seen]
    response: Json = field(default_factory=dict)
    reattached: bool = False

    @property
    def failure(self) -> Json | None:
        block: Json | None = self.response["longtask"]["failure"]
        return block

    def encode(self, events: Sequence[Event]) -> bytes:
        for event in events:
            if isinstance(event, Notice) and event.name in _NEWS:
                self.reattached |= event.name == "reattached"
                click.echo(f"  ... {event.name}", err=True)
        return b""


async def run_turn(
    route: Route, credential: Mapping[str, str], endpoint: str | None, prompt: str, steer: str | None
) -> Trial:
    """Nothing is repeated or approved."""
    careful = route.model_copy(update={"recover": 0})
    settings = Settings.model_validate({"store": {"url": "sqlite://"}, "routes": [careful]}, context=NO_CALLERS)
    body: Json = {"model": endpoint} if endpoint else {}
    if route.agent == "supervisor":
        body["databricks_options"] = {"long_task": True}
    request = Request(route.name, "/responses", body, Options(question_tools=route.question_tools), background=True)
    signals = stop_signals()
    tap = Tap(cuts=bool(KINDS[route.agent].signs.log))
    trial = Trial(route, tap.segments)
    async with tap, open_gateway(settings, os.environ, tap) as gateway, contextlib.AsyncExitStack() as stack:
        await gateway.take_up_work()
        caller = Caller(settings, Directory(tap), {}, Credential(credential), name="doctor")
        handle = await gateway.start(caller, Ask(careful, request, [user_message(prompt)]))

        async def stop_when_asked() -> None:
            await signals.get()
            await handle.stop()

        stack.callback(asyncio.create_task(stop_when_asked()).cancel)
        if steer:
            await handle.steer(steer)
        tap.may_send.set()
        with handle:
            await handle.events(trial, NOWHERE)
            trial.response = await handle.result()
        # The agent's cancel goes out after the turn's end.
        await gateway.drain()
    return trial
