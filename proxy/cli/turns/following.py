"""Reading a turn to its end, over as many connections as that takes."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import click
import tenacity

from proxy.cli.turns.api import CommandError, Exit, TurnsApi
from proxy.cli.turns.terminal import harmless, note
from proxy.protocol.model import events
from proxy.protocol.model.hosted import is_hosted
from proxy.protocol.model.items import string_at
from proxy.protocol.wire.jsonio import Json
from proxy.turn.views.events import ApprovalAsked, Ended, Event, MessageEnded, Notice, ToolBegan, ToolEnded, event_of
from proxy.turn.views.prose import Prose

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2
# A connection that lasted this long worked, even if the turn had nothing to say.
_WORKED_AFTER = 5
_NOTICES = {
    "continued": "segment {segment}",
    "retrying": "the agent refused ({code}); trying again in {delay} s",
    "stalled": "the agent may have stalled",
    "active": "the agent is active again",
    "waiting": "waiting for {waiting_for}",
    "hand_off": "{agent} has the word",
    "resumed": "going on",
    "reattached": "reattached to the agent",
    "recovered": "going on after {code}",
    "steer_read": "steered: {text}",
}


class _Cut(NamedTuple):
    """A connection that ended before the turn."""

    cause: str
    has_worked: bool


async def read_to_end(api: TurnsApi, turn_id: str, show: Callable[[Event], None], retry_for: float) -> Json:
    """Show each event once, and give the final Response. A first request that fails is not tried again."""
    await api.turn(turn_id)
    cursor = -1

    async def read_on() -> Json | _Cut:
        nonlocal cursor
        cursor_before = cursor
        opened_at = math.inf
        cause = "the stream ended before the turn"
        try:
            async with contextlib.aclosing(await api.events(turn_id, cursor)) as stream:
                opened_at = time.monotonic()
                async for data in stream:
                    # An event without a number is about this connection alone.
                    if "sequence_number" in data:
                        show(event := event_of(data))
                        cursor = event.cursor
                        if isinstance(event, Ended):
                            return event.response
        except CommandError as error:
            if error.code == "stream_expired":
                return _show_stored(await api.turn(turn_id), show)
            if error.exit_code != Exit.UNAVAILABLE:
                raise
            cause = error.message
        return _Cut(cause, cursor != cursor_before or time.monotonic() - opened_at > _WORKED_AFTER)

    def give_up(cut: _Cut) -> NoReturn:
        raise CommandError(Exit.UNAVAILABLE, f"Gave up after {retry_for:g} s, but the turn may go on: {cut.cause}")

    until_one_works = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_result(lambda outcome: isinstance(outcome, _Cut) and not outcome.has_worked),
        wait=tenacity.wait_exponential(_FIRST_PAUSE, max=_LONGEST_PAUSE),
        stop=tenacity.stop_after_delay(retry_for),
    )
    outcome = await read_on()
    while isinstance(outcome, _Cut):
        note(f"[{outcome.cause}; connecting again]")
        try:
            outcome = await until_one_works(read_on) if retry_for else give_up(outcome)
        except tenacity.RetryError as error:
            give_up(error.last_attempt.result())
    return outcome


def _show_stored(response: Json, show: Callable[[Event], None]) -> Json:
    """The turn's events are no longer kept, but its output is."""
    for index, item in enumerate(response["output"]):
        if is_hosted(item):
            show(event_of({"type": events.TOOL_BEGAN, "output_index": index, "item": item}))
        show(event_of({"type": events.ITEM_DONE, "output_index": index, "item": item}))
    status = response["status"]
    show(Ended({"type": f"response.{'incomplete' if status == 'cancelled' else status}", "response": response}))
    return response


class LiveText:
    """Writes the agent's words to standard output, and its steps and the proxy's news to standard error."""

    def __init__(self) -> None:
        self._prose = Prose()
        self._mid_line = False

    def show(self, event: Event) -> None:
        for text, opens_paragraph in self._prose.add(event):
            if opens_paragraph:
                self.end_line()
            click.echo(harmless(text), nl=False)
            self._mid_line = not text.endswith("\n")
        if isinstance(event, Notice) and event.name in _NOTICES:
            self._note(_NOTICES[event.name].format_map(event.news))
        elif isinstance(event, ApprovalAsked):
            self._note(f"asks to run {string_at(event.item, 'name')}")
        elif isinstance(event, ToolBegan | ToolEnded) and event.is_first_word and event.item.get("name"):
            self._note(f"runs {event.item['name']}")
        elif isinstance(event, MessageEnded):
            self.end_line()

    def end_line(self) -> None:
        if self._mid_line:
            click.echo()
        self._mid_line = False

    def _note(self, text: str) -> None:
        self.end_line()
        note(f"[{text}]")
