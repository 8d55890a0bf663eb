"""A client that takes the agent's calls for its own sends results for them. That must not set the agent going again."""

from collections.abc import Sequence

from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.items import Entry, call_key, is_message
from proxy.protocol.model.revisions import with_revisions
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.client_tools import client_tools
from proxy.turn.model.record import Turn
from proxy.turn.views import answer


def answer_for(added: Sequence[Json], last: Turn | None, earlier: Sequence[Entry]) -> list[Json] | None:
    """The last turn's answer, if all that is added are results for calls that the agent ran. It may be empty."""
    if not (last and added and earlier and earlier[-1].kind != "input" and all(map(result_kind, added))):
        return None
    tools = client_tools(last.request)
    is_the_agents: dict[str, bool] = {}
    output: list[Json] = []
    for entry in with_revisions(earlier):
        item = entry.shown or {}
        if entry.kind in ("input", "continue"):
            output = []
        elif entry.kind == "output" and item and not answer.is_own(item):
            output.append(item)
        if call_kind(item):
            # A turn that completes may leave any call to its client. After Stop, none may go on.
            was_cut_short = last.state == "cancelled" or (last.failure is not None and not tools.runs(item))
            is_the_agents[call_key(item)] = was_cut_short and entry.kind == "output"
        elif result_kind(item) and entry.sent:
            is_the_agents[call_key(item)] = entry.kind == "output"
        elif is_message(item, "user") and entry.kind == "input":
            is_the_agents.clear()
    if not all(is_the_agents.get(call_key(item)) for item in added):
        return None
    if not (last.failure or last.pending or answer.has_answer(last, output)):
        # It waits for the client's own tools, and their results are missing.
        return None
    return [item for item in answer.with_phases(last, output) if item.get("phase") == answer.FINAL]
