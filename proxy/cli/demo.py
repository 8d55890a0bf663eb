"""The `demo` command: the simulator and the proxy together."""

import logging

import click

from proxy.app import Proxy, listening, running
from proxy.cli import logs
from proxy.cli.common import run, stop_signals
from proxy.cli.turns.api import TurnsApi
from proxy.cli.turns.following import LiveText
from proxy.config.settings import Settings
from proxy.protocol.model.dialect import is_agent_marker
from proxy.protocol.model.items import text_of
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.turn.views.events import Ended, Event, MessageEnded, Notice, event_of

_ENDPOINT = "demo-supervisor"
_SHOWN_PACE = 0.1
# A tool then takes 5 s, a checkpoint comes every 12 s and a stall lasts 30 s: time to type a steer, Check or Stop.
_PLAYGROUND_PACE = 1.5
_STALL_AFTER = 5


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The proxy's port.  [default: a free one]")
def demo(port: int) -> None:
    """See it work on simulated agents: no account, token or files."""
    logs.configure(logging.WARNING)
    run(_demo(port))


async def _demo(port: int) -> None:
    # Imported here so that the other commands start quickly.
    from proxy.simulator import QUESTION_TOOL, SCENARIOS, Simulator
    from proxy.simulator.scenarios import BY_NAME

    prompts = [{"title": each.title, "prompt": each.prompt} for each in SCENARIOS]
    async with listening(Simulator(pace=_PLAYGROUND_PACE).app, "127.0.0.1", 0) as upstream:
        route = {
            "upstream": upstream,
            "endpoint": _ENDPOINT,
            "stall_after": _STALL_AFTER,
            "question_tools": [QUESTION_TOOL],
        }
        async with running(_settings(port, route), {}, prompts) as proxy:
            await _show_turn(proxy, "A simulated Supervisor", BY_NAME["long"].prompt)
            # In a proxy of its own, so that the playground has just the one agent.
            background = {"upstream": f"{upstream}/responses", "agent": "background"}
            async with running(_settings(0, background), {}) as other:
                await _show_turn(other, "\nA simulated server with background mode", BY_NAME["cut"].prompt)
            signals = stop_signals()
            body = '{"input": "A quick summary", "stream": true}'
            click.secho(f"\nSteer, stop and approve in the playground: {proxy.url}/playground/", bold=True)
            click.echo(f"Or:  curl -N {proxy.url}/v1/responses -d '{body}'")
            click.echo(f"Or give an MCP client {proxy.url}/mcp")
            click.secho("Ctrl-C ends the demo.", dim=True)
            await signals.get()


def _settings(port: int, route: Json) -> Settings:
    return Settings.model_validate({"server": {"port": port}, "store": {"url": "sqlite://"}, "routes": [route]})


async def _show_turn(proxy: Proxy, agent: str, question: str) -> None:
    click.secho(f"{agent} is asked: {question}\n", bold=True)
    body = {"input": question, "stream": True, "custom_inputs": {"simulator": {"pace": _SHOWN_PACE}}}
    client = proxy.state.instance.client
    narrator = _Narrator()
    reply = await client.send("POST", f"{proxy.url}/v1/responses", {}, jsonio.dumps(body))
    async for data in TurnsApi(client, proxy.url, None).events_in(reply):
        narrator.show(event_of(data))


class _Narrator(LiveText):
    _was_cut = False

    def show(self, event: Event) -> None:
        match event:
            case Notice(name="continued"):
                self._note(f"-- the agent paused; the proxy sent segment {event.news['segment']} --")
            case Notice(name="reattached"):
                self._was_cut = True
                self._note("-- the connection was cut; the proxy read on from the agent's log --")
            case MessageEnded() if is_agent_marker(text_of(event.item)):
                super().show(MessageEnded(event.data | {"item": event.item | {"content": []}}))
            case Ended() if self._was_cut:
                click.secho("\nThe turn outlived the cut. The agent ran once, and no word came twice.", fg="green")
            case Ended():
                segments = event.response["longtask"]["segments"]
                click.secho(f"\nThe app sent one request and read one stream. The agent got {segments}.", fg="green")
            case _:
                super().show(event)

    def _note(self, text: str) -> None:
        self.end_line()
        click.secho(text, fg="cyan")
