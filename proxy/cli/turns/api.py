"""A client of a proxy's public API. Whatever goes wrong comes out as a `CommandError`."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable
from enum import IntEnum
from typing import Any, TypeVar
from urllib.parse import urlencode

import click

from proxy.cli.turns.terminal import one_line
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.upstream.client import Client, ConnectionLostError, NotSentError, Reply
from proxy.upstream.redaction import Redactor

T = TypeVar("T")

# Four of the proxy's heartbeats.
_PATIENCE = 60
_MAX_REPLY = 512 * 2**20
_PAGE = 100


class Exit(IntEnum):
    NO_ANSWER = 1
    BAD_INPUT = 2
    NOT_FOUND = 3
    NOT_ALLOWED = 4
    UNAVAILABLE = 5
    INTERRUPTED = 130


class CommandError(click.ClickException):
    def __init__(self, status: Exit, message: str, code: str = "") -> None:
        super().__init__(one_line(message))
        self.exit_code = status  # type: ignore[misc]
        # The API's own code, if it gave one.
        self.code = code


_EXITS = {400: Exit.BAD_INPUT, 401: Exit.NOT_ALLOWED, 403: Exit.NOT_ALLOWED}


class TurnsApi:
    """Owns the address and the credential of one command."""

    def __init__(self, client: Client, url: str, token: str | None) -> None:
        self._client = client
        self._url = url
        self._headers = {"authorization": f"Bearer {token}"} if token else {}
        self.has_token = bool(token)

    async def turn(self, turn_id: str) -> Json:
        return self._own(await self._json("GET", f"/responses/{turn_id}"))

    async def stop(self, turn_id: str) -> Json:
        return self._own(await self._json("POST", f"/responses/{turn_id}/cancel"))

    async def segments(self, turn_id: str) -> list[Json]:
        return self._listed(await self._json("GET", f"/responses/{turn_id}/segments"))

    async def usage(self, **query: Any) -> list[Json]:
        return self._listed(await self._json("GET", "/usage", **query))

    async def newest(self, count: int, filters: dict[str, Any]) -> tuple[list[Json], bool]:
        """Summaries, and whether there are more."""
        found: list[Json] = []
        while True:
            after = {"after": found[-1]["id"]} if found else {}
            page = await self._json(
                "GET", "/responses", **filters, **after, summary="true", limit=min(_PAGE, count - len(found))
            )
            found += map(self._own, self._listed(page))
            if len(found) >= count or not (page.get("has_more") and page["data"]):
                return found, bool(page.get("has_more"))

    async def events(self, turn_id: str, cursor: int) -> AsyncGenerator[Json]:
        """Those after the cursor, for as long as one connection lasts."""
        return self.events_in(await self._send("GET", f"/responses/{turn_id}", stream="true", starting_after=cursor))

    async def events_in(self, reply: Reply) -> AsyncGenerator[Json]:
        with contextlib.closing(reply):
            parser = sse.Parser()
            while chunk := await self._patiently(reply.read()):
                for payload in parser.feed(chunk):
                    if payload != sse.DONE_PAYLOAD:
                        yield self._parsed(payload)

    async def _json(self, method: str, path: str, **query: Any) -> Json:
        with contextlib.closing(await self._send(method, path, **query)) as reply:
            body = bytearray()
            while len(body) < _MAX_REPLY and (chunk := await self._patiently(reply.read())):
                body += chunk
        return self._parsed(bytes(body))

    async def _send(self, method: str, path: str, **query: Any) -> Reply:
        url = f"{self._url}{path}?{urlencode(query, doseq=True, errors='replace')}".removesuffix("?")
        reply = await self._patiently(self._client.send(method, url, self._headers))
        if reply.status == 200:
            return reply
        with contextlib.closing(reply):
            raise self._refusal(reply.status, await reply.short_body())

    async def _patiently(self, step: Awaitable[T]) -> T:
        try:
            return await asyncio.wait_for(step, _PATIENCE)
        except (NotSentError, ConnectionLostError) as error:
            raise CommandError(Exit.UNAVAILABLE, str(error)) from None
        except TimeoutError:
            raise CommandError(Exit.UNAVAILABLE, f"{self._url} said nothing for {_PATIENCE} s") from None

    def _refusal(self, status: int, body: bytes) -> CommandError:
        try:
            error = jsonio.loads(body)["error"]
            code = str(error["code"])
            message = Redactor(self._headers).text(str(error["message"]))
        except (ValueError, LookupError, TypeError):
            code = ""
            message = f"{self._url} answered {status}, and not as longtask-proxy does. Check --url."
        if code == "response_not_found":
            return CommandError(Exit.NOT_FOUND, f"{message} Or it is another owner's, and you are no admin.", code)
        if status == 401 and not self.has_token:
            message += " Name the variable that holds your token or key with --token-env."
        return CommandError(_EXITS.get(status, Exit.UNAVAILABLE), message, code)

    def _parsed(self, data: bytes) -> Json:
        if not (value := jsonio.object_in(data)):
            raise self._stranger()
        return value

    def _listed(self, page: Json) -> list[Json]:
        if not isinstance(data := page.get("data"), list):
            raise self._stranger()
        return data

    def _own(self, response: Any) -> Json:
        if not (isinstance(response, dict) and "owner" in (response.get("longtask") or ())):
            raise self._stranger()
        return response

    def _stranger(self) -> CommandError:
        return CommandError(Exit.UNAVAILABLE, f"{self._url} is not a longtask-proxy. Check --url.")
