"""JSON on the wire, and errors in the shape that Databricks gives them."""

import json
from typing import Any

from aiohttp import web

Json = dict[str, Any]

DONE = b"data: [DONE]\n\n"


class Refusal(Exception):
    """A request that is answered with an error status."""

    def __init__(
        self, message: str, status: int = 400, code: str = "BAD_REQUEST", headers: dict[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = headers

    def response(self) -> web.Response:
        body = {"error_code": self.code, "message": str(self)}
        return web.json_response(body, status=self.status, headers=self.headers)


class Invalid(Refusal):
    def __init__(self, message: str) -> None:
        super().__init__(message, code="INVALID_PARAMETER_VALUE")


def encode(value: object) -> bytes:
    # UTF-8 has no form for a lone surrogate, and its backslash escape happens to be JSON's too.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")


def frame(event: Json) -> bytes:
    return b"data: " + encode(event) + b"\n\n"


def named_frame(event: Json) -> bytes:
    return f"event: {event['type']}\n".encode() + frame(event)


def event_stream() -> web.StreamResponse:
    return web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})


def json_reply(body: Json) -> web.Response:
    return web.Response(body=encode(body), content_type="application/json")


async def read_object(request: web.Request) -> Json:
    try:
        body = json.loads(await request.read())
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The body is not valid JSON: {error}", code="MALFORMED_REQUEST") from None
    if not isinstance(body, dict):
        raise Refusal("The body must be a JSON object.", code="MALFORMED_REQUEST")
    return body
