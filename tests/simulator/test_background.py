import aiohttp
import openai
import pytest

from tests.simulator.agent_client import Agent, Stream, read_until_cut


@pytest.fixture
async def agent(aiohttp_client):
    return await Agent.start(aiohttp_client)


def request(**options):
    return {
        "input": "long",
        "background": True,
        "stream": True,
        "custom_inputs": {"simulator": {"task": "t", **options}},
    }


async def start_and_lose(agent, **options):
    """The events up to the cut, and the address of the rest."""
    first = await read_until_cut(await agent.http.post("/responses", json=request(**options)))
    response_id, cursor = first.events[0]["response"]["id"], first.events[-1]["sequence_number"]
    return first, f"/responses/{response_id}?stream=true&starting_after={cursor}"


def numbers(stream):
    return [event["sequence_number"] for event in stream.events]


@pytest.mark.parametrize(("options", "tools"), [({"scenario": "cut"}, 3), ({"cut": "text"}, 6)])
async def test_the_run_goes_on_after_a_cut_in_mid_sentence(agent, options, tools):
    first, rest = await start_and_lose(agent, **options)
    assert first.events[-1]["type"] == "response.output_text.delta"
    await agent.wait("finished")
    whole = Stream(first.raw + await (await agent.http.get(rest)).read())
    assert numbers(whole) == list(range(len(whole.events)))
    output = whole.events[-1]["response"]["output"]
    assert whole.text == "".join(item["content"][0]["text"] for item in output if item["type"] == "message")
    await agent.assert_finished_with_each_tool_run_once(tools)
    stats = await agent.stats()
    assert (stats["runs"], stats["cursors"]) == (1, [numbers(first)[-1]])


async def test_every_connection_can_be_cut(agent):
    first, rest = await start_and_lose(agent, cut_every=5)
    assert numbers(first) + numbers(await read_until_cut(await agent.http.get(rest))) == list(range(10))


@pytest.mark.parametrize("path", ["/simulator/tasks/t/cut", "/simulator/cut"])
async def test_a_control_cuts_the_reader_and_not_the_run(agent, path):
    response = await agent.http.post("/responses", json=request(hold="tool"))
    await agent.wait("holding")
    assert await (await agent.http.post(path)).json() == {"cut": 1}
    with pytest.raises(aiohttp.ClientPayloadError):
        await response.read()
    await agent.http.post("/simulator/tasks/t/release")
    assert (await agent.wait("finished"))["runs"] == 1


@pytest.mark.parametrize(("fault", "status"), [("lose_cursor", 400), ("not_found", 404), ("unavailable", 503)])
async def test_a_log_that_refuses(agent, fault, status):
    _, rest = await start_and_lose(agent, cut="text", on_resume=fault)
    assert (await agent.http.get(rest)).status == status


@pytest.mark.parametrize(("fault", "next_two"), [("ignore_cursor", [0, 1]), ("repeat", [7, 7]), ("skip", [13, 14])])
async def test_a_log_that_misses_the_cursor(agent, fault, next_two):
    first, rest = await start_and_lose(agent, cut="text", on_resume=fault)
    assert numbers(first)[-1] == 9
    assert numbers(Stream(await (await agent.http.get(rest)).read()))[:2] == next_two


async def test_a_run_that_restarts(agent):
    first, rest = await start_and_lose(agent, cut="tool", hold="tool", on_resume="restart")
    whole = Stream(first.raw + await (await agent.http.get(rest)).read())
    assert [event["type"] for event in whole.events[len(first.events) :][:2]] == [
        "response.resumed",
        "response.created",
    ]
    assert numbers(whole) == list(range(len(whole.events)))
    stats = await agent.wait("finished")
    assert (stats["runs"], stats["tool_runs"]["1"], stats["tool_runs"]["2"]) == (2, 2, 1)


async def test_the_sdk_starts_resumes_and_cancels(agent):
    options = {"custom_inputs": request(hold="tool")["custom_inputs"]}
    async with openai.AsyncOpenAI(base_url=str(agent.http.make_url("/v1")), api_key="none") as client:
        stream = await client.responses.create(input="long", background=True, stream=True, extra_body=options)
        response_id = (await anext(stream)).response.id
        await stream.close()
        assert (await agent.wait("holding"))["running"] == 1
        rest = await client.responses.retrieve(response_id, stream=True, starting_after=0)
        assert (await client.responses.cancel(response_id)).status == "cancelled"
        events = [event async for event in rest]
        assert (events[0].sequence_number, events[-1].item.type) == (1, "function_call")
        assert (await client.responses.retrieve(response_id)).status == "cancelled"
    assert (await agent.wait("cancelled"))["tool_runs"] == {"1": 1}


async def test_what_it_refuses(aiohttp_client):
    agent = await Agent.start(aiohttp_client, tokens={"a": "ann", "b": "bob"})
    ann, bob = ({"Authorization": f"Bearer {token}"} for token in "ab")
    for change in ({"background": False}, {"store": False}, {"conversation": "c"}):
        assert (await agent.http.post("/responses", json=request() | change, headers=ann)).status == 400
    stream = Stream(await (await agent.http.post("/responses", json=request(), headers=ann)).read())
    path = f"/responses/{stream.events[0]['response']['id']}"
    assert (await agent.http.get(path)).status == 401
    assert (await agent.http.get(path, headers=bob)).status == 404
    assert (await agent.http.post(f"{path}/cancel", headers=ann)).status == 400
    for cursor in ("-1", "x", "99999"):
        assert (await agent.http.get(f"{path}?stream=true&starting_after={cursor}", headers=ann)).status == 400
