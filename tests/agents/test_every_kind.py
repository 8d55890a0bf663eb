"""One API, one set of controls and one set of failure blocks, whatever the agent is."""

import pytest
from openai import AsyncOpenAI

from tests.agents.conftest import only
from tests.support.api import eventually
from tests.support.ports import free_port
from tests.support.wire import notices, results, streamed_text, texts


async def held(kind, api, point="step", name="short", body=None, **options):
    """A streamed turn whose agent has paused at this point."""
    stream = await api.stream(**await kind.playing(name, hold=point, **options), **body or {})
    await kind.simulator.wait("task", "holding")
    while (await stream.until("response.output_item.done"))["item"]["type"] != "mcp_call":
        pass
    return stream


async def assert_no_tool_ran_twice(kind):
    assert set((await kind.simulator.task("task"))["tool_runs"].values()) == {1}


async def test_the_sdk_reads_a_long_task_as_one_answer(kind):
    api = await kind.proxy()
    async with (
        AsyncOpenAI(base_url=f"{api.url}/v1", api_key="any") as client,
        client.responses.stream(model="m", input="Why?", extra_body=await kind.playing("long")) as stream,
    ):
        response = await stream.get_final_response()
    types = [item.type for item in response.output]
    assert response.status == "completed" and response.output_text and types[-1] == "message"
    assert types.count("mcp_call") == sum(bool(getattr(item, "output", None)) for item in response.output) == 6
    await assert_no_tool_ran_twice(kind)


@only("background", "durable", "genie")
async def test_an_app_that_shows_only_deltas_shows_the_whole_answer(kind):
    if kind.vendor:
        kind.vendor.play(kind.simulator, style="output")
    stream = await (await kind.proxy()).stream(**await kind.playing())
    said = "".join(texts((await stream.final())["output"]))
    assert said and streamed_text(stream.events) == said


async def test_stop_keeps_the_work_and_says_whether_the_agent_stopped(kind):
    api = await kind.proxy()
    stream = await held(kind, api)
    assert (await api.stop(stream.id))["status"] == "cancelled"
    assert results((await stream.final())["output"])

    expected = {"supervisor": None, "background": True, "durable": False, "genie": True}[kind.name]

    async def is_recorded():
        return (await api.turn(stream.id))["longtask"]["agent_stopped"] is expected

    await eventually(is_recorded)
    assert (await kind.simulator.task("task"))["cancels"] == (expected is True)
    await kind.simulator.release("task")


@only("supervisor", "background", "genie")
async def test_continue_goes_on_after_stop_and_resend_asks_again(kind):
    api = await kind.proxy()
    stream = await held(kind, api)
    await api.stop(stream.id)
    continued = await api.post(f"/v1/responses/{stream.id}/continue", {})
    assert continued["status"] == "completed"
    await assert_no_tool_ran_twice(kind)
    assert (await api.post(f"/v1/responses/{continued['id']}/resend", {}))["status"] == "completed"


@pytest.mark.parametrize("action", ["continue", "resend"])
async def test_an_agents_error_is_a_failure_block_and_its_action_works(kind, action):
    api = await kind.proxy()
    response = await (await api.stream(**await kind.playing("error"))).final()
    assert (response["status"], response["longtask"]["failure"]["code"]) == ("failed", "agent_error")
    assert results(response["output"])
    assert (await api.post(f"/v1/responses/{response['id']}/{action}", {}))["status"] == "completed"


async def test_a_steer_is_read_within_the_turn(kind):
    api = await kind.proxy()
    stream = await held(kind, api)
    await api.steer(stream.id, "Only Europe")
    await kind.simulator.release("task")
    response = await stream.final()
    assert [each["state"] for each in response["longtask"]["steering"]] == ["read"]
    assert response["status"] == "completed" and 'You added: "Only Europe"' in "".join(texts(response["output"]))
    await assert_no_tool_ran_twice(kind)


async def test_a_steer_at_a_step_cuts_the_run_or_says_that_it_cannot(kind):
    api = await kind.proxy()
    stream = await held(kind, api)
    steer = await api.steer(stream.id, "Only Europe", at="step")
    assert steer["at"] == ("checkpoint" if kind.name == "durable" else "step")
    if kind.name == "durable":
        await kind.simulator.release("task")
    response = await stream.final()
    assert (response["status"], response["longtask"]["steering"][0]["state"]) == ("completed", "read")
    await assert_no_tool_ran_twice(kind)


@only("supervisor", "background", "durable")
@pytest.mark.parametrize("approve", [True, False])
async def test_an_approval_is_held_until_it_is_answered(kind, approve):
    api = await kind.proxy(approvals="hold")
    stream = await api.stream(**await kind.playing("approval"))
    [asked] = (await stream.until("waiting"))["longtask"]["pending"]
    before = sum((await kind.simulator.task("task"))["tool_runs"].values())
    await api.answer(stream.id, asked["id"], approve=approve)
    response = await stream.final()
    assert (response["status"], response["longtask"]["never_returned"]) == ("completed", [])
    assert sum((await kind.simulator.task("task"))["tool_runs"].values()) == before + approve


@pytest.mark.parametrize("link", ["conversation", "previous_response_id"])
async def test_a_later_turn_has_the_earlier_ones(kind, link):
    api, chosen = await kind.proxy(), await kind.playing("echo")
    given = {"conversation": (await api.post("/v1/conversations", {}))["id"]} if link == "conversation" else {}
    first = await (await api.stream("First?", **chosen, **given)).final()
    second = await (await api.stream("Second?", **chosen, **given or {link: first["id"]})).final()
    assert "Second?" in texts(second["output"])[-1]
    assert (await kind.simulator.task("task"))["user_messages"] == ["First?", "Second?"]


async def test_a_silence_is_a_stall_until_the_next_event(kind):
    api = await kind.proxy(stall_after=0.2)
    stream = await held(kind, api)
    await stream.until("stalled")
    await kind.simulator.release("task")
    assert (await stream.final())["status"] == "completed" and notices(stream.events, "active")


async def test_a_silence_past_the_idle_timeout_is_a_failure(kind):
    api = await kind.proxy(idle_timeout=1.5)
    response = await (await api.stream(**await kind.playing(hold="step"))).final()
    assert response["longtask"]["failure"]["code"] == "agent_timeout"
    await kind.simulator.release("task")


async def test_an_agent_that_is_not_there_is_named(kind):
    kind.url = f"http://127.0.0.1:{free_port()}"
    api = await kind.proxy(retry_for=0.1)
    stream = await api.resume(await api.start())
    assert (await stream.final())["longtask"]["failure"]["code"] == "agent_unreachable"


@only("supervisor")
async def test_a_cut_connection_fails_a_kind_that_has_no_log(kind):
    api = await kind.proxy()
    stream = await held(kind, api)
    await kind.cut_connections()
    assert (await stream.final())["longtask"]["failure"]["code"] == "agent_connection_lost"
