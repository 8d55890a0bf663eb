"""When each tool call in a turn's output began and ended, as its holder saw it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.ids import OWN_PREFIX
from proxy.protocol.model.items import APPROVAL_REQUEST, call_key, string_at, type_of
from proxy.protocol.wire.jsonio import Json

_UNFINISHED = ("in_progress", "searching", "interpreting", "generating", "calling")


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    started_at: float
    failed: bool = False


class ToolCalls:
    """Owns the calls that have no result yet. It reads each item once."""

    def __init__(self, now: float) -> None:
        self.open: dict[str, ToolCall] = {}
        # By their place in the output: calls that hold their own result, such as `mcp_call`, and when each began.
        self._hosted: dict[int, float] = {}
        self._seen = 0
        self.looked_at = now

    def ended_in(self, items: Sequence[Json], now: float) -> Iterator[ToolCall]:
        """The calls that have ended since the last look at the turn's output."""
        for index in range(self._seen, len(items)):
            item = items[index]
            kind = type_of(item)
            key = call_key(item)
            if result_kind(item):
                if call := self.open.pop(key, None):
                    yield call
            elif call_kind(item) or kind == APPROVAL_REQUEST:
                if not key.startswith(OWN_PREFIX):
                    self.open[key] = ToolCall(key, _name_of(item), now)
            elif kind.endswith("_call"):
                self._hosted[index] = self.looked_at
        for index in [each for each in self._hosted if items[each].get("status") not in _UNFINISHED]:
            item = items[index]
            failed = item.get("status") in ("failed", "incomplete") or bool(item.get("error"))
            yield ToolCall(string_at(item, "id"), _name_of(item), self._hosted.pop(index), failed)
        self._seen = max(self._seen, len(items))
        self.looked_at = now


def _name_of(item: Json) -> str:
    return string_at(item, "name") or type_of(item).removesuffix("_call")
