"""The installed OpenAI SDK as a source of types, and as a reader."""

import json
import types
import typing

import httpx2
import openai
import pydantic
from openai.types.responses import ResponseInputItem, ResponseOutputItem, ResponseStreamEvent


def members(union):
    while typing.get_origin(union) is typing.Annotated:
        union = typing.get_args(union)[0]
    return typing.get_args(union)


def _by_type(union):
    return {typing.get_args(each.model_fields["type"].annotation)[0]: each for each in members(union)}


ITEMS = _by_type(ResponseOutputItem)
EVENTS = _by_type(ResponseStreamEvent)
INPUT_ITEM = pydantic.TypeAdapter(ResponseInputItem)


def sample(kind, rng, depth=0):
    """A value of the type. No string, list or object in it is empty."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return sample(inner[0], rng, depth)
    if origin is typing.Literal:
        return "completed" if "completed" in inner else rng.choice(inner)
    if origin in (typing.Union, types.UnionType):
        return sample(rng.choice([each for each in inner if each is not type(None)]), rng, depth)
    if origin is list:
        return [sample(inner[0], rng, depth + 1) for _ in range(rng.randint(1, 2))]
    if origin is dict:
        return {"key": sample(inner[1], rng, depth + 1)}
    if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        kind.model_rebuild()
        fields = [(field.alias or name, field) for name, field in kind.model_fields.items()]
        wanted = [each for each in fields if each[1].is_required() or (depth < 2 and rng.random() < 0.4)]
        return {name: sample(field.annotation, rng, depth + 1) for name, field in wanted or fields[:1]}
    plain = {bool: True, int: rng.randrange(9), float: rng.randrange(9) / 4}
    return plain.get(kind, f"é {rng.randrange(10**9)}\u2028😀")


_body = [b""]
_client = openai.OpenAI(
    api_key="none",
    base_url="http://proxy.invalid",
    http_client=httpx2.Client(
        transport=httpx2.MockTransport(
            lambda _: httpx2.Response(200, headers={"Content-Type": "text/event-stream"}, content=_body[0])
        )
    ),
)


def read(events):
    """The final Response as `responses.stream()` gives it, after it has built a snapshot at every event."""
    _body[0] = b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)
    with _client.responses.stream(model="any", input="Why?") as stream:
        assert [event.type for event in stream] == [event["type"] for event in events]
        return stream.get_final_response()
