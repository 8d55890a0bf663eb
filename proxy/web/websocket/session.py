"""What a socket's two requests do: run a turn, and steer one."""

from dataclasses import replace
from typing import NamedTuple

from aiohttp import web

from proxy.fronts.socket import client_events, steers
from proxy.fronts.socket.lane import LaneEncoder
from proxy.fronts.socket.server_events import PING, error_event, frame_of, refusal_event
from proxy.gateway.callers import Caller
from proxy.gateway.gateway import AgentRefusedError
from proxy.gateway.handle import Handle
from proxy.gateway.libraries import is_pydantic_ai
from proxy.logs import logger
from proxy.protocol.model.items import string_at
from proxy.protocol.model.successors import turn_id_of
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.context import new_id
from proxy.store.database import DataRefusedError, StoreUnavailableError
from proxy.turn.model.errors import RequestError
from proxy.web import relay
from proxy.web.live import LiveBody, ReaderGoneError
from proxy.web.replies import as_request_error
from proxy.web.state import STATE, caller_of
from proxy.web.websocket.past import PastTurn, PastTurns


class RunningTurn(NamedTuple):
    handle: Handle
    encoder: LaneEncoder


class Session:
    """Owns one socket's turns, running and past. Whatever goes wrong with a request becomes an event on its lane."""

    def __init__(self, request: web.Request, body: LiveBody) -> None:
        self._request = request
        self._body = body
        self._state = request.app[STATE]
        self._running: dict[str, RunningTurn] = {}
        self._past = PastTurns(self._state.instance.presence, self._fail_steers_of)

    def send(self, event: Json, stream_id: str | None = None) -> None:
        self._body.push(frame_of(event, stream_id))

    async def create(self, event: Json, stream_id: str | None) -> None:
        """Returns when the turn has ended. It empties `event`, which may be large."""
        parent_id = turn_id_of(string_at(event, "previous_response_id"))
        parent = self._past.get(parent_id) or PastTurn(None)
        try:
            await self._run(event, stream_id, parent)
        except ReaderGoneError:
            pass
        except Exception as cause:
            # As Open Responses asks, a response that is not stored does not outlive a failure to build on it.
            # A fork on another lane leaves it to its own.
            if stream_id == parent.stream_id:
                self._past.unstored.discard(parent_id)
            self.send(_error_event_of(cause), stream_id)

    async def steer(self, event: Json) -> None:
        turn_id = turn_id_of(string_at(event, "previous_response_id"))
        running = self._running.get(turn_id)
        past = self._past.get(turn_id)
        try:
            text = client_events.steer_text_of(event)
            if not (running or past):
                raise RequestError("response_not_found", "This socket has no response with that id.")
            if not running:
                raise RequestError("turn_not_running", "The turn has ended. Send the text as a new message.")
            submission = steers.Submission(new_id("steer"), event["previous_response_id"], event["input"], text)
            await self._caller()
            steer = await running.handle.steer(text)
            self._body.push(running.encoder.accept(submission, steer.id))
        except Exception as cause:
            refused = steers.refused(event, _as_request_error(cause))
            if running:
                self._body.push(running.encoder.frame_of(refused))
            else:
                self.send(refused | {"sequence_number": 0}, past.stream_id if past else None)

    def beat(self) -> None:
        self._body.push(PING + b"".join(running.encoder.beat() for running in self._running.values()))

    def forget(self) -> None:
        while self._past:
            self._past.popitem()

    def _fail_steers_of(self, past: PastTurn) -> None:
        for each in past.waiting:
            failed = each.failed("successor_creation_failed", "The socket keeps this steer no longer.")
            self.send(failed | {"sequence_number": 0}, past.stream_id)

    async def _run(self, event: Json, stream_id: str | None, parent: PastTurn) -> None:
        with await self._start(event, parent) as handle:
            turn = handle.turn
            encoder = LaneEncoder(turn, stream_id, needs_failed=is_pydantic_ai(self._request.headers))
            # The client can answer the terminal event on another lane before this task has woken.
            self._past.add(turn, PastTurn(stream_id, encoder.waiting))
            self._running[turn.id] = RunningTurn(handle, encoder)
            try:
                await handle.events(encoder, self._body)
            finally:
                del self._running[turn.id]

    async def _start(self, event: Json, parent: PastTurn) -> Handle:
        ask = client_events.ask_in(event, self._state.settings, relay.normalised(self._request))
        caller = await self._caller()
        event.clear()
        # Taken at once, so that two lanes cannot both carry them.
        waiting = parent.waiting[:]
        parent.waiting.clear()
        try:
            return await self._state.gateway.start(caller, replace(ask, input=steers.with_steers(ask.input, waiting)))
        except Exception:
            parent.waiting += waiting
            raise

    async def _caller(self) -> Caller:
        """Asked anew each time, so that a key which was taken away stops working on an open socket too."""
        caller = await caller_of(self._request)
        headers = {name: value for name, value in caller.headers.items() if not name.startswith("sec-websocket-")}
        return replace(caller, headers=headers, unstored=self._past.unstored, is_seated=True)


def _error_event_of(cause: Exception) -> Json:
    if isinstance(cause, AgentRefusedError):
        return refusal_event(cause.refusal)
    return error_event(_as_request_error(cause))


def _as_request_error(cause: Exception) -> RequestError:
    if isinstance(cause, RequestError | StoreUnavailableError | DataRefusedError):
        return as_request_error(cause)
    logger.error("request_crashed", handler="websocket", exc_info=cause)
    return RequestError("internal_error", "The proxy failed on this request. Its log has the cause.")
