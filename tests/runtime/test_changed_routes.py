"""A route is pointed at another agent, and the proxy is started again."""

import contextlib
import json
import sqlite3

import pytest

from tests.runtime.talk import new_conversation, talk
from tests.store.test_formats import FOREVER, FORMATS
from tests.support import wire


@pytest.fixture
def restart(agent, start_proxy):
    running = []

    async def on(path, **route):
        if running:
            await running.pop().shut_down()
        running.append(await start_proxy(agent.url + path, **route))
        return running[0]

    return on


def code_of(response):
    return response["longtask"]["failure"]["code"]


def grants_in(history):
    return [item for item in history if item.get("approve")]


@pytest.mark.parametrize(
    ("path", "route"),
    [("/new", {}), ("/old", {"agent": "background"}), ("/old", {"workspace_id": "7"}), ("/old", {"endpoint": "other"})],
)
async def test_a_waiting_turn_fails_and_continue_grants_nothing(agent, restart, path, route):
    api = await restart("/old", approvals="hold")
    stream = await api.resume(await api.start())
    await (await agent.next_call()).finish(*wire.step(), wire.approval())
    await stream.until("waiting")
    stream.leave()
    api = await restart(path, **route)
    await api.answer(stream.id, "ap1", approve=True)
    assert code_of(await (await api.resume(stream.id)).final()) == "agent_unavailable" and len(agent.calls) == 1
    await api.post(f"/v1/responses/{stream.id}/continue", {"background": True})
    assert not grants_in((await agent.next_call()).history)


@pytest.mark.parametrize("kind", ["durable", "background"])
async def test_a_run_is_neither_sent_to_the_new_agent_nor_read_or_cancelled_there(agent, restart, kind):
    api = await restart("/old", agent=kind)
    stream = await api.resume(await api.start())
    first = {"type": "run.started"} if kind == "durable" else wire.created() | {"sequence_number": 0}
    await (await agent.next_call()).send(*wire.with_cursors([first]))
    while "agent_run" not in await stream.next():
        pass
    stream.leave()
    api = await restart("/new", agent=kind)
    assert code_of(await (await api.resume(stream.id)).final(gaps=True)) == "agent_unavailable"
    await api.stop(stream.id)
    assert all(call.path.startswith("/old") for call in agent.calls)


@pytest.mark.parametrize("way", ["follow-up", "continue", "resend"])
async def test_the_new_agent_gets_a_new_session_and_the_history(agent, restart, way):
    api = await restart("/old", agent="durable")
    turn_id = await api.start("The first question")
    first = await agent.next_call()
    await first.send(*wire.with_cursors([wire.message("Done")]))
    stream = await api.resume(turn_id)
    await stream.until("response.output_item.done")
    await api.stop(turn_id)
    api = await restart("/new", agent="durable")
    if way == "follow-up":
        await api.start("And then?", previous_response_id=turn_id)
    else:
        await api.post(f"/v1/responses/{turn_id}/{way}", {"background": True})
    second = await agent.next_call()
    assert second.path.startswith("/new") and second.body["session_id"] != first.body["session_id"]
    assert b"The first question" in second.data and b"Done" in second.data


async def test_a_change_that_leaves_the_agent_the_same_disturbs_no_turn(agent, restart):
    api = await restart("/old", approvals="hold")
    stream = await api.resume(await api.start())
    await (await agent.next_call()).finish(wire.approval())
    await stream.until("waiting")
    stream.leave()
    api = await restart("/old", max_segments=7)
    await api.answer(stream.id, "ap1", approve=True)
    assert grants_in((await agent.next_call()).history)


@pytest.mark.parametrize("way", ["previous_response_id", "conversation", "added item", "replay", "a turn later"])
async def test_an_approval_that_the_old_agent_asked_for_is_not_granted_at_the_new_one(agent, restart, way):
    api = await restart("/old")
    body = {"conversation": await new_conversation(api)} if way in ("conversation", "added item") else {}
    # A request in text would be denied by the turn between, and so be refused for that reason.
    options = {"approvals": "client"} if way == "a turn later" else {}
    asking = await talk(api, agent, "Drop it", wire.approval(), longtask=options, **body)
    api = await restart("/new")
    items = [{"type": "mcp_approval_response", "approval_request_id": "ap1", "approve": True}]
    if way == "previous_response_id":
        body = {way: asking.id}
    elif way == "a turn later":
        later = await talk(api, agent, "Well?", *wire.said("No"), previous_response_id=asking.id)
        body = {"previous_response_id": later.id}
    elif way == "added item":
        await api.post(f"/v1/conversations/{body['conversation']}/items", {"items": items})
        items = "Go on"
    elif way == "replay":
        items = [wire.user("Drop it"), *asking.output, *items]
    refusal = await api.post("/v1/responses", {"input": items, "background": True, **body}, expect=404)
    assert refusal["error_code"] == "pending_request_not_found"
    assert not any(grants_in(call.history) for call in agent.calls)


@pytest.mark.parametrize("number", [1, 2])
async def test_a_turn_of_an_earlier_release_is_bound_to_the_agent_of_the_upgrade(agent, restart, tmp_path, number):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((FORMATS / f"{number}.sqlite.sql").read_text())
    held = json.loads((FORMATS / f"{number}.sqlite.json").read_text())["held"]
    settings = {"name": "main", "store": {"url": f"sqlite:///{tmp_path}/old.db"} | FOREVER}
    await restart("/old", **settings)
    api = (await restart("/new", **settings)).using("a token")
    await api.answer(held, "ap1", approve=True)
    assert code_of(await (await api.resume(held)).final()) == "agent_unavailable" and not agent.calls
