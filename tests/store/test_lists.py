"""Filters, cursors whose rows are gone, and finding an item again."""

from dataclasses import replace

import pytest

from proxy.protocol.model.items import Entry
from proxy.store.listings import Filters
from proxy.store.paging import PageQuery
from proxy.store.turns import Write
from proxy.turn.model.errors import RequestError
from proxy.turn.model.failures import Failure
from tests.store.stock import REQUEST, add, add_conversation, end, entry, update

ADA, BO, TOKEN = "header ada%20l", "databricks https://w 42", "token 0123456789abcdef"
UNSTORED = replace(REQUEST, store=False)


async def listed(store, owners=None, order="asc", **filters):
    """Two a page, so that every list goes through cursors."""
    ids, has_more = [], True
    while has_more:
        query = PageQuery(2, order, ids[-1] if ids else None)
        page = await store.turns.page(owners, query, Filters(**filters))
        ids, has_more = ids + [each.turn.id for each in page.data], page.has_more
    return "".join(ids)


async def delete(store, turn_id):
    await store.turns.change(turn_id, lambda turn: Write(turn, delete=True))


async def test_filters_narrow_a_list_and_never_widen_it(store):
    for at, (turn_id, owner) in enumerate(zip("abcdef", (ADA, ADA, BO, ADA, TOKEN, ADA), strict=True)):
        route = "other" if turn_id in "bc" else "supervisor"
        await add(store, turn_id, owner=owner, created_at=float(at), request=replace(REQUEST, route=route))
    await add(store, "x", owner=ADA, created_at=9.0, request=UNSTORED)
    assert await listed(store, state="running") == "abcdefx"
    await end(store, "a")
    await end(store, "x")
    await update(store, "b", state="waiting", waiting_for="answers", holder=None)
    await update(store, "c", state="failed", failure=Failure("agent_error", ""), holder=None)
    for expected, owners, filters in (
        ("def", None, {"state": "running"}),
        ("a", None, {"status": "completed"}),
        ("bdef", None, {"status": "in_progress"}),
        ("fedb", [ADA, TOKEN], {"status": "in_progress", "order": "desc"}),
        ("b", None, {"status": "in_progress", "state": "waiting"}),
        ("", None, {"status": "failed", "state": "waiting"}),
        ("bc", None, {"route": "other"}),
        ("b", [ADA], {"route": "other"}),
        ("", None, {"route": "other\0' OR '1"}),
        ("abdf", None, {"owner": "ada l"}),
        ("c", None, {"owner": "42"}),
        ("e", None, {"owner": "token-01234567"}),
        ("", [BO], {"owner": "ada l"}),
        ("c", None, {"code": "agent_error"}),
        ("", [ADA], {"code": "agent_error"}),
        ("cde", None, {"created_after": 1.0, "created_before": 5.0}),
    ):
        assert await listed(store, owners, **filters) == expected, filters
    await delete(store, "a")
    assert await listed(store, state="completed") == ""


@pytest.mark.parametrize("order", ["asc", "desc"])
@pytest.mark.parametrize("what", ["turns", "filtered turns", "conversations", "items", "items by their turns"])
async def test_a_loop_that_deletes_what_it_lists_sees_everything(store, what, order):
    await add_conversation(store, "c", owner="bo")
    for each in "vwxyz":
        await add_conversation(store, each)
        await add(store, each.upper(), entry(each), conversation_id="c", state="completed", holder=None)

    async def turns(query, filters=None):
        return [each.turn.id.lower() for each in (await store.turns.page(["ada"], query, filters)).data]

    async def page(after):
        if what == "conversations":
            return [each.id for each in (await store.conversations.page(["ada"], PageQuery(2, order, after))).data]
        if what.startswith("items"):
            found = await store.entries.transcript_page("c", PageQuery(2, order, after))
            return [each.item["id"] for each in found.data]
        filters = Filters(state="completed") if what == "filtered turns" else None
        return await turns(PageQuery(2, order, after and after.upper()), filters)

    seen = []
    while ids := await page(seen[-1] if seen else None):
        seen += ids
        # The first of each page stays, so that a list which began again would show it twice.
        if what == "conversations":
            await store.conversations.delete(ids[-1])
        elif what == "items":
            await store.conversations.change_items(await store.conversations.get("c"), 2.0, remove=ids[-1:])
        else:
            await delete(store, ids[-1].upper())
    assert seen == sorted("vwxyz", reverse=order == "desc")


async def test_a_cursor_that_never_was_or_is_anothers_is_refused(store):
    for each in ("kept", "gone"):
        await add(store, each, owner="bo")
        await add_conversation(store, f"c-{each}", entry(each), owner="bo")
    await add_conversation(store, "mine")
    await delete(store, "gone")
    await store.conversations.change_items(await store.conversations.get("c-gone"), 2.0, remove=["gone"])
    await store.conversations.delete("c-gone")
    for after in ("kept", "gone", "never"):
        for page in (
            store.turns.page(["ada"], PageQuery(after=after)),
            store.conversations.page(["ada"], PageQuery(after=f"c-{after}")),
            store.entries.transcript_page("mine", PageQuery(after=after)),
        ):
            with pytest.raises(RequestError, match="names nothing"):
                await page


async def test_an_unstored_turn_that_ended_is_still_a_cursor(store):
    await add(store, "a")
    await add(store, "b", request=UNSTORED)
    await end(store, "b")
    assert [each.turn.id for each in (await store.turns.page(["ada"], PageQuery(after="b"))).data] == ["a"]


async def test_items_are_found_by_id_among_the_owners_own(store, monkeypatch):
    await add(store, "old", entry("m1", "old"), entry("m2"))
    await add(store, "new", entry("m1", "new " * 100))
    await add(store, "theirs", entry("m1", "theirs"), entry("m3"), owner="bo")
    await add(store, "unstored", entry("m1", "unstored"), request=UNSTORED)
    await add_conversation(store, "c", entry("m4"))
    await add_conversation(store, "d", entry("m5"), owner="bo")
    found = await store.entries.owned_items(["cy", "ada"], ["m1", "m2", "m3", "m4", "m5", "m6", "\0"])
    assert found == {"m1": entry("m1", "new " * 100), "m2": entry("m2"), "m4": entry("m4")}
    monkeypatch.setattr("proxy.store.entries.MAX_REFERENCED_BYTES", 100)
    with pytest.raises(RequestError, match="refers to"):
        await store.entries.owned_items(["ada"], ["m1"])


async def test_a_corrected_item_is_listed_and_found_as_corrected(store):
    right = entry("m1", "right")
    revision = Entry("revision", None, {"id": "m1", "shown": right.shown, "sent": right.sent})
    await add_conversation(store, "c")
    await add(store, "t", entry("m1", "wrong"), revision, conversation_id="c")
    assert [each.item for each in (await store.entries.transcript_page("c", PageQuery())).data] == [right.shown]
    assert (await store.entries.transcript_item("c", "m1")).item == right.shown
    assert await store.entries.owned_items(["ada"], ["m1"]) == {"m1": right}
