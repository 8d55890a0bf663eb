"""Conversations and their items."""

import time
from collections.abc import Sequence
from dataclasses import replace

from proxy.gateway import access
from proxy.gateway.callers import Caller
from proxy.gateway.replays import referenced_by
from proxy.protocol.model.ids import Ids
from proxy.protocol.model.items import Entry
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.context import new_id
from proxy.runtime.instance import Instance
from proxy.runtime.tasks import MANY_ITEMS, off_loop
from proxy.store.conversations import Conversation, Search
from proxy.store.entries import Listed
from proxy.store.paging import Page, PageQuery
from proxy.turn.history import resending, transcript
from proxy.turn.history.repair import Edit
from proxy.turn.model.errors import RequestError
from proxy.turn.rules import retries


def _no_such_item() -> RequestError:
    return RequestError("item_not_found", "The conversation has no item with that id.")


async def create(instance: Instance, caller: Caller, metadata: Json, items: list[Json]) -> Conversation:
    now = time.time()
    conversation = Conversation(new_id("conv"), await caller.owner(), now, now, 0, metadata)
    items, referenced = await referenced_by(instance.store, caller, items)
    added, _ = transcript.input_entries(items, [], Ids(conversation.id), referenced)
    await instance.store.conversations.create(conversation, added)
    return conversation


async def get(instance: Instance, caller: Caller, conversation_id: str) -> Conversation:
    return await access.conversation(instance, caller, conversation_id, write=False)


async def page(instance: Instance, caller: Caller, query: PageQuery, mine: bool, search: Search) -> Page[Conversation]:
    owners = await caller.listed_owners() if mine else await caller.visible_owners()
    page = await instance.store.conversations.page(owners, query, search)
    if not page.data:
        await caller.require_accepted()
    for conversation in page.data:
        if conversation.last_turn:
            await access.lend_credential(instance, caller, conversation.last_turn)
    return page


async def update(instance: Instance, caller: Caller, conversation_id: str, metadata: Json) -> Conversation:
    conversation = await access.conversation(instance, caller, conversation_id, write=True)
    await instance.store.conversations.set_metadata(conversation_id, metadata)
    return replace(conversation, metadata=metadata)


async def delete(instance: Instance, caller: Caller, conversation_id: str) -> None:
    await access.conversation(instance, caller, conversation_id, write=True)
    await instance.store.conversations.delete(conversation_id)


async def items(instance: Instance, caller: Caller, conversation_id: str, query: PageQuery) -> Page[Listed]:
    await get(instance, caller, conversation_id)
    return await instance.store.entries.transcript_page(conversation_id, query)


async def item(instance: Instance, caller: Caller, conversation_id: str, item_id: str) -> Listed:
    await get(instance, caller, conversation_id)
    found = await instance.store.entries.transcript_item(conversation_id, item_id)
    if found is None:
        raise _no_such_item()
    return found


async def add_items(
    instance: Instance, caller: Caller, conversation_id: str, items: list[Json], is_retry: bool
) -> list[Listed]:
    conversation = await access.conversation(instance, caller, conversation_id, write=True)
    added = await _entries_to_add(instance, caller, conversation_id, items)
    stored: Sequence[Entry] = ()
    if is_retry and (not conversation.last_turn or conversation.last_turn.ended):
        newest = await instance.store.entries.newest(conversation_id, len(added))
        stored = retries.added_already(added, newest, conversation.updated_at, time.time())
    if not stored:
        await instance.store.conversations.change_items(conversation, time.time(), add=added)
    return [Listed(entry.shown, entry.kind, conversation_id) for entry in stored or added if entry.shown]


async def _entries_to_add(instance: Instance, caller: Caller, conversation_id: str, items: list[Json]) -> list[Entry]:
    """The whole history is read only for a client that sends a part of it again."""
    items, referenced = await referenced_by(instance.store, caller, items)

    async def after(earlier: list[Entry]) -> tuple[list[Entry], list[Edit]]:
        # The ids that are made from a new one are in no entry, whether it was read or not.
        return await off_loop(
            len(earlier) > MANY_ITEMS,
            lambda: transcript.input_entries(items, earlier, Ids(new_id("items"), earlier), referenced),
        )

    names = transcript.names_in(resending.resolved(items, referenced))
    added, edits = await after(await instance.store.entries.named(conversation_id, names))
    if "resent_item_dropped" in dict(edits):
        added, _ = await after(await instance.store.entries.of_conversation(conversation_id))
    return added


async def delete_item(instance: Instance, caller: Caller, conversation_id: str, item_id: str) -> Conversation:
    """A call and its replies go together, since none of them is valid alone."""
    conversation = await access.conversation(instance, caller, conversation_id, write=True)
    found = await instance.store.entries.transcript_item(conversation_id, item_id)
    names = transcript.names_in([found.item] if found else [])
    # A user must be able to delete an item, however large it is.
    entries = await instance.store.entries.named(conversation_id, names, any_size=True)
    doomed = await off_loop(len(entries) > MANY_ITEMS, lambda: transcript.with_its_replies(entries, item_id))
    if not doomed:
        raise _no_such_item()
    await instance.store.conversations.change_items(conversation, time.time(), remove=doomed)
    return conversation
