"""An approval that is sent again runs nothing, also when the store no longer has its turns."""

import asyncio
import time

import pytest
from aiohttp import web

from tests.runtime.talk import new_conversation, talk
from tests.support import wire
from tests.support.wire import said, user


def answer(request_id="ap1", approve=True):
    return {"type": "mcp_approval_response", "approval_request_id": request_id, "approve": approve}


class Chat:
    """An app that keeps its own history, and has the proxy keep none."""

    def __init__(self, api, agent):
        self.api = api
        self.agent = agent
        self.store = api.proxy.state.instance.store

    async def say(self, items, *events):
        turn = await talk(self.api, self.agent, items, *events, store=False)
        return [*items, *turn.output]

    async def forget(self):
        await self.store.database.fetch("DELETE FROM turns")

    async def is_refused(self, items):
        calls = len(self.agent.calls)
        reply = await self.api.post("/v1/responses", {"input": items, "store": False}, 409)
        return (reply["error_code"], len(self.agent.calls)) == ("already_answered", calls)


@pytest.fixture(params=["auto", "client"])
async def chat(request, agent, start_proxy):
    return Chat(await start_proxy(agent, approvals=request.param), agent)


@pytest.mark.parametrize("approved", [True, False])
async def test_a_request_is_decided_once_and_again_only_if_it_is_asked_again(chat, approved):
    for _ in range(2):
        asked = await chat.say([user("Mail it")], wire.approval())
        await chat.say([*asked, answer(approve=approved)], wire.result("ap1"), *said("Done"))
        await chat.forget()
        assert await chat.is_refused([*asked, answer()])
        assert await chat.is_refused([*asked, answer(), user("Well?")])


@pytest.mark.parametrize("unclear", ["false", "true", 1])
async def test_an_answer_that_is_no_boolean_decides_nothing(chat, unclear):
    asked = await chat.say([user("Mail it")], wire.approval())
    refusal = await chat.api.post("/v1/responses", {"input": [*asked, answer(approve=unclear)], "store": False}, 400)
    assert "true or false" in refusal["message"]
    await chat.say([*asked, answer(approve=False)], *said("I sent nothing."))
    assert len(chat.agent.calls) == 2


async def test_two_chats_that_are_asked_the_same_each_answer_once(chat):
    both = [await chat.say([user(question)], wire.approval()) for question in ("Mail it", "Post it")]
    await chat.forget()
    for asked in both:
        await chat.say([*asked, answer()], wire.result("ap1"), *said("Done"))
    await chat.forget()
    assert await chat.is_refused([*both[0], answer()])


async def test_an_approval_that_is_only_history_stops_nothing(chat):
    history = await chat.say([user("Mail it")], wire.approval())
    for number, events in enumerate([[wire.approval("ap2")], said("Done")], 1):
        await chat.forget()
        history = await chat.say([*history, answer(f"ap{number}")], *events)
    await chat.forget()
    await chat.say([*history, user("Thanks")], *said("Good", "m2"))
    assert len(chat.agent.calls) == 4


async def test_an_approval_that_the_agent_refused_can_be_sent_again(chat):
    asked = await chat.say([user("Mail it")], wire.approval())
    await chat.forget()
    refusing = asyncio.create_task(chat.api.post("/v1/responses", {"input": [*asked, answer()], "store": False}, 401))
    (await chat.agent.next_call()).respond(web.json_response({"error": "expired"}, status=401))
    await refusing
    await chat.say([*asked, answer()], *said("Done"))
    await chat.forget()
    assert await chat.is_refused([*asked, answer()])
    await chat.store.retention.sweep(0, time.time())
    assert await chat.store.database.fetch("SELECT 1 FROM approvals") == []


async def approval_queued_behind_a_message(chat):
    api, agent = chat.api, chat.agent
    conversation = await new_conversation(api)
    asked = await talk(api, agent, [user("Mail it")], wire.approval(), conversation=conversation)
    await api.start([user("To whom?")], conversation=conversation)
    in_the_way = await agent.next_call()
    queued = await api.start([answer()], conversation=conversation, longtask={"when_busy": "queue"})
    await in_the_way.finish(*said("To the team."))
    return asked, await api.resume(queued)


@pytest.mark.parametrize("chat", ["auto"], indirect=True)
async def test_a_queued_approval_does_not_undo_the_denial_before_it(chat):
    _, queued = await approval_queued_behind_a_message(chat)
    assert (await queued.final(gaps=True))["longtask"]["failure"]["code"] == "turn_not_run"


@pytest.mark.parametrize("chat", ["client"], indirect=True)
async def test_an_approval_that_waited_in_a_queue_is_decided_once_too(chat):
    asked, queued = await approval_queued_behind_a_message(chat)
    await (await chat.agent.next_call()).finish(wire.result("ap1"), *said("Done", "m2"))
    assert (await queued.final(gaps=True))["status"] == "completed"
    await chat.forget()
    assert await chat.is_refused([user("Mail it"), *asked.output, answer()])


async def test_a_replayed_approval_runs_nothing_after_a_wait_in_a_queue_either(chat):
    api, agent = chat.api, chat.agent
    asked = await chat.say([user("Mail it")], wire.approval())
    await chat.say([*asked, answer()], wire.result("ap1"), *said("Done"))
    await chat.forget()
    conversation = await new_conversation(api)
    await api.start([user("Hi")], conversation=conversation)
    in_the_way = await agent.next_call()
    queued = await api.start([*asked, answer()], conversation=conversation, longtask={"when_busy": "queue"})
    await in_the_way.finish(*said("Hello"))
    failure = (await (await api.resume(queued)).final(gaps=True))["longtask"]["failure"]
    assert (failure["code"], len(agent.calls)) == ("turn_not_run", 3) and "answered already" in failure["detail"]
