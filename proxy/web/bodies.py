"""Reads a request's body, and says what those about an existing turn or a conversation may hold."""

import asyncio
from typing import Annotated, Any, Self

from aiohttp import web
from pydantic import Field, field_validator, model_validator

from proxy.fronts.parsing import MAX_BODY, Body, Model, checked, parse_json
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import SteerAt

MAX_HEADER = 64 * 1024
_BODY_TIMEOUT = 120


async def read_body(request: web.Request) -> bytes:
    """Not `request.read()`, which would keep the bytes for as long as the turn is streamed."""
    too_large = RequestError("request_too_large", f"The request is larger than the limit of {MAX_BODY // 2**20} MiB.")
    if (request.content_length or 0) > MAX_BODY:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_TIMEOUT):
            while chunk := await request.content.readany():
                body += chunk
                if len(body) > MAX_BODY:
                    raise too_large
    except TimeoutError:
        raise RequestError("request_timeout", f"The request's body did not arrive in {_BODY_TIMEOUT} s.") from None
    except web.RequestPayloadError:
        raise RequestError("invalid_request", "The body does not match its Content-Encoding or length.") from None
    return bytes(body)


async def body_of(request: web.Request, model: type[Model]) -> Model:
    return checked(model, parse_json(await read_body(request)))


class SteerBody(Body):
    """Plain text only."""

    input: str
    at: SteerAt | None = None

    @field_validator("input")
    @classmethod
    def _check_input(cls, text: str) -> str:
        if not text.strip():
            raise ValueError("a steer needs some text")
        return text


class AnswerBody(Body):
    id: str
    approve: bool | None = None
    text: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.approve is None) == (self.text is None):
            raise ValueError("Give `approve` for an approval or `text` for a question")
        return self


Items = Annotated[list[Annotated[dict[str, Any], Field(min_length=1)]], Field(max_length=1000)]


class UpdateConversation(Body):
    metadata: dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]] | None = Field(
        default=None, max_length=16
    )


class CreateConversation(UpdateConversation):
    items: Items | None = None


class AddItems(Body):
    items: Items
