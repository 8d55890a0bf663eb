"""JSON on the wire, and errors in the shape that Databricks gives them."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import web

Json = dict[str, Any]

DONE = b"data: [DONE]\n\n"


@dataclass(eq=False)
class Refusal(Exception):
    """A request that is answered with an error status."""

    message: str
    status: int = 400
    code: str = "BAD_REQUEST"
    headers: dict[str, str] | None = None

    def __str__(self) -> str:
        return self.message

    def response(self) -> web.Response:
        body = {"error_code": self.code, "message": self.message}
        return web.json_response(body, status=self.status, headers=self.headers)


Invalid = partial(Refusal, code="INVALID_PARAMETER_VALUE")
Missing = partial(Refusal, status=404, code="RESOURCE_DOES_NOT_EXIST")


def encode(value: object) -> bytes:
    # UTF-8 has no form for a lone surrogate, and its backslash escape happens to be JSON's too.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")


def frame(event: Json) -> bytes:
    return b"data: " + encode(event) + b"\n\n"


def named_frame(event: Json) -> bytes:
    return f"event: {event['type']}\n".encode() + frame(event)


def event_stream() -> web.StreamResponse:
    return web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})


def json_reply(body: Json, status: int = 200) -> web.Response:
    return web.Response(body=encode(body), status=status, content_type="application/json")


async def read_object(request: web.Request) -> Json:
    try:
        body = json.loads(await request.read())
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The body is not valid JSON: {error}", code="MALFORMED_REQUEST") from None
    if not isinstance(body, dict):
        raise Refusal("The body must be a JSON object.", code="MALFORMED_REQUEST")
    return body
