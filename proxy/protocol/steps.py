"""Where the agent is in its work, as far as one segment's items show."""

from collections.abc import Iterable

from proxy.protocol import dialect
from proxy.protocol.items import APPROVAL_REQUEST, CALL, RESULT, Entry, approval_run_by, call_key, text_of, type_of


class Steps:
    __slots__ = ("_approved", "_hand_off_due", "_in_sub_agent", "_may_hand_off", "unanswered")

    def __init__(self, approved: Iterable[str]) -> None:
        self.unanswered: dict[str, Entry] = {}
        self._approved = set(approved)
        self._may_hand_off = self._hand_off_due = self._in_sub_agent = False

    @property
    def tool_running(self) -> bool:
        return bool(self.unanswered or self._approved)

    @property
    def has_open_call(self) -> bool:
        return any(each.shown and type_of(each.shown) == CALL for each in self.unanswered.values())

    @property
    def at_rest(self) -> bool:
        return not (self.tool_running or self._in_sub_agent or self._hand_off_due)

    def finished(self, entry: Entry) -> None:
        assert entry.shown is not None and entry.sent is not None
        kind = type_of(entry.shown)
        if kind in (CALL, APPROVAL_REQUEST):
            self.unanswered[call_key(entry.shown)] = entry
            self._may_hand_off = True
        elif kind == RESULT:
            self.unanswered.pop(call_key(entry.shown), None)
            self._approved.discard(call_key(entry.sent))
            self._hand_off_due = self._may_hand_off and dialect.is_hand_off_note(entry.sent.get("output"))
        elif approval := approval_run_by(entry.sent):
            self._approved.discard(approval)
        elif kind == "message":
            if dialect.is_agent_marker(text_of(entry.shown)):
                self._in_sub_agent = self._may_hand_off and not self._in_sub_agent
            self._may_hand_off = self._hand_off_due = False
