"""A run's tool calls, and what it leaves to its client: calls to run, and interrupts to answer."""

from collections.abc import Mapping

from proxy.fronts.ag_ui.ids import scoped
from proxy.fronts.ag_ui.writer import Writer
from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.items import approval_run_by, call_key, string_at, type_of
from proxy.protocol.wire.jsonio import Json, as_text
from proxy.turn.history.repair import is_own_call
from proxy.turn.history.threads import Reply
from proxy.turn.model.client_tools import calls_left_in, client_tools
from proxy.turn.model.record import Turn

_DENIED = "The user denied this call."
# For each kind of request: the interrupt's reason, and the one key of the payload with its type.
_ASKING = {"approval": ("tool_call", "approved", "boolean"), "question": ("input_required", "text", "string")}


class Tools:
    def __init__(self, turn: Turn, out: Writer, replies: Mapping[tuple[str, str], Reply]) -> None:
        # The newest call, until a message follows it.
        self.last_call: str | None = None
        self._turn = turn
        self._out = out
        self._replies = replies
        self._clients = client_tools(turn.request)
        self._approvals = {call_key(each): each for each in turn.request.answered_requests}
        # By a call's key, the id that the client knows. What was approved, it was shown in the run before.
        self._ids = {key: scoped(asker, key) for asker, key in replies if key in self._approvals}
        # A client runs each call of its tools that it sees, so these wait until the agent has answered or left them.
        self._held: dict[str, Json] = {}

    def tell_replies(self) -> None:
        """The agent may send no result for a denied call, and sends none for a question."""
        for (asker, key), reply in self._replies.items():
            if key in self._approvals and not reply.approves:
                self._result(scoped(asker, key), _DENIED)
            elif reply.text is not None:
                self._result(scoped(asker, key), reply.text)

    def began(self, call: Json) -> None:
        if self._clients.runs(call):
            self._held[call_key(call)] = call
        elif not is_own_call(call):
            self._call(call_key(call) or call["id"], call)

    def ended(self, item: Json) -> None:
        if is_own_call(item):
            return
        key = approval_run_by(item) or call_key(item) or item["id"]
        if key not in self._ids and (asked_as := self._asked_as(key)):
            self._ids[key] = self._ids.pop(asked_as)
        elif key not in self._ids:
            self._call(key, self._held.pop(key, {"name": "tool"} if result_kind(item) else item))
        said = (item.get(name) for name in ("output", "error", "result", "results", "outputs", "tools"))
        self._result(self._ids[key], as_text(next(filter(None, said), "")))

    def outcome_of(self, response: Json) -> Json:
        """Of a turn that did not fail."""
        left = [self._call(call_key(call), call) for call in calls_left_in(self._turn.request, response)]
        if pending := response["longtask"]["pending"]:
            return {"type": "interrupt", "interrupts": [self._interrupt(each) for each in pending]}
        return {"type": "success", "pendingToolCallIds": left} if left else {"type": "success"}

    def _asked_as(self, key: str) -> str | None:
        """If the agent has used an approval's id before, its result has another id than the interrupt had."""

        def tool_of(each: str) -> list[object]:
            return [self._approvals[each].get(field) for field in ("name", "arguments")]

        waiting = (each for _, each in self._replies if each in self._approvals and each in self._ids)
        return next((each for each in waiting if key in self._approvals and tool_of(each) == tool_of(key)), None)

    def _interrupt(self, pending: Json) -> Json:
        item = pending["item"]
        interrupt_id = scoped(self._turn.id, pending["id"])
        if self._ids.get(pending["id"]) != interrupt_id:
            self._call(pending["id"], item)
        reason, key, kind = _ASKING[pending["kind"]]
        asks = "asks to run" if pending["kind"] == "approval" else "has a question, through"
        schema = {"properties": {key: {"type": kind}}, "required": [key], "additionalProperties": False}
        return {
            "id": interrupt_id,
            "reason": reason,
            "message": f"The agent {asks} {string_at(item, 'name')}: {as_text(item.get('arguments') or '{}')}",
            "toolCallId": interrupt_id,
            "responseSchema": {"type": "object", **schema},
            **self._out.speaker,
        }

    def _call(self, key: str, item: Json) -> str:
        call_id = self._ids[key] = self.last_call = scoped(self._turn.id, key)
        kind = call_kind(item)
        arguments = item.get(kind.payload) if kind else item.get("arguments") or item.get("action")
        name = string_at(item, "name") or type_of(item).removesuffix("_call")
        self._out.add("TOOL_CALL_START", toolCallId=call_id, toolCallName=name)
        self._out.add("TOOL_CALL_ARGS", toolCallId=call_id, delta=as_text(arguments or "{}"))
        self._out.add("TOOL_CALL_END", toolCallId=call_id)
        return call_id

    def _result(self, call_id: str, content: str) -> None:
        """A later result of the same call takes the place of an earlier one."""
        self._out.add("TOOL_CALL_RESULT", messageId=f"{call_id}#result", toolCallId=call_id, content=content)
