"""Gives a turn to a client: as a stream, or as one Response at its end."""

import asyncio
import contextlib
import re
import time
from collections.abc import Iterator

from aiohttp import web

from proxy.gateway.callers import Caller
from proxy.gateway.follower import Follower
from proxy.gateway.start import Started
from proxy.protocol.model import events
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.log import notices
from proxy.runtime.log.readers import stream_expired
from proxy.store.database import StoreUnavailableError
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.views.response import response_of
from proxy.web.live import UNBUFFERED, LiveBody, ReaderGoneError
from proxy.web.replies import ID_HEADER, error_body, error_reply, json_reply
from proxy.web.state import STATE

_CUT_OFF = (RequestError, StoreUnavailableError, asyncio.CancelledError)
# Anything else could break the reply's headers, in a client or in a load balancer.
_REQUEST_ID = re.compile("[ -~]{1,200}")


class TurnReply:
    """Owns the HTTP reply to one request about a turn."""

    __slots__ = ("_caller", "_headers", "_request", "_state", "_turn")

    def __init__(self, request: web.Request, caller: Caller, turn: Turn) -> None:
        self._request = request
        self._caller = caller
        self._turn = turn
        self._state = request.app[STATE]
        self._headers = {ID_HEADER: turn.id}

    async def started(self, started: Started, stream: bool) -> web.StreamResponse:
        """Headers wait for the agent's first status, so that a refusal can still be an HTTP error."""
        service = self._state.service
        turn = self._turn
        if turn.request.background and not stream:
            # A new turn is answered from memory: an error now would make the client start another.
            response = response_of(turn, []) if started.first_status else await service.responses.acknowledged(turn)
            return json_reply(response, headers=self._headers)
        if stream and started.events_expired:
            raise stream_expired()
        deadline = time.monotonic() + self._state.settings.server.heartbeat
        with self._following() as follower:
            status = started.first_status
            if status and not turn.request.background:
                await follower.wait_for(status, deadline - time.monotonic())
                if refusal := status.refusal:
                    return web.Response(status=refusal.status, headers=refusal.headers, body=refusal.body)
                if status.request_id and _REQUEST_ID.fullmatch(status.request_id):
                    self._headers["X-Request-Id"] = status.request_id
                if status.response:
                    return self._ended(status.response)
            return await (self._stream(follower, -1) if stream else self._whole(follower, deadline))
        return web.Response()

    async def resumed(self, cursor: int) -> web.StreamResponse:
        with self._following() as follower:
            return await self._stream(follower, cursor)
        return web.Response()

    @contextlib.contextmanager
    def _following(self) -> Iterator[Follower]:
        task = asyncio.current_task()
        assert task is not None
        self._state.followers.add(task)
        try:
            with (
                contextlib.suppress(ReaderGoneError),
                self._state.service.following(self._caller, self._turn) as follower,
            ):
                yield follower
        finally:
            self._state.followers.discard(task)

    async def _open(self, content_type: str) -> LiveBody:
        response = web.StreamResponse(headers=UNBUFFERED | {"Content-Type": content_type} | self._headers)
        return await LiveBody.open(self._request, response, self._state.settings.server.heartbeat)

    async def _stream(self, follower: Follower, cursor: int) -> web.StreamResponse:
        body = await self._open("text/event-stream; charset=utf-8")
        try:
            await follower.stream(cursor, notices.as_asked(self._turn, body))
            body.push(sse.DONE)
        except _CUT_OFF as cause:
            error = self._interruption(cause)
            frame = events.error_frame(error.code, error.message, {"response_id": self._turn.id})
            body.push(sse.frame(jsonio.dumps(frame)))
            body.drop()
        finally:
            body.finish()
        return body.response

    async def _whole(self, follower: Follower, deadline: float) -> web.StreamResponse:
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                return self._ended(await follower.final_response())
        except TimeoutError:
            pass
        except _CUT_OFF as cause:
            return error_reply(self._interruption(cause))
        body = await self._open("application/json")
        try:
            body.push(sse.HEARTBEAT)
            await self._end_late(body, await follower.final_response())
        except _CUT_OFF as cause:
            error = self._interruption(cause)
            body.push(jsonio.dumps(error_body(error.status, error.code, error.message)))
            body.drop()
        finally:
            body.finish()
        return body.response

    async def _end_late(self, body: LiveBody, response: Json) -> None:
        """The status has gone out already."""
        await body.end_with(jsonio.dumps_in_slices(response))
        # mlflow's predict() returns any 200 body as a result, and raises only on one that breaks off.
        if _failure_of(response) and self._request.path.endswith("/invocations"):
            body.drop()

    def _ended(self, response: Json) -> web.Response:
        failure = _failure_of(response)
        if failure is None:
            return json_reply(response, headers=self._headers)
        # No client repeats a 504 or a 400 that carries this header, and a repeat would run the task again.
        status = 504 if failure["severity"] == "error" else 400
        # databricks-sdk repeats a request whose `error` has words such as "Unexpected error", so the agent's stay out.
        body = error_body(status, failure["code"], f"{failure['message']} ({self._turn.id} has the cause)")
        body["message"] = f"{failure['message']} ({failure['detail']})"
        longtask = {"longtask": {"failure": failure, "response_id": self._turn.id}}
        return json_reply(body | longtask, status, self._headers | {"x-should-retry": "false"})

    def _interruption(self, cause: BaseException) -> RequestError:
        """The reader is cut off, while the turn itself may go on. A client that left is told nothing."""
        if isinstance(cause, RequestError):
            return cause
        if isinstance(cause, asyncio.CancelledError) and self._request.transport is None:
            raise cause
        why = "lost its store" if isinstance(cause, StoreUnavailableError) else "is shutting down"
        return RequestError("stream_interrupted", f"This instance {why}. Retrieve or resume {self._turn.id}.")


def _failure_of(response: Json) -> Json | None:
    """The agent's own `incomplete` is a Response like any other."""
    failure: Json | None = response["longtask"]["failure"]
    return None if failure and failure["code"] == "agent_output_limit_exceeded" else failure
