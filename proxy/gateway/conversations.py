"""Conversations and their items."""

import time
from dataclasses import replace

from proxy.gateway.access import Access
from proxy.gateway.callers import Caller
from proxy.gateway.replays import referenced_by
from proxy.protocol.model.ids import Ids
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.context import Context, new_id
from proxy.runtime.tasks import MANY_ITEMS, off_loop
from proxy.store.conversations import Conversation
from proxy.store.entries import Listed
from proxy.store.paging import Page, PageQuery
from proxy.turn.history import transcript
from proxy.turn.model.errors import RequestError


def _no_such_item() -> RequestError:
    return RequestError("item_not_found", "The conversation has no item with that id.")


class Conversations:
    def __init__(self, context: Context, access: Access) -> None:
        self._store = context.store
        self._access = access

    async def create(self, caller: Caller, metadata: Json, items: list[Json]) -> Conversation:
        now = time.time()
        conversation = Conversation(new_id("conv"), await caller.owner(), now, now, 0, metadata)
        items, referenced = await referenced_by(self._store, caller, items)
        added, _ = transcript.input_entries(items, [], Ids(conversation.id), referenced)
        await self._store.conversations.create(conversation, added)
        return conversation

    async def get(self, caller: Caller, conversation_id: str) -> Conversation:
        return await self._access.conversation(caller, conversation_id, write=False)

    async def page(self, caller: Caller, query: PageQuery, mine: bool = False) -> Page[Conversation]:
        owners = await caller.listed_owners() if mine else await caller.visible_owners()
        page = await self._store.conversations.page(owners, query)
        if not page.data:
            await caller.require_accepted()
        for conversation in page.data:
            if conversation.last_turn:
                await self._access.lend_credential(caller, conversation.last_turn)
        return page

    async def update(self, caller: Caller, conversation_id: str, metadata: Json) -> Conversation:
        conversation = await self._access.conversation(caller, conversation_id, write=True)
        await self._store.conversations.set_metadata(conversation_id, metadata)
        return replace(conversation, metadata=metadata)

    async def delete(self, caller: Caller, conversation_id: str) -> None:
        await self._access.conversation(caller, conversation_id, write=True)
        await self._store.conversations.delete(conversation_id, time.time())

    async def items(self, caller: Caller, conversation_id: str, query: PageQuery) -> Page[Listed]:
        await self.get(caller, conversation_id)
        return await self._store.entries.transcript_page(conversation_id, query)

    async def item(self, caller: Caller, conversation_id: str, item_id: str) -> Listed:
        await self.get(caller, conversation_id)
        found = await self._store.entries.transcript_item(conversation_id, item_id)
        if found is None:
            raise _no_such_item()
        return found

    async def add_items(self, caller: Caller, conversation_id: str, items: list[Json]) -> list[Listed]:
        conversation = await self._access.conversation(caller, conversation_id, write=True)
        earlier = await self._store.entries.of_conversation(conversation_id)
        items, referenced = await referenced_by(self._store, caller, items)
        added, _ = await off_loop(
            len(earlier) > MANY_ITEMS,
            lambda: transcript.input_entries(items, earlier, Ids(conversation_id, earlier), referenced),
        )
        await self._store.conversations.change_items(conversation, time.time(), add=added)
        return [Listed(entry.shown, entry.kind, conversation_id) for entry in added if entry.shown]

    async def delete_item(self, caller: Caller, conversation_id: str, item_id: str) -> Conversation:
        """A call and its replies go together, since none of them is valid alone."""
        conversation = await self._access.conversation(caller, conversation_id, write=True)
        # A user must be able to delete an item, however long the history is.
        entries = await self._store.entries.of_conversation(conversation_id, any_size=True)
        doomed = await off_loop(len(entries) > MANY_ITEMS, lambda: transcript.with_its_replies(entries, item_id))
        if not doomed:
            raise _no_such_item()
        await self._store.conversations.change_items(conversation, time.time(), remove=doomed)
        return conversation
