"""A turn's entries: made from what a client sends, and made into what the agent is sent."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.hosted import as_calls
from proxy.protocol.model.ids import Ids
from proxy.protocol.model.items import (
    APPROVAL_REQUEST,
    APPROVAL_RESPONSE,
    CLIENT_ID,
    Entry,
    call_key,
    for_clients,
    is_message,
    string_at,
    type_of,
    with_call_key,
)
from proxy.protocol.model.revisions import Revisable, with_revisions
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history import decisions, repair, resending, rewording, too_large, trimming
from proxy.turn.history.repair import Edit
from proxy.turn.model.errors import RequestError
from proxy.turn.model.failures import SENTENCES
from proxy.turn.model.record import Turn


class TooLargeError(Exception):
    pass


@dataclass(frozen=True)
class Payload:
    data: bytes
    edits: list[Edit]
    approved: list[str]


def input_entries(
    items: Sequence[Json],
    earlier: Sequence[Entry],
    ids: Ids,
    referenced: Mapping[str, Entry] | None = None,
    are_new: bool = False,
) -> tuple[list[Entry], list[Edit]]:
    """`referenced` has the stored items that the input names by id. Raises for a name that is not among them."""
    decisions.require_clear(items)
    cleaned = repair.without_own_items(items, SENTENCES)
    # Most inputs are only a question, which is tied to nothing that came before.
    is_tied = not all(is_message(item, "user") for item in cleaned.items)
    earlier = with_revisions(earlier) if is_tied else ()
    known = (item for entry in earlier for item in (entry.shown, entry.sent) if item)
    given = [_given(item, referenced or {}) for item in as_calls(cleaned.items, known)]
    resent = set() if are_new else resending.resent([item for item, _ in given], earlier)
    agent_call_ids = {
        call_key(entry.shown): call_key(entry.sent)
        for entry in earlier
        if entry.shown and entry.sent and call_kind(entry.sent)
    }
    entries = []
    for position, (item, sent) in enumerate(given):
        key = call_key(item)
        if position in resent:
            cleaned.edits.append(("resent_item_dropped", key or string_at(item, "id")))
            continue
        if sent and call_kind(item):
            agent_call_ids[key] = call_key(sent)
        elif sent and result_kind(item):
            # The result of a call that was renamed for clients goes to the agent under the call's own id.
            sent = with_call_key(sent, agent_call_ids.get(key, key))
        elif sent and type_of(sent) == APPROVAL_RESPONSE and not sent.get("id"):
            # OpenAI's spelling has none, and Databricks' agents require one.
            sent = sent | {"id": key}
            cleaned.edits.append(("approval_id_added", key))
        entries.append(Entry("input", for_clients(item, {"id": ids.item_id(item)}), sent))
    decisions.require_unchanged(entries, earlier)
    return entries, cleaned.edits


def _given(item: Json, referenced: Mapping[str, Entry]) -> tuple[Json, Json | None]:
    """An item of the input as clients know it, and as the agent does."""
    if not resending.is_reference(item):
        return item, {key: item[key] for key in item if key != CLIENT_ID} if CLIENT_ID in item else item
    entry = referenced.get(string_at(item, "id"))
    if entry is None or entry.shown is None:
        message = (
            f"The input refers to the item {string_at(item, 'id')[:100]!r}, which is in none of your stored turns."
        )
        raise RequestError("invalid_request", message, "input")
    return entry.shown, entry.sent


def names_in(items: Iterable[Json]) -> set[str]:
    """The ids by which these items can be tied to others.

    Unless one of them is sent again, `input_entries` needs only the earlier entries that have such a name.
    """
    keys = ("id", "call_id", "approval_request_id")
    return {name for item in items for key in keys if (name := string_at(item, key))}


def output_ids(turn: Turn, earlier: Sequence[Entry], own: Sequence[Entry]) -> Ids:
    """What names a turn's output. A conversation is one list, and elsewhere input and output are two."""
    if turn.conversation_id:
        taken = [*earlier, *own]
    else:
        # LangChain merges the messages of a history that share an id.
        taken = [each for each in earlier if is_message(each.shown or {}, "assistant")]
        taken += [each for each in own if each.kind != "input" or is_message(each.shown or {}, "assistant")]
    return Ids(turn.id, taken, only_random=turn.request.sends_references)


