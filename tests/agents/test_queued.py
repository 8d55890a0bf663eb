"""A queued turn, on the agents that keep the history."""

from tests.agents.conftest import only


@only("durable", "genie")
async def test_queued_turns_go_on_in_one_session(kind):
    api, chosen = await kind.proxy(when_busy="queue"), await kind.playing("short", hold="step")
    conversation = (await api.post("/v1/conversations", {}))["id"]
    questions = ["First?", "Second?", "Third?"]
    ids = [await api.start(each, conversation=conversation, **chosen) for each in questions]
    assert (await api.turn(ids[1]))["status"] == "queued"
    await kind.simulator.wait("task", "holding")
    await kind.simulator.release("task")
    assert (await (await api.resume(ids[-1])).final())["status"] == "completed"
    turns = [(await api.proxy.state.instance.store.turns.get(each)).turn for each in ids]
    assert len({each.agent_session for each in turns}) == 1
    assert all(each.request.fills_deltas for each in turns)
    assert (await kind.simulator.task("task"))["user_messages"] == questions
