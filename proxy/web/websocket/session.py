"""What a socket's two requests do: run a turn, and steer one."""

from dataclasses import replace
from typing import NamedTuple

import structlog
from aiohttp import web

from proxy.gateway.callers import Caller
from proxy.gateway.start import Start
from proxy.protocol.model.items import string_at
from proxy.protocol.model.successors import turn_id_of
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.context import new_id
from proxy.store.database import DataRefusedError, StoreUnavailableError
from proxy.turn.model.errors import RequestError
from proxy.web import relay, starts
from proxy.web.live import LiveBody, ReaderGoneError
from proxy.web.replies import as_request_error
from proxy.web.state import STATE, caller_of
from proxy.web.translating import TranslatingSink
from proxy.web.websocket import client_events, steers
from proxy.web.websocket.past import MAX_REMEMBERED, PastTurn, PastTurns
from proxy.web.websocket.server_events import error_event, frame_of, refusal_event
from proxy.web.websocket.translation import Translation

logger = structlog.get_logger()


class RunningTurn(NamedTuple):
    translation: Translation
    sink: TranslatingSink


class Session:
    """Owns one socket's turns, running and past. Whatever goes wrong with a request becomes an event on its lane."""

    def __init__(self, request: web.Request, body: LiveBody) -> None:
        self._request = request
        self._body = body
        self._state = request.app[STATE]
        self._running: dict[str, RunningTurn] = {}
        self._past = PastTurns(self._state.service.presence)

    def send(self, event: Json, stream_id: str | None = None) -> None:
        self._body.push(frame_of(event, stream_id))

    async def create(self, event: Json, stream_id: str | None) -> None:
        """Returns when the turn has ended. It empties `event`, which may be large."""
        parent_id = turn_id_of(string_at(event, "previous_response_id"))
        try:
            error = await self._run(event, stream_id, self._past.by_id.get(parent_id) or PastTurn(None))
        except ReaderGoneError:
            return
        except Exception as cause:
            error = error_event(_as_request_error(cause))
        if error:
            # As Open Responses asks, a response that is not stored does not outlive a failure to build on it.
            self._past.unstored.discard(parent_id)
            self.send(error, stream_id)

    async def steer(self, event: Json) -> None:
        turn_id = turn_id_of(string_at(event, "previous_response_id"))
        running = self._running.get(turn_id)
        past = self._past.by_id.get(turn_id)
        try:
            text = client_events.steer_text_of(event)
            if not (running or past):
                raise RequestError("response_not_found", "This socket has no response with that id.")
            if not running:
                raise RequestError("turn_not_running", "The turn has ended. Send the text as a new message.")
            submission = steers.Submission(new_id("steer"), event["previous_response_id"], event["input"], text)
            # The acceptance must go out ahead of whatever the turn does with the steer.
            async with running.sink.paused():
                steer = await self._state.service.control.steer(await self._caller(), turn_id, text, None, None)
                self._body.push(running.translation.accept(submission, steer.id))
        except Exception as cause:
            refused = steers.refused(event, _as_request_error(cause))
            if running:
                self._body.push(running.translation.frame_of(refused))
            else:
                self.send(refused | {"sequence_number": 0}, past.stream_id if past else None)

    def interrupt(self) -> None:
        """The instance is about to go, while these turns may go on elsewhere."""
        for turn_id, running in self._running.items():
            error = error_event(_interrupted("is shutting down", turn_id))
            self._body.push(running.translation.frame_of(error))

    def forget(self, all_but: int = 0) -> None:
        for past in self._past.forget_all_but(all_but):
            for each in past.waiting:
                failed = each.failed("successor_creation_failed", "The socket keeps this steer no longer.")
                self.send(failed | {"sequence_number": 0}, past.stream_id)

    async def _run(self, event: Json, stream_id: str | None, parent: PastTurn) -> Json | None:
        """Gives the error to tell, if the turn cannot be followed to its end."""
        service = self._state.service
        start = self._start_of(event)
        caller = await self._caller()
        event.clear()
        # Taken at once, so that two lanes cannot both carry them.
        waiting = parent.waiting[:]
        parent.waiting.clear()
        try:
            started = await service.starter.start(
                caller, replace(start, input=steers.with_steers(start.input, waiting))
            )
            del start
            turn = started.turn
            status = started.first_status
            with service.following(caller, turn) as follower:
                if status:
                    await follower.wait_for(status, self._state.settings.server.heartbeat)
                    if status.refusal:
                        return refusal_event(status.refusal)
                waiting = []
                translation = Translation(turn, stream_id)
                sink = TranslatingSink(self._body, translation.translate)
                self._running[turn.id] = RunningTurn(translation, sink)
                past = self._past.add(turn, stream_id)
                self.forget(all_but=MAX_REMEMBERED)
                # The client can answer the terminal event on another lane before this task has woken.
                past.waiting = translation.waiting
                try:
                    await follower.stream(-1, sink)
                    await sink.flush()
                except StoreUnavailableError:
                    return error_event(_interrupted("lost its store", turn.id))
                finally:
                    del self._running[turn.id]
        finally:
            parent.waiting += waiting
        return None

    def _start_of(self, event: Json) -> Start:
        body, generate = client_events.body_of(event)
        route = self._state.settings.route_for(string_at(body, "model"))
        if route is None or route.mode == "relay":
            message = "model: its requests are relayed, which a socket cannot do. Use POST /responses."
            raise RequestError("invalid_request", message, "model")
        # The upgrade's Idempotency-Key and count of retries are not those of any one turn.
        start, _ = starts.start_of(route, relay.normalised(self._request), body, {})
        return replace(start, generate=generate)

    async def _caller(self) -> Caller:
        """Asked anew each time, so that a key which was taken away stops working on an open socket too."""
        caller = await caller_of(self._request)
        headers = {name: value for name, value in caller.headers.items() if not name.startswith("sec-websocket-")}
        return replace(caller, headers=headers, unstored=self._past.unstored)


def _interrupted(why: str, turn_id: str) -> RequestError:
    return RequestError("stream_interrupted", f"This instance {why}. Retrieve or resume {turn_id}.")


def _as_request_error(cause: Exception) -> RequestError:
    if isinstance(cause, RequestError | StoreUnavailableError | DataRefusedError):
        return as_request_error(cause)
    logger.error("request_crashed", handler="websocket", exc_info=cause)
    return RequestError("internal_error", "The proxy failed on this request. Its log has the cause.")
