"""AG-UI: a thread is a conversation, and each run is one turn.

`ag_ui` takes half a second to load, so the rest of this package waits for the first call.
"""

from typing import Literal

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from proxy.fronts.errors import error_body
from proxy.fronts.interface import Call, Endpoint, Parsed, Reply
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError


class RunAgentInput(BaseModel, defer_build=True, extra="allow", alias_generator=to_camel):
    """As AG-UI 1.0 defines it."""

    thread_id: str
    run_id: str
    messages: list[Json]


class AgUiEvent(BaseModel, defer_build=True, extra="allow"):
    """A run is always a stream of these."""

    type: Literal["RUN_STARTED", "RUN_FINISHED", "RUN_ERROR"] | str


def _parse(call: Call) -> Parsed:
    from proxy.fronts.ag_ui import request

    return request.parse(call)


def _refusal(call: Call, error: RequestError) -> Reply:
    """AG-UI's event and the proxy's error at once."""
    body = error_body(error.status, error.code, error.message, error.param)
    return Reply({"type": "RUN_ERROR", "code": error.code, **body}, error.status)


_SUMMARY = "Run the model of this name for an AG-UI client"
ENDPOINTS = [
    Endpoint("POST", "/ag-ui/{name}", _parse, _SUMMARY, AgUiEvent, RunAgentInput, False, refusal=_refusal),
]
