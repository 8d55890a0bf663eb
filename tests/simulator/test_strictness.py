import io
import json

import pytest

from proxy.simulator import HistoryError, check_history
from tests.simulator.agent_client import PATH, Agent, body, go_on, user

ASK = [user("Analyse revenue")]
CALL = {"type": "function_call", "call_id": "c", "name": "run_sql", "arguments": "{}"}
RESULT = {"type": "function_call_output", "call_id": "c", "output": "ok"}
REQUEST = {"type": "mcp_approval_request", "id": "c"}
RESPONSE = {"type": "mcp_approval_response", "id": "c", "approval_request_id": "c", "approve": True}
CHECKPOINT = {"type": "task_continue_request", "id": "k", "step": 1}


@pytest.fixture
async def agent(aiohttp_client):
    return await Agent.start(aiohttp_client)


@pytest.mark.parametrize(
    "items",
    [[CALL, CALL, RESULT, RESULT], [REQUEST, RESPONSE], [REQUEST, RESULT], [CHECKPOINT, go_on(CHECKPOINT), *ASK]],
)
def test_valid_histories(items):
    check_history(ASK + items)


@pytest.mark.parametrize(
    ("items", "reason"),
    [
        ([CALL, CALL, RESULT], "has no result"),
        ([RESULT], "no open call"),
        ([REQUEST], "neither"),
        ([REQUEST, RESPONSE | {"id": None}], "'id'"),
        ([REQUEST, RESPONSE, RESULT], "both"),
        ([CHECKPOINT], "continue_request_id"),
        ([CHECKPOINT, go_on({"id": "other"})], "continue_request_id"),
        ([CHECKPOINT, {"type": "task_continue_response"}], "continue_request_id"),
        ([CHECKPOINT, *ASK, go_on(CHECKPOINT)], "continue_request_id"),
        ([CALL | {"id": "ltp_1"}, RESULT], "belongs to the proxy"),
        ([CALL | {"name": "suggest_next_actions"}, RESULT], "belongs to the proxy"),
        (["text"], "must be an object"),
    ],
)
def test_invalid_histories(items, reason):
    with pytest.raises(HistoryError, match=reason):
        check_history(ASK + items)


async def test_losing_changing_or_moving_any_item_is_refused(agent):
    history = await agent.follow_up(await agent.follow_up(ASK))
    for index, item in enumerate(history[:-1]):
        before, after = history[:index], history[index + 1 :]
        await agent.refusal(before + after)
        await agent.refusal([*before, after[0], item, *after[1:]])
        await agent.refusal([*before, item | {"extra": 1}, *after])
    stats = await agent.stats()
    assert len(stats["refusals"]) == 3 * (len(history) - 1)
    assert stats["accepted"] == 2


async def test_an_unknown_checkpoint_is_refused(agent):
    assert "unknown checkpoint" in await agent.refusal([*ASK, CHECKPOINT, go_on(CHECKPOINT)])


async def test_only_a_marked_trim_of_the_agents_text_is_accepted(agent):
    history = await agent.follow_up(ASK, result_bytes=10_000)
    await agent.segment(history)
    mark = "Start [trimmed by longtask-proxy: 9000 bytes]"
    history[3]["output"] = history[3]["output"][:5000]
    assert "altered" in await agent.refusal(history)
    history[3]["output"] = history[1]["content"][0]["text"] = mark
    await agent.run(history)
    assert "altered" in await agent.refusal([user(mark), *history[1:]])


async def test_the_history_key(agent, aiohttp_client):
    assert "Use 'input'" in await agent.refusal(await agent.follow_up(ASK), key="messages")
    as_documented = await Agent.start(aiohttp_client, history_key="messages")
    assert "Use 'input'" in await as_documented.refusal(ASK, key="messages")
    history = await as_documented.follow_up(ASK)
    assert "Use 'messages'" in await as_documented.refusal(history)
    await as_documented.run(history, key="messages")


@pytest.mark.parametrize("key", ["longtask", "background", "conversation", "previous_response_id", "store"])
async def test_the_proxys_body_keys_are_refused(agent, key):
    response = await agent.http.post(PATH, json=body(ASK) | {key: True})
    assert response.status == 400
    assert key in (await response.json())["message"]


@pytest.mark.parametrize(("size", "status"), [(4_194_304, 200), (4_194_305, 400)])
async def test_the_size_limit(agent, size, status):
    response = await agent.http.post(PATH, data=io.BytesIO(json.dumps(body(ASK)).encode().ljust(size)))
    assert response.status == status


@pytest.mark.parametrize(
    "option",
    [{"segmnts": 2}, {"steps": 0}, {"pace": "1"}, {"hold": "tool:0"}, {"scenario": "other"}, {"approvals": 2}],
)
async def test_bad_options_are_named(agent, option):
    assert f"simulator.{next(iter(option))} must" in await agent.refusal(ASK, **option)


async def test_a_rejected_steer_can_be_left_out(agent):
    history = await agent.follow_up(ASK, reject_steers=True)
    await agent.refusal([*history, user("Use euros")], reject_steers=True)
    await agent.run(history, reject_steers=True)
    await agent.assert_finished_with_each_tool_run_once(6)


async def test_store_false_is_meant_for_the_agent_too(aiohttp_client):
    agent = await Agent.start(aiohttp_client)
    assert (await agent.http.post(PATH, json=body([user("short")]) | {"store": False})).status == 200
