"""The rules that a history must meet whatever was sent before."""

from collections import Counter
from collections.abc import Sequence

from proxy.simulator.wire import Json, Refusal

TRIM_MARK = "[trimmed by longtask-proxy"
_ROLES = ("user", "assistant", "system", "developer")


class HistoryError(Refusal):
    """A history that the agent refuses. The message names the item and the rule."""


def text_of(item: Json) -> str:
    """The text of a message or a tool result, whether it is a string or a list of parts."""
    content = item.get("content", item.get("output"))
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        return ""
    return "".join(part["text"] for part in content if isinstance(part, dict) and isinstance(part.get("text"), str))


def check_history(items: Sequence[object]) -> None:
    """Raise HistoryError unless every call, approval and checkpoint has its answer and nothing is the proxy's own."""
    pairing = _Pairing()
    for index, item in enumerate(items):
        try:
            pairing.read(item)
        except HistoryError as error:
            raise HistoryError(f"Item {index}: {error}") from None
    pairing.require_all_answered()


def _required(item: Json, key: str) -> str:
    value = item.get(key)
    if not isinstance(value, str) or not value:
        raise HistoryError(f"{item['type']} needs a non-empty string in '{key}'.")
    return value


class _Pairing:
    """What is still waiting for an answer, part of the way through a history."""

    def __init__(self) -> None:
        self._open_calls: Counter[str] = Counter()  # counted, because different calls can share an id
        self._approvals: dict[str, str | None] = {}  # id -> "response" or "result", once answered
        self._checkpoint: str | None = None

    def read(self, item: object) -> None:
        if not isinstance(item, dict):
            raise HistoryError("an item must be an object.")
        item_id = item.get("id")
        if isinstance(item_id, str) and item_id.startswith("ltp_"):
            raise HistoryError(f"the id '{item_id}' belongs to the proxy.")
        if "longtask" in item:
            raise HistoryError("the key 'longtask' belongs to the proxy.")
        match item.get("type", "message"):
            case "message":
                if item.get("role") not in _ROLES or not isinstance(item.get("content"), (str, list)):
                    raise HistoryError("a message needs a known 'role', and a string or a list in 'content'.")
                if item["role"] == "user":
                    self._require_checkpoint_answered()
            case "function_call":
                if item.get("name") == "suggest_next_actions":
                    raise HistoryError("a suggest_next_actions call belongs to the proxy.")
                self._open_calls[_required(item, "call_id")] += 1
            case "function_call_output":
                call_id = _required(item, "call_id")
                if self._open_calls[call_id]:
                    self._open_calls[call_id] -= 1
                elif call_id in self._approvals:
                    self._answer_approval(call_id, "result")
                else:
                    raise HistoryError(f"the result for '{call_id}' follows no open call.")
            case "task_continue_request":
                self._require_checkpoint_answered()
                self._checkpoint = _required(item, "id")
            case "task_continue_response":
                if (answered := _required(item, "continue_request_id")) != self._checkpoint:
                    raise HistoryError(f"continue_request_id '{answered}' is not the id of the checkpoint before it.")
                self._checkpoint = None
            case "mcp_approval_request":
                if self._approvals.get(request_id := _required(item, "id"), "new") is None:
                    raise HistoryError(f"the earlier request '{request_id}' has neither a response nor a result.")
                self._approvals[request_id] = None
            case "mcp_approval_response":
                _required(item, "id")
                if not isinstance(item.get("approve"), bool):
                    raise HistoryError("mcp_approval_response needs true or false in 'approve'.")
                self._answer_approval(_required(item, "approval_request_id"), "response")

    def require_all_answered(self) -> None:
        self._require_checkpoint_answered()
        for call_id in +self._open_calls:
            raise HistoryError(f"The call '{call_id}' has no result.")
        for request_id, answer in self._approvals.items():
            if answer is None:
                raise HistoryError(f"The approval request '{request_id}' has neither a response nor a result.")

    def _require_checkpoint_answered(self) -> None:
        if self._checkpoint is not None:
            raise HistoryError(f"No task_continue_response has the continue_request_id '{self._checkpoint}'.")

    def _answer_approval(self, request_id: str, answer: str) -> None:
        if request_id not in self._approvals:
            raise HistoryError(f"there is no approval request '{request_id}'.")
        earlier = self._approvals[request_id]
        if earlier == answer:
            raise HistoryError(f"the approval '{request_id}' has a second {answer}.")
        if earlier is not None:
            raise HistoryError(f"the approval '{request_id}' has both a response and a result.")
        self._approvals[request_id] = answer
