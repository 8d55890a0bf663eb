"""The tools, as a model reads of them and calls them."""

from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field

from proxy.config.settings import Settings
from proxy.fronts.models import models_of
from proxy.fronts.parsing import Body
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.states import STATES

WAIT = "longtask_wait"
STEER = "longtask_steer"
STOP = "longtask_stop"
TURN_ID = "[A-Za-z0-9_-]{1,200}"

INSTRUCTIONS = (
    f"Each tool but {WAIT}, {STEER} and {STOP} gives a task to an agent. A task may take hours, and goes on between "
    f"your calls. While its state is running, call {WAIT} with its id. Never start the same task again."
)
_OF_AN_AGENT = (
    f"Returns the agent's answer. If the task takes longer, returns its id while it goes on: then call {WAIT} with "
    "that id. Calling this tool again starts another task."
)

TurnId = Annotated[str, Field(pattern=f"^{TURN_ID}$")]
_Text = Annotated[str, Field(pattern=r"\S")]


class Starting(Body):
    input: _Text
    # Models fill an optional argument with an empty string.
    previous_response_id: Annotated[TurnId | None, BeforeValidator(lambda given: given or None)] = None


class OfTask(Body):
    model_config = ConfigDict(str_strip_whitespace=True)

    id: TurnId


class Steering(OfTask):
    input: _Text


def _arguments(required: dict[str, str], optional: dict[str, str] | None = None) -> Json:
    """Only plain strings, which every model's API takes."""
    described = required | (optional or {})
    properties = {name: {"type": "string", "description": text} for name, text in described.items()}
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _or_null(kind: str, description: str) -> Json:
    return {"anyOf": [{"type": kind}, {"type": "null"}], "description": description}


_ID = {"id": "The task's id, from an earlier result."}
_STARTING = _arguments(
    {"input": "The task or the question, with all that the agent needs to know. It cannot see your conversation."},
    {"previous_response_id": "The id of a task that has ended, to go on with all that the agent knew there."},
)
_FIELDS = {
    "id": {"type": "string", "description": "The task's id."},
    "state": {"type": "string", "enum": list(STATES)},
    "answer": _or_null("string", "The agent's final answer, once the task has completed."),
    "failure": _or_null("object", "Why the task ended without an answer."),
    "pending": {"type": "array", "items": {"type": "object"}, "description": "What a person must approve or answer."},
    "next": {"type": "string", "description": "What to do next."},
}
_RESULT = {"type": "object", "properties": _FIELDS, "required": list(_FIELDS)}
_OWN: list[Json] = [
    {
        "name": WAIT,
        "description": "Wait for a task that an agent is working on. Returns its answer, or says that it is still "
        "running: then call this again. It starts nothing, so any number of calls is safe.",
        "inputSchema": _arguments(_ID),
        "annotations": {"readOnlyHint": True},
    },
    {
        "name": STEER,
        "description": "Give a running task a correction or a further instruction, without losing its work so far. "
        f"It cannot approve anything. Returns at once: then call {WAIT}.",
        "inputSchema": _arguments(_ID | {"input": "What to tell the agent."}),
    },
    {
        "name": STOP,
        "description": "Stop a task that is no longer wanted. What its tools have already done is not undone.",
        "inputSchema": _arguments(_ID),
        "annotations": {"idempotentHint": True},
    },
]


def listed(settings: Settings) -> list[Json]:
    agents = [
        {
            "name": name,
            "description": f"{route.description or f'Give a task to the agent {name}.'}\n\n{_OF_AN_AGENT}",
            "inputSchema": _STARTING,
        }
        for name, route in models_of(settings).items()
        if name not in (WAIT, STEER, STOP)
    ]
    return [tool | {"outputSchema": _RESULT} for tool in (*agents, *_OWN)]
