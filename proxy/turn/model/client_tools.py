"""Which of a turn's calls are for its client to run, or for a person to answer."""

from proxy.protocol.model.calls import ClientTools, result_kind
from proxy.protocol.model.items import CALL, call_key, type_of
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.record import Request


def client_tools(request: Request) -> ClientTools:
    return ClientTools([request.body.get("tools"), request.input_tools])


def is_question(request: Request, item: Json) -> bool:
    return type_of(item) == CALL and item.get("name") in request.options.question_tools


def calls_among(request: Request, items: list[Json]) -> list[Json]:
    """A question is not among them: it is in `longtask.pending`."""
    tools = client_tools(request)
    return [item for item in items if tools.runs(item) and not is_question(request, item)]


def calls_left_in(request: Request, response: Json) -> list[Json]:
    output = response["output"] if response["status"] == "completed" else []
    answered = {call_key(item) for item in output if result_kind(item)}
    return [call for call in calls_among(request, output) if call_key(call) not in answered]
