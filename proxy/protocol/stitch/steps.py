"""Where the agent is in its work, as far as one segment's items show."""

from collections.abc import Iterable

from proxy.protocol.model import dialect
from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.items import (
    APPROVAL_REQUEST,
    APPROVAL_RESPONSE,
    Entry,
    approval_run_by,
    call_key,
    text_of,
    type_of,
)


class Steps:
    """Owns the calls and approvals that have no reply yet, and knows whether a sub-agent is at work."""

    def __init__(self, approved: Iterable[str]) -> None:
        self.unanswered: dict[str, Entry] = {}
        self._open_calls: set[str] = set()
        self._approved = set(approved)
        self._may_hand_off = self._hand_off_due = self._in_sub_agent = False

    @property
    def tool_running(self) -> bool:
        return bool(self.unanswered or self._approved)

    @property
    def has_open_call(self) -> bool:
        return bool(self._open_calls)

    @property
    def at_rest(self) -> bool:
        return not (self.tool_running or self._in_sub_agent or self._hand_off_due)

    def abandon_calls(self) -> None:
        """No result will come for them. A request for approval still stands."""
        self.unanswered = {key: each for key, each in self.unanswered.items() if key not in self._open_calls}
        self._open_calls.clear()
        self._may_hand_off = self._hand_off_due = False

    def revised(self, entry: Entry) -> None:
        assert entry.shown is not None
        asked = self.unanswered.get(call_key(entry.shown))
        if asked and asked.shown and asked.shown["id"] == entry.shown["id"]:
            self.unanswered[call_key(entry.shown)] = entry

    def finished(self, entry: Entry) -> None:
        assert entry.shown is not None and entry.sent is not None
        kind = type_of(entry.shown)
        key = call_key(entry.shown)
        if kind == APPROVAL_REQUEST or call_kind(entry.shown):
            self.unanswered[key] = entry
            if kind != APPROVAL_REQUEST:
                self._open_calls.add(key)
            self._may_hand_off = True
        elif result_kind(entry.shown):
            self.unanswered.pop(key, None)
            self._open_calls.discard(key)
            self._approved.discard(call_key(entry.sent))
            self._hand_off_due = self._may_hand_off and dialect.is_hand_off_note(entry.sent.get("output"))
        elif kind == APPROVAL_RESPONSE:
            self.unanswered.pop(key, None)
        elif approval := approval_run_by(entry.sent):
            self.unanswered.pop(approval_run_by(entry.shown), None)
            self._approved.discard(approval)
        elif kind == "message":
            if dialect.is_agent_marker(text_of(entry.shown)):
                self._in_sub_agent = self._may_hand_off and not self._in_sub_agent
            self._may_hand_off = self._hand_off_due = False
