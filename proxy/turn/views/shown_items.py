"""Which of the agent's items clients are shown, on the stream and in `output`."""

from collections.abc import Sequence

from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.ids import OWN_PREFIX
from proxy.protocol.model.items import APPROVAL_REQUEST, APPROVAL_RESPONSE, call_key, type_of
from proxy.protocol.stitch.stitcher import Style
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.record import Request, Turn
from proxy.turn.rules import approvals


def style_of(request: Request) -> Style:
    options = request.options
    hides = None if options.tools_in_stream else _OwnTools(request).include
    is_full = options.events == "full"
    keeps_ids = options.approvals != "hold"
    return Style(is_full, options.next_actions, keeps_ids, hides, request.fills_deltas)


def in_output(turn: Turn, items: Sequence[Json]) -> list[Json]:
    """The items of the stream that are also in the Response."""
    kept = [item for item in items if not (str(item.get("call_id")).startswith(OWN_PREFIX) and _is_step(item))]
    if turn.request.options.tools_in_output:
        return kept
    tools = approvals.client_tools(turn.request)
    asked = {each.id for each in turn.pending}
    return [item for item in kept if not _is_step(item) or call_key(item) in asked or tools.runs(item)]


def _is_step(item: Json) -> bool:
    return bool(call_kind(item) or result_kind(item)) or type_of(item) == APPROVAL_REQUEST


class _OwnTools:
    """Tells the agent's own tool items from those that a client must act on, by what is known when they begin."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._tools = approvals.client_tools(request)
        self._asks_in_text = request.options.approvals == "text"

    def include(self, item: Json) -> bool:
        request = self._request
        kind = type_of(item)
        if kind == APPROVAL_REQUEST or approvals.is_question(request, item):
            return self._asks_in_text
        if call := call_kind(item):
            may_be_the_clients = call.named and not item.get("name") and bool(self._tools)
            return not (may_be_the_clients or self._tools.runs(item))
        # A generated image is the answer itself.
        is_hosted = kind.endswith(("_call", "_call_output")) and kind != "image_generation_call"
        return is_hosted or _is_step(item) or kind in (APPROVAL_RESPONSE, "mcp_list_tools", "tool_search_output")
