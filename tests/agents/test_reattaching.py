"""A run that outlives its connection, and the instance that read it."""

import asyncio

import aiohttp
import pytest
from aiohttp import web

from proxy.runtime.driver.record_writer import RecordWriter
from proxy.turn.model.inputs import StopRequested
from tests.agents.conftest import only
from tests.support.api import eventually
from tests.support.fleet import Fleet
from tests.support.well_formed import assert_well_formed
from tests.support.wire import created, kinds, message_item, notices, results, step, streamed_text, texts, user

REATTACHING = only("background", "durable", "genie")


async def undisturbed(kind, api, **options):
    response = await (await api.stream(**await kind.playing(task="undisturbed", **options))).final()
    return texts(response["output"])


async def in_mid_sentence(kind, api, **options):
    """Genie sends its text whole, so it is caught in a query instead."""
    point, event = ("tool", "mcp_call.in_progress") if kind.name == "genie" else ("text", "output_text.delta")
    stream = await api.stream(**await kind.playing(hold=point, **options))
    await kind.simulator.wait("task", "holding")
    await stream.until(f"response.{event}")
    return stream


async def assert_whole_and_run_once(kind, events, expected):
    response = assert_well_formed(events)
    assert (response["status"], texts(response["output"])) == ("completed", expected)
    assert streamed_text(events) == "".join(expected) and notices(events, "reattached")
    record = await kind.simulator.task("task")
    assert len(results(response["output"])) == len(record["tool_runs"])
    assert record["runs"] == 1 and set(record["tool_runs"].values()) == {1}


@REATTACHING
async def test_a_cut_connection_loses_and_doubles_no_word(kind):
    api = await kind.proxy()
    expected = await undisturbed(kind, api)
    stream = await in_mid_sentence(kind, api)
    await kind.cut_connections()
    await stream.until("reattached")
    await kind.simulator.release("task")
    await assert_whole_and_run_once(kind, await stream.rest(), expected)


@only("background")
@pytest.mark.parametrize("spoiled", [{}, {"on_resume": "repeat"}], ids=["plain", "repeating"])
async def test_a_connection_that_is_cut_again_and_again_still_gives_the_answer(kind, spoiled):
    api = await kind.proxy()
    expected = await undisturbed(kind, api)
    stream = await api.stream(**await kind.playing(cut_every=11, **spoiled))
    await assert_whole_and_run_once(kind, await stream.rest(), expected)


@only("background")
@pytest.mark.parametrize(
    ("on_resume", "code"),
    [
        ("ignore_cursor", None),
        ("lose_cursor", None),
        ("not_found", "agent_connection_lost"),
        ("unavailable", "agent_connection_lost"),
        ("skip", "agent_protocol_error"),
        ("restart", "agent_error"),
    ],
)
async def test_a_spoiled_log_gives_the_whole_answer_or_a_named_failure(kind, on_resume, code):
    api = await kind.proxy(retry_for=0.3)
    expected = await undisturbed(kind, api)
    stream = await in_mid_sentence(kind, api, on_resume=on_resume)
    await kind.cut_connections()
    if on_resume in ("ignore_cursor", "lose_cursor", "skip"):
        await stream.until("reattached")
        await kind.simulator.release("task")
    response = await stream.final()
    if code is None:
        await assert_whole_and_run_once(kind, stream.events, expected)
    else:
        assert response["longtask"]["failure"]["code"] == code
        assert "".join(expected).startswith("".join(texts(response["output"])[:-1]))


@REATTACHING
async def test_a_drain_hands_the_turn_over_at_once(kind):
    api = await kind.proxy()
    expected = await undisturbed(kind, api)
    stream = await in_mid_sentence(kind, api)
    await api.shut_down()
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream.rest()
    rest = await (await kind.proxy()).resume(stream.id, after=stream.events[-1]["sequence_number"])
    await rest.until("reattached")
    await kind.simulator.release("task")
    await assert_whole_and_run_once(kind, stream.events + await rest.rest(), expected)