def with_its_replies(entries: Sequence[Entry], item_id: str) -> list[str]:
    """The ids of an item and, if it is a call or a reply to one, of the rest of that exchange."""
    exchanges: dict[str, list[str]] = {}
    found: list[str] = []
    for item in (entry.shown for entry in with_revisions(entries) if entry.shown):
        key = call_key(item)
        if not key or call_kind(item) or type_of(item) == APPROVAL_REQUEST:
            exchanges[key] = []
        exchanges.setdefault(key, []).append(item["id"])
        if item["id"] == item_id:
            found = exchanges[key]
    return found


class AgentHistory:
    """What the agent is sent of the earlier turns and of this one."""

    def __init__(self, earlier: Sequence[Entry], own: Sequence[Entry]) -> None:
        earlier = rewording.with_rewordings([*earlier, *(entry for entry in own if entry.kind == "rewording")])
        earlier, self.edits = too_large.without_refused(with_revisions(earlier))
        # The instructions that the client has changed since the last turn.
        self.told = rewording.new_instructions(own)
        self._items = [entry.sent for entry in earlier if entry.sent]
        # Where the earlier inputs are, and what to record if one has to be left out.
        self._inputs = {
            position: too_large.edit_for(entry)
            for position, entry in enumerate(entry for entry in earlier if entry.sent)
            if entry.kind == "input"
        }
        self._revisable = Revisable(self._items)
        self._opening_length = len(self._items)
        # An answer in this turn's input, or added to the conversation since the last turn, is still to be carried.
        added = takewhile(lambda entry: entry.kind == "input", reversed(earlier))
        self._carried_before = len(self._items) - sum(1 for entry in added if entry.sent)
        # The calls that the agent made in this turn and that have no result, by the call id that clients know.
        self.open_calls: dict[str, Json] = {}
        self.extend([entry for entry in own if entry.kind != "rewording"])

    def __len__(self) -> int:
        return len(self._items)

    def newest(self, count: int) -> list[Json]:
        return self._items[max(0, len(self._items) - count) :]

    def extend(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if entry.sent and entry.kind == "revision":
                self._revisable.revise(entry.sent, entry.sent["sent"])
            elif entry.sent:
                self._revisable.append(entry, entry.sent)
            if entry.shown and entry.kind == "output" and call_kind(entry.shown):
                self.open_calls[call_key(entry.shown)] = entry.shown
            elif entry.shown and result_kind(entry.shown):
                self.open_calls.pop(call_key(entry.shown), None)
            if entry.kind in ("input", "continue"):
                self._opening_length = len(self._items)
            elif entry.kind == "recovery":
                self._carried_before = len(self._items)

    def payload(
        self, body: Json, key: str, additions: Sequence[Entry], limit: int, on_overflow: Literal["trim", "fail"]
    ) -> Payload:
        valid = repair.repaired(
            [*self._items, *(entry.sent for entry in additions if entry.sent)], self._carried_before
        )
        data = jsonio.dumps(body | {key: valid.items})
        if len(data) > limit and self._leave_out_inputs_over(limit):
            return self.payload(body, key, additions, limit, on_overflow)
        edits = self.edits + valid.edits
        # One item can force a longer spelling on all of the JSON, so a second round may be needed.
        excess = 0
        while len(data) > limit:
            excess += len(data) - limit
            fitted = trimming.trimmed(valid.items, excess, self._opening_length) if on_overflow == "trim" else None
            if fitted is None:
                reason = "on_overflow is fail" if on_overflow == "fail" else "the rest may not be shortened"
                raise TooLargeError(f"the request has {len(data)} bytes, max_request_bytes is {limit}, and {reason}")
            data = jsonio.dumps(body | {key: fitted[0]})
            edits = self.edits + valid.edits + fitted[1]
        return Payload(data, edits, valid.approved)

    def _leave_out_inputs_over(self, limit: int) -> bool:
        """An earlier input that alone is past the limit can never be sent. Says whether there was one."""
        count = len(self.edits)
        inputs = self._inputs
        self._inputs = {}
        for position, edit in inputs.items():
            item = self._items[position]
            if too_large.can_be_left_out(item) and (size := too_large.size_of(item)) > limit:
                self._items[position] = too_large.note_for(item, size)
                self.edits.append(edit)
        return len(self.edits) > count
