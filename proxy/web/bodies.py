"""What clients send: reading it within the limits, and checking it."""

import asyncio
from typing import Annotated, Any, Literal, Self, TypeVar

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from proxy.config.loading import describe, dotted
from proxy.config.settings import RequestOverrides
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import SteerAt

MAX_BODY = 16 * 2**20
MAX_HEADER = 64 * 1024
MAX_NESTING = 200
# Parsing holds up every other request, and these are what it spends its time on.
MAX_CONTAINERS = 250_000
MAX_INPUT_ITEMS = 50_000
_BODY_TIMEOUT = 120

Model = TypeVar("Model", bound=BaseModel)
# Ids reach the database as text.
Id = Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,200}$")]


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


def parse_json(data: bytes) -> Json:
    if _containers_in(data) > MAX_CONTAINERS and _containers_in(_without_strings(data)) > MAX_CONTAINERS:
        message = f"The JSON has more than the limit of {MAX_CONTAINERS:,} objects and arrays."
        raise RequestError("request_too_large", message)
    try:
        value = jsonio.loads_within(data, MAX_NESTING) if data.strip() else {}
    except jsonio.TooDeepError:
        raise RequestError(
            "invalid_json", f"The JSON is nested deeper than the limit of {MAX_NESTING} levels."
        ) from None
    except ValueError as error:
        raise RequestError("invalid_json", f"The body is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise RequestError("invalid_json", "The body must be a JSON object.")
    return value


def _containers_in(data: bytes) -> int:
    return data.count(b"{") + data.count(b"[")


def _without_strings(data: bytes) -> bytes:
    return b"".join(data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])


def checked(model: type[Model], value: Any) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        location, problem = describe(error)[0]
        param = dotted(location)
        raise RequestError(
            "invalid_request", f"{param}: {problem}." if param else f"{problem}.", param or None
        ) from None


async def body_of(request: web.Request, model: type[Model]) -> Model:
    return checked(model, parse_json(await read_body(request)))


def query_of(request: web.Request, model: type[Model]) -> Model:
    return checked(model, dict(request.query))


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True)


class Delivery(Body):
    stream: bool | None = None
    background: bool | None = None


class ConversationReference(Body):
    id: Id


class CreateResponse(Delivery):
    """Keys that are not listed here go to the agent on every segment."""

    model_config = ConfigDict(extra="allow")

    input: Any = Field(default=None, json_schema_extra={"type": ["string", "array"], "items": {"type": "object"}})
    model: str | None = None
    tools: list[Any] | None = None
    databricks_options: dict[str, Any] | None = None
    store: bool | None = None
    previous_response_id: Id | None = None
    conversation: Id | ConversationReference | None = None
    longtask: RequestOverrides | None = None

    @field_validator("input")
    @classmethod
    def _check_input(cls, given: Any) -> Any:
        if not (given is None or isinstance(given, str) or is_item_list(given) or given == []):
            raise ValueError("give a string, or a list of objects")
        if isinstance(given, list) and len(given) > MAX_INPUT_ITEMS:
            raise ValueError(f"it has more than the limit of {MAX_INPUT_ITEMS:,} items")
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.conversation and self.previous_response_id:
            raise ValueError("Give conversation or previous_response_id, not both")
        if self.input is None and not (self.conversation or self.previous_response_id):
            raise ValueError("`input` is required: the question, or the history as a list of items")
        if self.background and self.store is False and not self.stream:
            raise ValueError("With background and store: false, nobody could read the answer; add stream: true")
        return self


def is_item_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) and each for each in value)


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


class Query(BaseModel):
    model_config = ConfigDict(defer_build=True)


class ListQuery(Query):
    limit: int = Field(default=20, ge=1, le=100)
    order: Literal["asc", "desc"] = "desc"
    after: Id | None = None


class ConversationsQuery(ListQuery):
    mine: bool = Field(default=False, description="An admin's own conversations only.")


class RetrieveQuery(Query):
    stream: bool = False
    starting_after: int = Field(default=-1, ge=-1, le=2**53)
