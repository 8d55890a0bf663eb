"""Puts a client's own words into the stored history that it replays.

Front ends change their side of a history. They write the system prompt anew, add documents to the newest question
only, and drop old files and old exchanges. A turn stores just those changes, so the store grows with what is new.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from proxy.protocol.model.hosted import as_calls
from proxy.protocol.model.ids import OWN_PREFIX
from proxy.protocol.model.items import Entry, is_message, string_at
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.likeness import essence, has_steps, is_instruction, packed_text, text_in


@dataclass
class _Exchange:
    """A user's message, the instructions on either side of it, and all that follows up to the next."""

    start: int
    before: list[Json] = field(default_factory=list)
    question: list[Json] = field(default_factory=list)
    after: list[Json] = field(default_factory=list)
    answer: list[Json] = field(default_factory=list)

    @property
    def answer_start(self) -> int:
        return self.start + len(self.before) + len(self.question) + len(self.after)


def with_rewordings(entries: Iterable[Entry]) -> list[Entry]:
    """The entries with each rewording carried out."""
    kept: list[Entry] = []
    for entry in entries:
        if entry.kind != "rewording":
            kept.append(entry)
        elif entry.sent and "cut_from" in entry.sent:
            ids = [each.shown and each.shown["id"] for each in kept]
            # Its owner may have deleted that item since.
            del kept[ids.index(entry.sent["cut_from"]) if entry.sent["cut_from"] in ids else len(ids) :]
        elif change := entry.sent:
            kept[change["start"] : change["end"]] = [Entry("input", None, item) for item in change["items"]]
    return kept


def cut_from(item_id: str) -> Entry:
    """A rewording that drops this item and all that has followed it."""
    return Entry("rewording", None, {"cut_from": item_id})


def rewordings(earlier: Sequence[Entry], replayed: Sequence[Json], is_proven: bool) -> list[Entry] | None:
    """The entries that make the stored history say what the client's does, or None if it is another history.

    If the last answer `is_proven` to be the stored one, the client's history takes the place of any part that differs.
    """
    entries = with_rewordings(earlier)
    items = [entry.shown or entry.sent or {} for entry in entries]
    stored = _exchanges(items, [entry.kind == "input" for entry in entries])
    given = _exchanges(replayed, [True] * len(replayed))
    pairs = []
    for old, new in zip(reversed(stored), reversed(given), strict=False):
        if not _is_the_same(old, new, entries):
            break
        pairs.append((old, new))
    # Only the first may differ, if it is a summary or what is left of an exchange that was cut in two.
    unmatched = given[: len(given) - len(pairs)]
    is_another = len(unmatched) > 1 or any(each.question for each in unmatched)
    # An "approve" cannot come first, because it stands for the answer to a request before it.
    while pairs and not all(entry.sent for entry in entries[pairs[-1][0].start : pairs[-1][0].answer_start]):
        pairs.pop()
    if not pairs or (is_another and not is_proven):
        return None

    # The last comes first, so that no change moves the place of the next.
    changes: list[tuple[int, Sequence[Json], Sequence[Json]]] = []
    for old, new in pairs:
        at = old.start + len(old.before)
        changes.append((at + len(old.question), old.after, new.after))
        # An "approve" never goes to the agent, however it is worded.
        if old.question and entries[at].sent:
            changes.append((at, old.question, new.question))
        changes.append((old.start, old.before, new.before))
    changes.append((0, items[: pairs[-1][0].start], replayed[: pairs[-1][1].start]))
    return [
        Entry("rewording", None, {"start": start, "end": start + len(was), "items": as_calls(now)})
        for start, was, now in changes
        if len(was) != len(now) or list(map(essence, was)) != list(map(essence, now))
    ]


def new_instructions(own: Iterable[Entry]) -> list[Json]:
    changes = (entry.sent for entry in own if entry.kind == "rewording" and entry.sent)
    return [item for change in changes for item in change.get("items", ()) if is_instruction(item)]


def _exchanges(items: Sequence[Json], are_the_clients: Sequence[bool]) -> list[_Exchange]:
    exchanges = [_Exchange(0)]
    for position, (item, is_the_clients) in enumerate(zip(items, are_the_clients, strict=True)):
        is_question = is_the_clients and is_message(item, "user")
        if not (is_question or (is_the_clients and is_instruction(item))):
            exchanges[-1].answer.append(item)
            continue
        if exchanges[-1].answer or (is_question and exchanges[-1].question):
            exchanges.append(_Exchange(position))
        last = exchanges[-1]
        (last.question if is_question else last.after if last.question else last.before).append(item)
    return exchanges


def _is_the_same(old: _Exchange, new: _Exchange, entries: Sequence[Entry]) -> bool:
    if len(old.question) != len(new.question) or not all(map(_is_kept_of, old.question, new.question)):
        return False
    # A history that was stored as sent lacks the proxy's own messages.
    not_own = [item for item in new.answer if not string_at(item, "id").startswith(OWN_PREFIX)]
    if packed_text(old.answer) not in map(packed_text, (new.answer, not_own)) and not _has_last_words(old, new):
        return False
    as_sent = [entry.sent for entry in entries[old.answer_start : old.answer_start + len(old.answer)] if entry.sent]
    return has_steps([*old.answer, *as_sent], new.answer)


def _has_last_words(old: _Exchange, new: _Exchange) -> bool:
    """Whether the new answer is the old without its commentary. Of a failure, that may leave only the sentence."""
    rest = packed_text(new.answer)
    for item in reversed(old.answer):
        words = "" if item.get("phase") == "commentary" else packed_text([item])
        if not (rest and rest.endswith(words)):
            break
        rest = rest.removesuffix(words)
    return not rest and bool(text_in(new.answer).strip())


def _is_kept_of(old: Json, new: Json) -> bool:
    """Whether the new message is the old, less some files or some lines around its words."""
    _, words, *files = essence(old)
    _, kept_words, *kept_files = essence(new)
    return f"\n{kept_words}\n" in f"\n{words}\n" and set(kept_files) <= set(files)
