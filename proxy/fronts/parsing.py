"""What clients send: parsing it within the limits, and checking it."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from proxy.config.loading import describe, dotted
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError

MAX_BODY = 16 * 2**20
MAX_NESTING = 200
# Parsing holds up every other request, and these are what it spends its time on.
MAX_CONTAINERS = 250_000
MAX_INPUT_ITEMS = 50_000

Model = TypeVar("Model", bound=BaseModel)
# Ids reach the database as text.
Id = Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,200}$")]


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True)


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
        location, problem = describe(error.errors()[0])
        param = dotted(location)
        raise RequestError(
            "invalid_request", f"{param}: {problem}." if param else f"{problem}.", param or None
        ) from None
