"""Gives a turn to a Chat client: as chunks, or as one completion at its end."""

import asyncio

from aiohttp import web

from proxy.gateway.callers import Caller
from proxy.gateway.follower import Follower
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.store.database import StoreUnavailableError
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.web.chat.chunks import Chunks
from proxy.web.chat.completion import completion_of, error_of, failure_of
from proxy.web.delivery import TurnReply
from proxy.web.live import LiveBody
from proxy.web.replies import json_reply
from proxy.web.translating import TranslatingSink


class ChatReply(TurnReply):
    """Waits and refuses as the Responses reply does. Only what it writes differs."""

    __slots__ = ("_with_usage",)

    def __init__(self, request: web.Request, caller: Caller, turn: Turn, with_usage: bool) -> None:
        super().__init__(request, caller, turn)
        self._with_usage = with_usage

    async def _stream(self, follower: Follower, cursor: int) -> web.StreamResponse:
        body = await self._open("text/event-stream; charset=utf-8")
        try:
            sink = TranslatingSink(body, Chunks(self._turn.request, self._with_usage).translate)
            await follower.stream(cursor, sink)
            await sink.flush()
            body.push(sse.DONE)
        except (RequestError, StoreUnavailableError, asyncio.CancelledError) as cause:
            error = self._interruption(cause)
            body.push(sse.frame(jsonio.dumps(error_of(error.code, error.message, self._turn.id))))
            body.drop()
        finally:
            body.finish()
        return body.response

    def _ended(self, response: Json) -> web.Response:
        if failure_of(response):
            return super()._ended(response)
        return json_reply(completion_of(self._turn.request, response), headers=self._headers)

    async def _end_late(self, body: LiveBody, response: Json) -> None:
        if failure := failure_of(response):
            # The status is already 200. The SDKs return any JSON as a result, and send the request again if the body
            # breaks off. A whole body that is not JSON makes them raise, and run nothing twice.
            error = error_of(failure["code"], failure["message"], self._turn.id, failure)
            body.push(b"%b\n%b\n" % (failure["message"].encode(), jsonio.dumps(error)))
        else:
            await body.end_with([jsonio.dumps(completion_of(self._turn.request, response))])
