"""A request for a turn in the proxy's own terms, whichever front it came by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from proxy.config.route import Overrides, RequestOverrides, Route
from proxy.gateway import libraries
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.repair import Edit
from proxy.turn.history.threads import Thread
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Options, Request
from proxy.turn.views.answer import asks_for_json

_DATABRICKS_BASES = ("/serving-endpoints/", "/ai-gateway/")
_FOR_JSON = {"answer_only": True, "failure_text": False}


@dataclass(frozen=True)
class Ask:
    route: Route
    request: Request
    input: list[Json]
    conversation_id: str | None = None
    parent_id: str | None = None
    idempotency_key: str | None = None
    # How often the client says that it has sent this request before. None if it does not count.
    earlier_tries: int | None = None
    # The proxy's instruction to go on, in place of any input.
    go_on: str | None = None
    # False only stores the input, for a later turn to build on.
    generate: bool = True
    # In place of a conversation's id. The input is then the client's whole history.
    thread: Thread | None = None
    # What its front took out of the input.
    edits: Sequence[Edit] = ()


def options_of(
    route: Route, path: str, body: Json, headers: Mapping[str, str], overrides: RequestOverrides | None
) -> Options:
    options = route.model_dump(include=set(Overrides.model_fields))
    options |= overrides.model_dump(exclude_unset=True) if overrides else {}
    for limit in ("max_segments", "max_duration"):
        if (options.get(limit) or 0) > (most := getattr(route, limit)):
            message = f"longtask.{limit}: a request may lower it, but the route allows no more than {most:g}."
            raise RequestError("invalid_request", message, f"longtask.{limit}")
    if options["events"] == "auto":
        options["events"] = "bare" if path.endswith("/invocations") else "full"
    if options["tool_items"] == "auto":
        # A framework that sends `tools` runs every call that it sees, on any path.
        is_databricks = path.startswith(_DATABRICKS_BASES) or path.endswith("/invocations")
        # The AI SDK has a provider for each form, and each raises on a whole reply in the other.
        reads_only_hosted = libraries.is_ai_sdk_for_openai(headers, body)
        is_hosted = not is_databricks or "tools" in body or reads_only_hosted
        options["tool_items"] = "hosted" if is_hosted else "calls"
        if is_hosted and libraries.is_ai_sdk(headers) and body.get("stream") is False:
            options["tools_in_output"] = False
    if asks_for_json(body):
        # Its client parses all text, and would report a failure's sentence as bad JSON before it reads the error.
        given = overrides.model_fields_set if overrides else set()
        options |= {name: value for name, value in _FOR_JSON.items() if name not in given}
    return Options(**options)
