"""`POST /playground/render`: Markdown to HTML, within bounds and off the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from pydantic import Field

from proxy.fronts.parsing import Body
from proxy.turn.model.errors import RequestError
from proxy.web import bodies
from proxy.web.replies import json_reply
from proxy.web.state import caller_of

MAX_TEXTS = 100
MAX_CHARACTERS = 200_000
MAX_WAITING = 32


class RenderBody(Body):
    texts: list[str] = Field(max_length=MAX_TEXTS)


def _render(texts: list[str]) -> list[str | None]:
    # Imported on first use, so that a proxy whose page nobody opens never pays for it.
    from proxy.web.playground.markdown import to_html

    return to_html(texts)


class Renderer:
    def __init__(self) -> None:
        # One thread, because each further one would take the interpreter from the event loop more often.
        self._thread = ThreadPoolExecutor(1, "markdown")
        self._waiting = 0

    async def serve(self, request: web.Request) -> web.Response:
        await caller_of(request)
        texts = (await bodies.body_of(request, RenderBody)).texts
        if sum(map(len, texts)) > MAX_CHARACTERS:
            raise RequestError("request_too_large", f"The texts hold more than {MAX_CHARACTERS} characters.", "texts")
        if self._waiting >= MAX_WAITING:
            raise RequestError("renderer_busy", f"{MAX_WAITING} requests are already waiting to be rendered.")
        self._waiting += 1
        try:
            return json_reply({"html": await asyncio.wrap_future(self._thread.submit(_render, texts))})
        finally:
            self._waiting -= 1

    async def close(self, app: web.Application) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
