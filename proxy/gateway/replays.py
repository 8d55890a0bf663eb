"""Looks up what a client sends back: items that it names by id, and whole histories."""

from collections import Counter, defaultdict
from dataclasses import replace

from proxy.gateway.callers import Caller
from proxy.protocol.model.ids import is_random
from proxy.protocol.model.items import Entry, text_of
from proxy.protocol.model.revisions import with_revisions
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.tasks import MANY_ITEMS, off_loop
from proxy.store import TurnStore
from proxy.turn.history import likeness, recognition, resending, rewording, text_answers
from proxy.turn.history.recognition import Reading
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Request
from proxy.turn.rules import branching, task
from proxy.turn.rules.opening import Past

# For each key. Each takes the reading of a whole history.
_MOST_COMPARED = 4
# Each takes the reading of a turn.
_MOST_REUSES = 500


async def referenced_by(store: TurnStore, caller: Caller, items: list[Json]) -> tuple[list[Json], dict[str, Entry]]:
    """The input with no reference left that could mean several items, and the caller's stored items that it names."""
    ids = [each for each in resending.referenced_ids(items) if each.isprintable()]
    if caller.is_anonymous:
        # An id is all that such a caller has to show, so one that can be guessed shows nothing.
        ids = list(filter(is_random, ids))
    if not ids:
        return items, {}
    owners = await caller.reached_owners()
    makers = await store.lookups.makers_of(owners, ids, len(ids) + _MOST_REUSES)
    counts = Counter(item_id for item_id, _ in makers)
    if len(makers) == len(ids) + _MOST_REUSES:
        raise resending.ambiguous(counts.most_common(1)[0][0])
    made = defaultdict(list)
    for turn_id in {turn_id for item_id, turn_id in makers if counts[item_id] > 1}:
        entries = with_revisions(await store.entries.of_turn(turn_id))
        question = text_of(task.question_of(entries) or {})
        for entry in entries:
            if entry.kind == "output" and entry.shown and counts[entry.shown["id"]] > 1:
                made[entry.shown["id"]].append((question, entry.shown))
    return resending.with_reused_items(items, made), await store.entries.owned_items(owners, ids)


async def recognise(store: TurnStore, owners: list[str], request: Request, items: list[Json]) -> Past:
    """What a replayed history goes on from. It takes a few look-ups in an index, however many turns are stored."""
    history_digest, readings = await off_loop(len(items) > MANY_ITEMS, lambda: recognition.read(request, items))
    for reading in readings:
        keys = [recognition.keys_of(reading, owner, request, items) for owner in owners]
        same, as_long, others = zip(*keys, strict=True)
        # A history that has lost its oldest exchanges is sought only if no whole one matches.
        for tier in ((same, as_long), (others,)):
            found = [await store.lookups.with_keys(each, _MOST_COMPARED + 1) for each in tier]
            is_crowded = len(next(filter(None, found), ())) > _MOST_COMPARED
            turn_ids = () if is_crowded else dict.fromkeys(each for ids in found for each in ids)
            matches = [past for each in turn_ids if (past := await _compared(store, each, reading, request, items))]
            if is_crowded or len(matches) > 1:
                return Past(history_digest=history_digest, edits=[("history_ambiguous", "")])
            if matches:
                return await _with_its_answer(store, replace(matches[0], history_digest=history_digest), items)
    return Past(history_digest=history_digest)


async def _with_its_answer(store: TurnStore, past: Past, items: list[Json]) -> Past:
    """A history goes on from the turn that its answers began, so that they are not given again."""
    first_id = await store.lookups.answer_to(past.last.id) if past.last and past.last.pending else None
    first = await store.turns.get(first_id, output=False) if first_id else None
    if not (first and (count := branching.answers_kept_of(first.turn, items[past.replayed :], past.history_digest))):
        return past
    earlier = await store.entries.up_to(first.turn.id)
    edits = [("history_recognised", first.turn.id)]
    return Past(first.turn, earlier, past.replayed + count, (), edits, past.history_digest)


async def _compared(
    store: TurnStore, turn_id: str, reading: Reading, request: Request, items: list[Json]
) -> Past | None:
    stored = await store.turns.get(turn_id)
    if not stored or not (end := recognition.new_from(reading, request, items, stored.turn, stored.output or [])):
        return None
    has_code = text_answers.code_of(stored.turn) in likeness.text_in(items[reading.start : end])
    if not (has_code or request.store):
        # This client's own turns are not kept, so one that looks alike is another's.
        return None
    try:
        earlier = await store.entries.up_to(turn_id)
    except RequestError:
        # A part of it was deleted, or it is too long to build on.
        return None
    is_large = len(earlier) + end > MANY_ITEMS
    changes = await off_loop(is_large, lambda: rewording.rewordings(earlier, items[:end], has_code))
    return None if changes is None else Past(stored.turn, earlier, end, changes, [("history_recognised", turn_id)])
