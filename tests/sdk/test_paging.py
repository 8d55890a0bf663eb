"""A loop that deletes what it lists sees everything, though each page's cursor is gone by then."""

import openai
import pytest
from openai.pagination import AsyncConversationCursorPage

pytestmark = pytest.mark.parametrize("order", ["asc", "desc"])


class Listed(openai.BaseModel):
    id: str


def in_order(ids, order):
    return ids if order == "asc" else ids[::-1]


async def test_the_items_of_a_conversation(client, order):
    given = [{"type": "message", "role": "user", "content": str(number)} for number in range(5)]
    conversation = await client.conversations.create(items=given)
    seen = []
    async for item in client.conversations.items.list(conversation.id, limit=2, order=order):
        await client.conversations.items.delete(item.id, conversation_id=conversation.id)
        seen.append(item.content[0].text)
    assert seen == in_order(list("01234"), order)
    assert (await client.conversations.items.list(conversation.id)).data == []


async def test_the_input_of_a_turn(client, order):
    given = [{"type": "message", "role": "user", "content": str(number)} for number in range(5)]
    conversation = await client.conversations.create()
    turn = await client.responses.create(model="agent", input=given, conversation=conversation.id)
    seen = []
    async for item in client.responses.input_items.list(turn.id, limit=2, order=order):
        await client.conversations.items.delete(item.id, conversation_id=conversation.id)
        seen.append(item.content[0].text)
    assert seen == in_order(list("01234"), order)


@pytest.mark.parametrize("path", ["/conversations", "/responses", "/responses?status=completed"])
async def test_conversations_and_turns(client, order, path):
    kind = client.conversations if path == "/conversations" else client.responses
    body = {} if path == "/conversations" else {"model": "agent", "input": "Why?"}
    made = [(await kind.create(**body)).id for _ in range(5)]
    path, _, only = path.partition("?")
    params = {"limit": 2, "order": order} | dict([only.split("=")] if only else [])
    seen = []
    # The SDK has no method for these lists, but its pager works on any.
    async for each in client.get_api_list(
        path, model=Listed, page=AsyncConversationCursorPage[Listed], options={"params": params}
    ):
        await kind.delete(each.id)
        seen.append(each.id)
    assert seen == in_order(made, order)
