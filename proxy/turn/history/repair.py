"""Makes a history valid, whatever broke off in it, and says what that took."""

from collections import OrderedDict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from proxy.protocol.model import calls, dialect, suggestions
from proxy.protocol.model.ids import OWN_PREFIX
from proxy.protocol.model.items import (
    APPROVAL_REQUEST,
    APPROVAL_RESPONSE,
    CALL,
    RESULT,
    approval_response,
    approval_run_by,
    call_key,
    is_message,
    string_at,
    text_of,
    type_of,
)
from proxy.protocol.wire.jsonio import Json, as_text

_TOOL_TYPES = frozenset((*calls.BY_CALL_TYPE, *calls.BY_RESULT_TYPE, APPROVAL_REQUEST, APPROVAL_RESPONSE))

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
    # Where its result is, and any more that came for it.
    results: list[int] = field(default_factory=list)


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
        is_own = string_at(item, "id").startswith(OWN_PREFIX) or is_own_call(item)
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


def is_own_call(item: Json) -> bool:
    """A call that the proxy made up, or its result."""
    return call_key(item).startswith(OWN_PREFIX)


def _is_suggestions_call(item: Json) -> bool:
    """Known by its content, in case an app gave it another id. A user's own tool may have the same name."""
    is_named = type_of(item) == CALL and item.get("name") == suggestions.TOOL_NAME and bool(call_key(item))
    return is_named and string_at(item, "arguments").startswith('{"next_actions":[')


def repaired(items: Sequence[Json], carried_before: int = 0) -> History:
    """Give every call and approval an end. The first `carried_before` items belong to runs that are over."""
    history = History([])
    dropped: set[int] = set()
    additions: dict[int, Json] = {}
    joined: dict[int, Json] = {}
    last_message = max((position for position, item in enumerate(items) if is_message(item, "user")), default=-1)
    for request in _pair(items):
        item = items[request.position]
        key = call_key(item)
        granted = request.response is not None and bool(items[request.response].get("approve"))
        if len(request.results) > 1:
            joined[request.results[0]] = _joined([items[position] for position in request.results])
            dropped.update(request.results[1:])
            history.edits.append(("results_joined", key))
        if request.result is None:
            if kind := calls.call_kind(item):
                if not (kind.resumes and request.position > last_message):
                    additions[request.position] = calls.unknown_result(item, key)
                    history.edits.append(("outcome_unknown", key))
            elif request.response is None:
                additions[request.position] = approval_response(key, False)
                history.edits.append(("approval_denied", key))
            elif granted and request.response < carried_before:
                additions[request.response] = calls.unknown_result(item, key)
                dropped.add(request.response)
                history.edits.append(("outcome_unknown", key))
            elif granted:
                history.approved.append(key)
        elif request.response is not None and request.result == RESULT:
            dropped.add(request.response)
            history.edits.append(("approval_response_dropped", key))
    for position in _stranded_reasoning(items):
        dropped.add(position)
        history.edits.append(("reasoning_dropped", string_at(items[position], "id")))

    # Additions wait for the end of a run of tool items, so parallel calls keep their own results.
    due: list[Json] = []
    for position, item in enumerate(items):
        if due and type_of(item) not in _TOOL_TYPES:
            history.items += due
            due = []
        if position not in dropped:
            history.items.append(joined.get(position, item))
        if position in additions:
            due.append(additions[position])
    history.items += due
    return history


def _joined(results: list[Json]) -> Json:
    """Servers take one result for a call. Nothing says which is right, so it has every output, if its type allows."""
    outputs = list({as_text(each["output"]): each["output"] for each in results if each.get("output")}.values())
    if len(outputs) < 2 or all(isinstance(each, list) for each in outputs):
        output = outputs[0] if len(outputs) == 1 else [part for each in outputs for part in each]
    elif (kind := calls.result_kind(results[-1])) and kind.text_output:
        output = "\n\n".join(map(as_text, outputs))
    else:
        output = outputs[-1]
    return results[-1] | {"output": output} if outputs else results[-1]


def _stranded_reasoning(items: Sequence[Json]) -> list[int]:
    """Where reasoning lacks the item that it led to, without which servers refuse it."""
    stranded = []
    leads_on = False
    for position in range(len(items) - 1, -1, -1):
        item = items[position]
        kind = type_of(item)
        if kind == "message":
            leads_on = is_message(item, "assistant")
        elif kind != "reasoning":
            leads_on = kind != APPROVAL_RESPONSE and kind not in calls.BY_RESULT_TYPE and "role" not in item
        elif not leads_on:
            stranded.append(position)
    return stranded[::-1]


def _pair(items: Sequence[Json]) -> list[_Request]:
    """Match replies to requests. Ids repeat, so a reply goes to the oldest open request of the latest stretch."""
    requests: list[_Request] = []
    waiting: OrderedDict[str, _Queue] = OrderedDict()
    # The last request that got a result, by its call id, the result's type and the stretch.
    settled: dict[tuple[str, str, int], _Request] = {}
    stretch = 0
    for position, item in enumerate(items):
        kind = type_of(item)
        approval = approval_run_by(item)
        if kind not in _TOOL_TYPES and not approval:
            stretch += kind == dialect.CHECKPOINT or item.get("role") == "user"
            continue
        is_request = kind == APPROVAL_REQUEST or calls.call_kind(item) is not None
        is_result = calls.result_kind(item) is not None
        key = approval or call_key(item) or (next(iter(waiting), "") if is_result else "")
        queue = waiting.get(key)
        if is_request:
            if queue is None or queue.stretch != stretch:
                queue = waiting[key] = _Queue(stretch)
            queue.answered.clear()
            queue.unanswered.append(request := _Request(position))
            requests.append(request)
        elif queue and kind == APPROVAL_RESPONSE:
            if queue.unanswered:
                queue.answered.append(request := queue.unanswered.popleft())
                request.response = position
        elif queue and (is_result or approval):
            request = settled[key, kind, stretch] = (queue.answered or queue.unanswered).popleft()
            request.result = kind
            request.results.append(position)
            if not (queue.answered or queue.unanswered):
                del waiting[key]
        elif is_result and (key, kind, stretch) in settled:
            settled[key, kind, stretch].results.append(position)
    return requests
