"""Makes a history valid, whatever broke off in it, and says what that took."""

from collections import OrderedDict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from proxy.protocol import dialect, suggestions
from proxy.protocol.ids import OWN_PREFIX
from proxy.protocol.items import (
    APPROVAL_REQUEST,
    APPROVAL_RESPONSE,
    CALL,
    RESULT,
    approval_response,
    approval_run_by,
    call_key,
    call_result,
    is_message,
    string_at,
    text_of,
    type_of,
)
from proxy.protocol.jsonio import Json

UNKNOWN_OUTCOME = (
    "The outcome of this call is unknown: the run was interrupted before it returned. "
    "It may or may not have taken effect, so check before repeating it."
)
_TOOL_TYPES = (CALL, RESULT, APPROVAL_REQUEST, APPROVAL_RESPONSE)

Edit = tuple[str, str]


@dataclass(slots=True)
class History:
    items: list[Json]
    edits: list[Edit] = field(default_factory=list)
    # Granted approvals whose tools the agent is about to run.
    approved: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _Request:
    """A call or a request for approval, and what the history holds in reply to it."""

    position: int
    response: int | None = None
    # The type of the item that holds its result.
    result: str | None = None


@dataclass(slots=True)
class _Queue:
    """The requests with one id that have no result yet."""

    stretch: int
    answered: deque[_Request] = field(default_factory=deque)
    unanswered: deque[_Request] = field(default_factory=deque)


def without_own_items(items: Sequence[Json], sentences: Collection[str]) -> History:
    """Drop what the proxy made up. Apps that keep only text send a failure's sentence back without its id."""
    history = History([])
    endings = tuple(f"\n\n{sentence}" for sentence in sentences)
    own_calls = {call_key(item) for item in items if _is_suggestions_call(item)}
    for item in items:
        text = text_of(item) if is_message(item, "assistant") else ""
        is_own = string_at(item, "id").startswith(OWN_PREFIX) or call_key(item).startswith(OWN_PREFIX)
        if is_own or text.strip() in sentences or call_key(item) in own_calls:
            history.edits.append(("own_item_dropped", string_at(item, "id")))
        elif text.endswith(endings):
            kept = text.rpartition("\n\n")[0]
            content = kept if isinstance(item["content"], str) else [{"type": "output_text", "text": kept}]
            history.items.append(item | {"content": content})
            history.edits.append(("own_item_dropped", string_at(item, "id")))
        else:
            history.items.append(item)
    return history


def _is_suggestions_call(item: Json) -> bool:
    """Known by its content, in case an app gave it another id. A user's own tool may have the same name."""
    is_named = type_of(item) == CALL and item.get("name") == suggestions.TOOL_NAME and bool(call_key(item))
    return is_named and string_at(item, "arguments").startswith('{"next_actions":[')


def repaired(items: Sequence[Json], carried_before: int = 0) -> History:
    """Give every call and approval an end. The first `carried_before` items belong to runs that are over."""
    history = History([])
    dropped: set[int] = set()
    additions: dict[int, Json] = {}
    for request in _pair(items):
        item = items[request.position]
        key = call_key(item)
        granted = request.response is not None and bool(items[request.response].get("approve"))
        if request.result is None:
            if type_of(item) == CALL:
                additions[request.position] = call_result(key, UNKNOWN_OUTCOME)
                history.edits.append(("outcome_unknown", key))
            elif request.response is None:
                additions[request.position] = approval_response(key, False)
                history.edits.append(("approval_denied", key))
            elif granted and request.response < carried_before:
                additions[request.response] = call_result(key, UNKNOWN_OUTCOME)
                dropped.add(request.response)
                history.edits.append(("outcome_unknown", key))
            elif granted:
                history.approved.append(key)
        elif request.response is not None and request.result == RESULT:
            dropped.add(request.response)
            history.edits.append(("approval_response_dropped", key))

    # Additions wait for the end of a run of tool items, so parallel calls keep their own results.
    due: list[Json] = []
    for position, item in enumerate(items):
        if due and type_of(item) not in _TOOL_TYPES:
            history.items += due
            due = []
        if position not in dropped:
            history.items.append(item)
        if position in additions:
            due.append(additions[position])
    history.items += due
    return history


def _pair(items: Sequence[Json]) -> list[_Request]:
    """Match replies to requests. Ids repeat, so a reply goes to the oldest open request of the latest stretch."""
    requests: list[_Request] = []
    waiting: OrderedDict[str, _Queue] = OrderedDict()
    stretch = 0
    for position, item in enumerate(items):
        kind, approval = type_of(item), approval_run_by(item)
        if kind not in _TOOL_TYPES and not approval:
            stretch += kind == dialect.CHECKPOINT or item.get("role") == "user"
            continue
        key = approval or call_key(item) or (next(iter(waiting), "") if kind == RESULT else "")
        queue = waiting.get(key)
        if kind in (CALL, APPROVAL_REQUEST):
            if queue is None or queue.stretch != stretch:
                queue = waiting[key] = _Queue(stretch)
            queue.answered.clear()
            queue.unanswered.append(request := _Request(position))
            requests.append(request)
        elif queue and kind == APPROVAL_RESPONSE:
            if queue.unanswered:
                queue.answered.append(request := queue.unanswered.popleft())
                request.response = position
        elif queue:
            (queue.answered or queue.unanswered).popleft().result = kind
            if not (queue.answered or queue.unanswered):
                del waiting[key]
    return requests
