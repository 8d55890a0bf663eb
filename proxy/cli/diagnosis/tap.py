"""A client that notes what the agent really sent, which the proxy's stream no longer shows."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from proxy.protocol.model import dialect
from proxy.protocol.model.items import APPROVAL_REQUEST, is_message, string_at, type_of
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.upstream import replies
from proxy.upstream.client import Client, ConnectionLostError, Reply
from proxy.upstream.pump import Take


@dataclass
class Seen:
    """One request to the agent and its reply. No text of the task is kept."""

    follows_checkpoint: bool = False
    carries_steer: bool = False
    status: int = 0
    is_stream: bool = False
    events: int = 0
    # Seconds from the request.
    first_event: float = 0
    last_event: float = 0
    checkpoint: bool = False
    # What came after the checkpoint: event types, "[DONE]" and "the end of the stream", each once.
    after_checkpoint: list[str] = field(default_factory=list)
    items_after_checkpoint: int = 0
    approval: bool = False
    was_cut: bool = False
    error_keys: list[str] = field(default_factory=list)


class Tap(Client):
    """With `cuts`, it breaks off the first stream once that has had an event, as a gateway might."""

    def __init__(self, cuts: bool) -> None:
        super().__init__()
        self._cuts = cuts
        self.segments: list[Seen] = []
        # A steer must be accepted before a quick agent can reach its first checkpoint.
        self.may_send = asyncio.Event()

    async def send(self, method: str, url: str, headers: Any, body: bytes | None = None, **options: bool) -> Reply:
        await self.may_send.wait()
        seen = _of_request(jsonio.loads(body or b"{}"))
        started = time.monotonic()
        reply = await super().send(method, url, headers, body, **options)
        seen.status = reply.status
        seen.is_stream = replies.is_stream(reply)
        cuts = self._cuts and not any(each.is_stream for each in self.segments)
        self.segments.append(seen)
        return _TappedReply(reply, seen, started, cuts)


def _of_request(body: Mapping[str, Any]) -> Seen:
    history = body.get("input") or body.get("messages")
    newest = history[-2:] if isinstance(history, list) else []
    kinds = ["user" if is_message(item, "user") else type_of(item) for item in newest]
    return Seen(dialect.CHECKPOINT_REPLY in kinds, carries_steer=kinds == [dialect.CHECKPOINT_REPLY, "user"])


class _TappedReply(Reply):
    def __init__(self, reply: Reply, seen: Seen, started: float, cuts: bool) -> None:
        super().__init__(reply._response, reply._origin)
        self._seen = seen
        self._started = started
        self._cuts = cuts
        self._parser = sse.Parser()

    async def pump(self, take: Take) -> None:
        def note_and_take(chunk: bytes) -> bool | None:
            # The piece that is dropped here has to come from the agent's log.
            if self._cuts and self._seen.events:
                self._seen.was_cut = True
                raise ConnectionLostError("doctor cut the connection")
            self._feed(chunk)
            return take(chunk)

        await super().pump(note_and_take)
        self._feed(b"\r\r")
        self._note_sequel("the end of the stream")

    async def short_body(self) -> bytes:
        body = await super().short_body()
        self._note_error(jsonio.object_in(body))
        return body

    def _feed(self, chunk: bytes) -> None:
        # The proxy's own reader meets the same event, and names the failure.
        with contextlib.suppress(sse.EventTooLargeError):
            for payload in self._parser.feed(chunk):
                self._note(payload)

    def _note(self, payload: bytes) -> None:
        if payload == sse.DONE_PAYLOAD:
            self._note_sequel("[DONE]")
            return
        seen = self._seen
        event = jsonio.object_in(payload)
        seen.events += 1
        seen.last_event = time.monotonic() - self._started
        seen.first_event = seen.first_event or seen.last_event
        self._note_sequel(string_at(event, "type") or "an event with no type")
        self._note_error(event)
        if event.get("type") == "response.output_item.done" and isinstance(event.get("item"), dict):
            kind = type_of(event["item"])
            seen.items_after_checkpoint += seen.checkpoint
            seen.checkpoint |= kind == dialect.CHECKPOINT
            seen.approval |= kind == APPROVAL_REQUEST

    def _note_sequel(self, what: str) -> None:
        if self._seen.checkpoint and what not in self._seen.after_checkpoint:
            self._seen.after_checkpoint.append(what)

    def _note_error(self, value: Json) -> None:
        if dialect.error_in(value):
            self._seen.error_keys = list(value)
