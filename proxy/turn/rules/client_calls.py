"""The calls that an ended turn leaves for its client to run."""

from proxy.protocol.model.calls import result_kind
from proxy.protocol.model.items import call_key
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.record import Request
from proxy.turn.rules import approvals


def calls_left_in(request: Request, response: Json) -> list[Json]:
    """A question is not among them: it is in `longtask.pending`."""
    output = response["output"] if response["status"] == "completed" else []
    tools = approvals.client_tools(request)
    answered = {call_key(item) for item in output if result_kind(item)}
    calls = (item for item in output if tools.runs(item) and not approvals.is_question(request, item))
    return [call for call in calls if call_key(call) not in answered]
