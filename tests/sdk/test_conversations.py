"""The real openai package drives conversations, and pages through every list to its end."""

import openai
import pytest
from openai.pagination import AsyncCursorPage
from openai.types.conversations import Conversation
from openai.types.responses import Response

from tests.sdk.asking import ANSWER_END, assert_ran_once, question

NOTE = {"type": "message", "role": "user", "content": "Amounts are in euros."}


async def ids_in(pages):
    """An id that repeats would make the SDK page for ever."""
    ids = []
    async for entry in pages:
        assert entry.id not in ids
        ids.append(entry.id)
    return ids


async def test_a_conversation_supplies_the_history_and_lists_every_item(client, simulator):
    conversation = await client.conversations.create()
    turns = [
        await client.responses.create(**question(task=key) | {"input": f"{key}?"}, conversation=conversation.id)
        for key in ("first", "second")
    ]
    assert (await simulator.task("second"))["user_messages"] == ["first?", "second?"]
    await assert_ran_once(simulator, requests=3, key="second")

    oldest_first = await ids_in(client.conversations.items.list(conversation.id, limit=4, order="asc"))
    assert await ids_in(client.conversations.items.list(conversation.id, limit=5)) == oldest_first[::-1]
    first, second = ([item.id for item in turn.output] for turn in turns)
    assert oldest_first[1:] == [*first, oldest_first[len(first) + 1], *second]


async def test_a_conversation_and_its_items_can_be_edited(client):
    conversations = client.conversations
    created = await conversations.create(items=[NOTE], metadata={"topic": "sales"})
    await conversations.update(created.id, metadata={"topic": "renewals"})
    assert (await conversations.retrieve(created.id)).metadata == {"topic": "renewals"}

    (added,) = (await conversations.items.create(created.id, items=[NOTE | {"content": "Skip APAC."}])).data
    assert (await conversations.items.retrieve(added.id, conversation_id=created.id)).content[0].text == "Skip APAC."
    await conversations.items.delete(added.id, conversation_id=created.id)
    assert [item.content[0].text async for item in conversations.items.list(created.id)] == [NOTE["content"]]

    assert (await conversations.delete(created.id)).deleted
    with pytest.raises(openai.NotFoundError):
        await conversations.retrieve(created.id)


async def test_a_busy_conversation_answers_409_once(client):
    conversation = await client.conversations.create()
    await client.responses.create(**question(hold="tool"), conversation=conversation.id, background=True)
    with pytest.raises(openai.ConflictError) as raised:
        await client.responses.create(**question(), conversation=conversation.id)
    assert raised.value.code == "conversation_busy"
    assert raised.value.request.headers["x-stainless-retry-count"] == "0"


async def test_previous_response_id_supplies_the_history(client, simulator):
    first = await client.responses.create(**question("short"))
    await client.responses.create(**question("echo", task="next") | {"input": "And?"}, previous_response_id=first.id)
    assert (await simulator.task("next"))["user_messages"] == ["Why?", "And?"]


@pytest.mark.parametrize("name", ["long", "timeout"])
async def test_an_app_may_send_the_output_back_itself(client, name):
    created = await client.responses.create(**question(name), background=True)
    async with await client.responses.retrieve(created.id, stream=True) as stream:
        await stream.response.aread()
    output = (await client.responses.retrieve(created.id)).output
    history = [{"role": "user", "content": "Why?"}, *output, {"role": "user", "content": "And next?"}]
    response = await client.responses.create(**question("short", task="next") | {"input": history})
    assert response.output_text.endswith(ANSWER_END)


async def test_input_items_page_to_the_end_though_their_ids_repeat(client):
    notes = [NOTE | {"id": "same", "content": f"Note {number}"} for number in range(7)]
    response = await client.responses.create(**question("echo") | {"input": notes})
    assert len(await ids_in(client.responses.input_items.list(response.id, limit=2))) == 7
    listed = client.responses.input_items.list(response.id, limit=3, order="asc")
    assert [item.content[0].text async for item in listed] == [note["content"] for note in notes]


async def test_the_lists_of_turns_and_conversations_page_to_the_end(client):
    conversations = [(await client.conversations.create()).id for _ in range(5)]
    turns = [(await client.responses.create(**question("echo", task=f"{number}"))).id for number in range(5)]
    # The SDK has no method for these two lists, but its pager reads them.
    for path, model, ids in [("/conversations", Conversation, conversations), ("/responses", Response, turns)]:
        pages = client.get_api_list(path, model=model, page=AsyncCursorPage[model], options={"params": {"limit": 2}})
        assert await ids_in(pages) == ids[::-1]