@REATTACHING
@pytest.mark.parametrize("where", ["restarted", pytest.param("another instance", marks=pytest.mark.soak)])
async def test_after_kill_9_a_reader_resumes_by_its_own_cursor(kind, servers, http, request, where):
    store = request.getfixturevalue("postgres_store") if where == "another instance" else {}
    fleet = Fleet(servers, http, kind.url, store=store, **kind.route)
    await fleet.grow(2 if store else 1)
    api = fleet.serving[0]
    expected = await undisturbed(kind, api, deltas=40)
    stream = await in_mid_sentence(kind, api, deltas=40)
    api.kill()
    await kind.simulator.release("task")
    with pytest.raises(aiohttp.ClientError):
        await stream.rest()
    successor = fleet.serving[1] if store else await fleet.replace(api)
    rest = await successor.resume(stream.id, after=stream.events[-1]["sequence_number"])
    await assert_whole_and_run_once(kind, stream.events + await rest.rest(), expected)
    assert fleet.crashes == []


@only("background")
async def test_a_forwarded_token_is_waited_for_after_a_hand_over(kind):
    first = await kind.proxy()
    expected = await undisturbed(kind, first)
    stream = await in_mid_sentence(kind, first.using("ana"))
    await first.shut_down()
    api = (await kind.proxy()).using("ana")
    assert (await kind.simulator.task("task"))["cursors"] == []
    again = await api.resume(stream.id)
    await again.until("reattached")
    await kind.simulator.release("task")
    await assert_whole_and_run_once(kind, await again.rest(), expected)
    assert notices(again.events, "waiting")[0]["waiting_for"] == "credential"


@only("background")
async def test_stop_before_the_agent_has_named_its_run_still_cancels_it(kind, agent):
    kind.url = agent.url
    api = await kind.proxy()
    turn_id = await api.start()
    call = await agent.next_call()
    assert (await api.stop(turn_id))["status"] == "cancelled"
    await call.send(created() | {"sequence_number": 0})
    assert (await agent.next_call()).path.endswith("/responses/resp_agent/cancel")


@only("background")
async def test_an_agent_that_cannot_cancel_is_not_cut_for_a_steer_and_stop_says_that_it_runs_on(kind, agent):
    kind.url = agent.url
    api = await kind.proxy()
    stream, call = await api.resume(await api.start()), await agent.next_call()
    await call.send(*(event | {"sequence_number": n} for n, event in enumerate([created(), *step()])))
    await api.steer(stream.id, "Only Europe", at="step")
    (await agent.next_call()).refuse(501)
    again = await agent.next_call()
    assert again.request.method == "GET"
    await again.send()
    while (await stream.until("steer_pending"))["longtask"]["at"] != "checkpoint":
        pass
    await api.stop(stream.id)
    (await agent.next_call()).refuse(501)

    async def is_known_to_run_on():
        return (await api.turn(stream.id))["longtask"]["agent_stopped"] is False

    assert await eventually(is_known_to_run_on)


@only("durable")
async def test_a_drain_hands_over_a_request_that_has_no_answer_yet(kind, agent):
    kind.url = agent.url
    first = await kind.proxy(server={"heartbeat": 0.1})
    stream, unanswered = await first.stream(), await agent.next_call()
    await first.shut_down()
    api = await kind.proxy()
    again = await api.resume(stream.id)
    assert (await agent.next_call()).body == unanswered.body
    again.leave()


@REATTACHING
async def test_a_stop_that_reached_the_log_and_not_the_record_is_still_a_stop(kind, monkeypatch):
    monkeypatch.setattr("proxy.runtime.cluster.takeover.RENEW_EVERY", 0.2)
    first = await kind.proxy()
    stream = await in_mid_sentence(kind, first)
    driver = first.proxy.state.instance.drivers.get(stream.id)
    with monkeypatch.context() as patch:
        # As if the instance died between the two writes.
        patch.setattr(RecordWriter, "commit", lambda *_: asyncio.Event().wait())
        driver.post(StopRequested("stopped"))
    await driver.log.flushed()
    driver.close()
    response = await (await first.resume(stream.id)).final(gaps=True)
    assert response["status"] == "cancelled" and response["output"][0]["content"][0]["text"]
    await kind.simulator.release("task")


