"""What a client sends on a socket: reading it within the limits, and checking it."""

import re
from dataclasses import replace
from typing import Any

from proxy.config.settings import Settings
from proxy.fronts import parsing
from proxy.fronts.responses.request import ask_of
from proxy.gateway.ask import Ask
from proxy.protocol.model.items import string_at
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError

CREATE = "response.create"
STEER = "response.steer"
_STREAM_ID = re.compile(r"[A-Za-z0-9_.-]{1,256}")


def event_of(data: bytes) -> Json:
    if len(data) > parsing.MAX_BODY:
        raise RequestError("request_too_large", f"The frame is larger than the limit of {parsing.MAX_BODY >> 20} MiB.")
    return parsing.parse_json(data)


def stream_id_of(event: Json) -> str | None:
    given = event.get("stream_id")
    if given is None or (isinstance(given, str) and _STREAM_ID.fullmatch(given)):
        return given
    message = "stream_id: give 1 to 256 letters, digits, underscores, hyphens or full stops."
    raise RequestError("invalid_stream_id", message, "stream_id")


def ask_in(create: Json, settings: Settings, path: str) -> Ask:
    generate = create.get("generate")
    if generate is not None and not isinstance(generate, bool):
        raise RequestError("invalid_request", "generate: give true or false.", "generate")
    if isinstance(cache := create.get("prompt_cache_options"), dict) and cache.get("prewarm") is True:
        generate = False
    body = {key: value for key, value in create.items() if key not in ("type", "stream_id", "generate")}
    if generate is False and body.get("input") is None:
        body["input"] = []
    route = settings.route_for(string_at(body, "model"))
    if route is None or route.mode == "relay":
        message = "model: its requests are relayed, which a socket cannot do. Use POST /responses."
        raise RequestError("invalid_request", message, "model")
    # The upgrade's Idempotency-Key and count of retries are not those of any one turn.
    return replace(ask_of(route, path, body | {"stream": True}, {}), generate=generate is not False)


def steer_text_of(steer: Json) -> str:
    if unknown := sorted(steer.keys() - {"type", "previous_response_id", "input"}):
        raise RequestError("invalid_request", f"A steer takes no {unknown[0][:64]!r}.")
    given = steer.get("input")
    text = "\n".join(map(_message_text, given)) if isinstance(given, list) else given
    if not isinstance(text, str) or not text.strip():
        raise RequestError("invalid_request", "input: give some text, or a list of user messages.")
    return text


def _message_text(message: Any) -> str:
    match message:
        case {"role": "user", "content": str(text)}:
            return text
        case {"role": "user", "content": list(content)}:
            return "\n".join(map(_part_text, content))
    raise RequestError("invalid_request", "input: a steer holds only user messages.")


def _part_text(part: Any) -> str:
    match part:
        case {"type": "input_text", "text": str(text)}:
            return text
    raise RequestError("invalid_request", "input: a steer is plain text. Send images and files in a new response.")
