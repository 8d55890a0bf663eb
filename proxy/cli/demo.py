"""The `demo` command: the simulator and the proxy together."""

import logging
from typing import TYPE_CHECKING

import click

from proxy.app import Proxy, listening, running
from proxy.cli import logs
from proxy.cli.common import run, stop_signals
from proxy.config.settings import Settings
from proxy.protocol.model import dialect
from proxy.protocol.model.items import CALL, text_of
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json

if TYPE_CHECKING:
    from rich.console import Console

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
    from rich.console import Console

    from proxy.simulator import QUESTION_TOOL, SCENARIOS, Simulator
    from proxy.simulator.scenarios import BY_NAME

    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    prompts = [{"title": each.title, "prompt": each.prompt} for each in SCENARIOS]
    async with listening(Simulator(pace=_PLAYGROUND_PACE).app, "127.0.0.1", 0) as upstream:
        route = {
            "upstream": upstream,
            "endpoint": _ENDPOINT,
            "stall_after": _STALL_AFTER,
            "question_tools": [QUESTION_TOOL],
        }
        async with running(_settings(port, route), {}, prompts) as proxy:
            await _show_turn(console, proxy, "A simulated Supervisor", BY_NAME["long"].prompt)
            # In a proxy of its own, so that the playground has just the one agent.
            background = {"upstream": f"{upstream}/responses", "agent": "background"}
            async with running(_settings(0, background), {}) as other:
                await _show_turn(console, other, "\nA simulated server with background mode", BY_NAME["cut"].prompt)
            signals = stop_signals()
            console.print(f"\nSteer, stop and approve in the playground: {proxy.url}/playground/", style="bold")
            console.print(
                f"""Or:  curl -N {proxy.url}/v1/responses -d '{{"input": "A quick summary", "stream": true}}'"""
            )
            console.print("Ctrl-C ends the demo.", style="dim")
            await signals.get()


def _settings(port: int, route: Json) -> Settings:
    return Settings.model_validate({"server": {"port": port}, "store": {"url": "sqlite://"}, "routes": [route]})


async def _show_turn(console: "Console", proxy: Proxy, agent: str, question: str) -> None:
    console.print(f"{agent} is asked: {question}\n", style="bold")
    body = {"input": question, "stream": True, "custom_inputs": {"simulator": {"pace": _SHOWN_PACE}}}
    client = proxy.state.service.context.client
    parser = sse.Parser()
    printer = _Printer(console)
    reply = await client.send("POST", f"{proxy.url}/v1/responses", {}, jsonio.dumps(body))
    while chunk := await reply.read():
        for payload in parser.feed(chunk):
            if payload != sse.DONE_PAYLOAD:
                printer.show(jsonio.loads(payload))


class _Printer:
    def __init__(self, console: "Console") -> None:
        self._console = console
        self._streamed = self._was_cut = False
        self._held = ""

    def show(self, event: Json) -> None:
        console = self._console
        kind = event["type"]
        item = event.get("item", {})
        if kind == "response.output_text.delta":
            self._streamed = True
            # A message ends with a paragraph break, which would double the line that follows it here.
            text = self._held + event["delta"]
            self._held = text[len(text.rstrip("\n")) :]
            console.print(text.rstrip("\n"), end="")
        elif kind == "response.output_item.done" and item["type"] == "message":
            if not dialect.is_agent_marker(text_of(item)):
                console.print("" if self._streamed else text_of(item))
            self._streamed = False
            self._held = ""
        elif kind == "response.output_item.done" and item["type"] == CALL:
            console.print(f"  tool: {item['name']}", style="dim")
        elif event.get("longtask", {}).get("event") == "continued":
            console.print(
                f"-- the agent paused; the proxy sent segment {event['longtask']['segment']} --", style="cyan"
            )
        elif event.get("longtask", {}).get("event") == "reattached":
            self._was_cut = True
            console.print("\n-- the connection was cut; the proxy read on from the agent's log --", style="cyan")
        elif kind == "response.completed" and self._was_cut:
            console.print("\nThe turn outlived the cut. The agent ran once, and no word came twice.", style="green")
        elif kind == "response.completed":
            segments = event["response"]["longtask"]["segments"]
            console.print(f"\nThe app sent one request and read one stream. The agent got {segments}.", style="green")