@only("background")
async def test_a_run_that_was_cancelled_at_the_agent_ends_the_turn_at_once(kind):
    stream = await in_mid_sentence(kind, await kind.proxy())
    [run] = [event["agent_run"] for event in stream.events if "agent_run" in event]
    await kind.simulator.post(f"/v1/responses/{run['id']}/cancel")
    failure = (await stream.final())["longtask"]["failure"]
    assert failure["code"] == "agent_error" and "cancelled at the agent" in failure["detail"]


@only("background")
@pytest.mark.parametrize(("scenario", "point"), [("short", "text"), ("suggestions", "end"), ("long", "tool")])
async def test_a_new_holder_polls_a_run_that_is_no_longer_streamed(kind, scenario, point):
    first = await kind.proxy(next_actions=True)
    expected = await (await first.stream(**await kind.playing(scenario, "undisturbed"))).final()
    stream = await first.stream(**await kind.playing(scenario, hold=point, on_resume="lose_cursor"))
    await kind.simulator.wait("task", "holding")
    await stream.until("response.output_text.delta")
    await first.shut_down()
    again = await (await kind.proxy(next_actions=True)).resume(stream.id)
    await again.until("reattached")
    await kind.simulator.release("task")
    response = await again.final()
    assert streamed_text(again.events) == "".join(texts(expected["output"]))
    assert kinds(response["output"]) == kinds(expected["output"])
    assert response["longtask"]["next_actions"] == expected["longtask"]["next_actions"]
    record = await kind.simulator.task("task")
    assert (record["cancels"], set(record["tool_runs"].values())) == (0, {1})


@only("genie")
async def test_genie_is_listed_from_the_turns_own_question_over_several_pages(kind):
    api = await kind.proxy()
    first = await (await api.stream(**await kind.playing(task="first", steps=50))).final()
    await kind.playing(steps=50, cut="tool")
    stream = await api.stream("short", previous_response_id=first["id"])
    response = await stream.final()
    assert notices(stream.events, "reattached") and len(response["output"]) > 50
    assert len(results(response["output"])) == 50 and len(texts(response["output"])) == 1
    assert not {item["id"] for item in first["output"]} & {item["id"] for item in response["output"]}


def asked(text, item_id):
    return user(text) | {"type": "message", "id": item_id}


ERROR = message_item("The warehouse is stopped") | {"id": "e", "role": "system"}
EARLIER = [asked("Before?", "q0_input"), message_item("Old") | {"id": "m0"}]


@only("genie")
@pytest.mark.parametrize(
    ("listed", "status", "expected"),
    [
        ([*EARLIER, asked("Why?", "q1_input"), message_item("Because")], "completed", "Because"),
        ([asked("Why?", "resp_agent_input"), message_item("Because"), *EARLIER], "in_progress", "Because"),
        ([*EARLIER, asked("Why?", "resp_agent_input"), ERROR], "failed", "The warehouse is stopped"),
        (EARLIER, "completed", "the agent's conversation does not list this question"),
    ],
    ids=["known by its text", "somebody asked again", "an error", "not listed"],
)
async def test_genie_never_gives_the_answer_to_another_question(kind, agent, listed, status, expected):
    kind.url = agent.url
    stream = await (api := await kind.proxy()).resume(await api.start("Why?"))
    await (await agent.next_call()).end(
        {"type": "response.created", "response": {"id": "resp_agent", "conversation_id": "c"}}
    )
    for _ in range(2):
        call = await agent.next_call()
        start = [None, *(item["id"] for item in listed)].index(call.request.query.get("after"))
        call.respond(web.json_response({"data": listed[start:], "has_more": False, "status": status}))
    response = await stream.final()
    failure = response["longtask"]["failure"]
    assert (failure["detail"] if failure else streamed_text(stream.events)) == expected
