"""Asks a person for an approval or an answer. What comes back names its turn, so any instance can take it."""

import re
from collections.abc import Mapping

import mcp_types as mcp

from proxy.fronts.mcp.results import Places, clipped
from proxy.fronts.mcp.rpc import RpcError
from proxy.fronts.mcp.tools import TURN_ID
from proxy.fronts.parsing import checked
from proxy.gateway.visit import Answer, Visit
from proxy.protocol.model.items import string_at
from proxy.protocol.wire.jsonio import Json

_LONGEST_ARGUMENTS = 4000
_DECLINED = "The user declined to answer."
# A client that accepts a form unseen sends no `approve`, or its default.
_FIELDS: dict[str, Json] = {
    "approval": {"approve": {"type": "boolean", "title": "Approve", "default": False}},
    "question": {"text": {"type": "string", "title": "Your answer"}},
}


def key_of(request: Json) -> str:
    return f"{request['kind']} {request['id']}"


def form_for(request: Json, turn_id: str, places: Places) -> Json:
    item = request["item"]
    arguments = string_at(item, "arguments")
    name = clipped(string_at(item, "name"))
    opening = f"The agent asks to run {name} with:" if request["kind"] == "approval" else "The agent asks:"
    message = f"{opening}\n\n{clipped(arguments, _LONGEST_ARGUMENTS)}"
    if len(arguments) > _LONGEST_ARGUMENTS:
        message += f"\n\nThat is only the beginning. Read all of it at {places.to_read(turn_id)}"
    fields = _FIELDS[request["kind"]]
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return {"method": "elicitation/create", "params": {"mode": "form", "message": message, "requestedSchema": schema}}


def forms_for(requests: list[Json], turn_id: str, places: Places) -> Json:
    return {key_of(each): form_for(each, turn_id, places) for each in requests}


def answers_in(responses: Mapping[str, Json]) -> list[Answer]:
    """A form that was only closed decides nothing. Nor does one that the person has answered elsewhere since."""
    answers = []
    for key, response in responses.items():
        kind, _, request_id = key.partition(" ")
        if kind in _FIELDS and (given := _given(kind, checked(mcp.ElicitResult, response))):
            answers.append(Answer(request_id, given, only_if_open=True))
    return answers


def _given(kind: str, said: mcp.ElicitResult) -> Json | None:
    if said.action == "decline":
        return {"approve": False} if kind == "approval" else {"text": _DECLINED}
    name, of_type = ("approve", bool) if kind == "approval" else ("text", str)
    value = (said.content or {}).get(name)
    return {name: value} if said.action == "accept" and isinstance(value, of_type) else None


def state_of(turn_id: str, rounds: int) -> str:
    """What a current client sends back when it repeats its call. It grants nothing, so it needs no signature."""
    return f"{turn_id} {rounds}"


def read_state(state: str) -> tuple[str, int]:
    if not (found := re.fullmatch(f"({TURN_ID}) ([0-9]{{1,3}})", state)):
        raise RpcError(mcp.INVALID_PARAMS, "requestState must be the one that came with the input requests.", 200)
    return found[1], int(found[2])


def id_of(turn_id: str, call: str, key: str) -> str:
    """Of a request to an older client. `call` keeps apart the forms of two calls that wait for one turn."""
    return f"{turn_id} {call} {key}"


def visit_of(response: mcp.JSONRPCResponse) -> Visit | None:
    found = re.fullmatch(f"({TURN_ID}) [^ ]+ (.+)", str(response.id), re.DOTALL)
    return Visit(found[1], answers_in({found[2]: response.result})) if found else None
