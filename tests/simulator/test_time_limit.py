from tests.simulator.agent_client import Agent, user


async def test_it_asks_at_each_limit_and_goes_on_after_continue(aiohttp_client):
    agent = await Agent.start(aiohttp_client)
    history = [user("time_limit")]
    for _ in range(2):
        stream = await agent.segment(history, reject_steers=True)
        assert "reached the time limit" in stream.items[-1]["content"][0]["text"]
        history += [*stream.items, user("continue")]
    stream = await agent.segment(history, reject_steers=True)
    assert "You added" not in stream.text
    await agent.assert_finished_with_each_tool_run_once(6)


async def test_wrap_up_gets_an_answer_with_no_more_work(aiohttp_client):
    agent = await Agent.start(aiohttp_client)
    history = await agent.run([user("time_limit")])
    await agent.run([*history, user("wrap up")])
    await agent.assert_finished_with_each_tool_run_once(2)
