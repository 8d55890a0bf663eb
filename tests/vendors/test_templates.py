"""Turns through the proxy on the vendor's own LangGraph and OpenAI templates."""

import json

import pytest

from tests.support import wire

TO_ANN = ["send_message", {"recipient": "ann", "body": "Hi"}]
TO_BOB = ["send_message", {"recipient": "bob", "body": "Hi"}]
WHOSE = ["whose_memory", {}]
soak = pytest.mark.soak
PACKAGES = {"langgraph": "langchain", "openai": "agents"}
on_langgraph = pytest.mark.parametrize("api", ["langgraph"], indirect=True)


@pytest.fixture(params=PACKAGES)
async def api(request, shared_vendor, start_proxy):
    vendor = shared_vendor(f"{request.param}_template", PACKAGES[request.param])
    return (await start_proxy(vendor, agent="durable", tool_items="calls")).using("a-token")


async def turn(api, given, after=None, model="scripted", **body):
    link = {"previous_response_id": after["id"]} if after else {}
    response = await (await api.stream(given, custom_inputs={"model": model}, **link, **body)).final()
    assert response["status"] == "completed", response["longtask"]["failure"]
    return response


def items(response, kind):
    return [item for item in response["output"] if item["type"] == kind]


def answers(response, approve):
    """`approve` is told each request's arguments."""
    return [
        {"type": "mcp_approval_response", "approval_request_id": each["id"], "approve": approve(each["arguments"])}
        for each in items(response, "mcp_approval_request")
    ]


def results(*responses):
    """Each call's arguments, with its result."""
    calls = {item["call_id"]: item["arguments"] for each in responses for item in items(each, "function_call")}
    found = [item for each in responses for item in items(each, "function_call_output")]
    assert sorted(item["call_id"] for item in found) == sorted(calls)
    return {calls[item["call_id"]]: item["output"] for item in found}


@on_langgraph
@pytest.mark.parametrize(("approve", "answer"), [(False, "Kept a."), (True, "Dropped a.")])
async def test_a_plain_interrupt_gets_what_the_person_said(api, approve, answer):
    asked = await turn(api, "Tidy up", model="plain")
    assert wire.texts((await turn(api, answers(asked, lambda _: approve), asked, "plain"))["output"]) == [answer]


@on_langgraph
async def test_a_message_in_place_of_an_answer_is_no_yes_and_is_read(api):
    asked = await turn(api, "Tidy up", model="plain")
    assert wire.texts((await turn(api, "No!", asked, "plain"))["output"]) == ["a read: No!"]


@on_langgraph
async def test_a_message_is_no_yes_to_a_tool_that_asks(api):
    asked = await turn(api, json.dumps([["drop", {"table": "a"}]]))
    done = await turn(api, "No!", asked)
    assert list(results(asked, done).values()) == ["Kept a."]
    assert wire.texts(done["output"])[-1] == "scripted read: No!"


async def test_a_message_that_comes_with_an_approval_is_read_once_the_tool_has_run(api):
    asked = await turn(api, json.dumps([TO_ANN]))
    done = await turn(api, [*answers(asked, lambda _: True), wire.user("Then sum up")], asked)
    assert list(results(asked, done).values()) == ["Message sent to ann: Hi"]
    assert wire.texts(done["output"])[-1] == "scripted read: Then sum up"
    assert "not_taken" not in done["longtask"]["history_edits"]
    assert wire.texts((await turn(api, "Thanks", done))["output"]) == ["scripted read: Thanks"]


@on_langgraph
async def test_several_interrupts_each_get_their_own_answer(api):
    asked = await turn(api, "Tidy up", model="parallel")
    done = await turn(api, answers(asked, lambda question: "Drop b?" in question), asked, "parallel")
    assert sorted(wire.texts(done["output"])) == ["Dropped b.", "Kept a."]


@pytest.mark.parametrize("allowed", ["ann", "bob"])
@pytest.mark.parametrize(
    ("api", "model"), [("langgraph", "batched"), ("langgraph", "per_call"), ("openai", "scripted")], indirect=["api"]
)
@soak
async def test_each_result_lands_on_its_call_and_nothing_is_told_twice(api, model, allowed):
    asked = await turn(api, json.dumps([TO_ANN, WHOSE, TO_BOB]), model=model)
    done = await turn(api, answers(asked, lambda arguments: allowed in arguments), asked, model)
    for arguments, result in results(asked, done).items():
        assert (result == f"Message sent to {allowed}: Hi") == (allowed in arguments)
        assert result.isalnum() == (arguments == "{}")
    assert wire.kinds(done["output"]).count("assistant") == 1 and not items(done, "function_call")
    assert wire.texts(done["output"])[0].count("Message sent") == 1


@soak
async def test_a_message_denies_a_tool_and_is_its_reason(api):
    asked = await turn(api, json.dumps([TO_ANN]))
    (result,) = results(asked, await turn(api, "Not yet", asked)).values()
    assert "Not yet" in result and "Message sent" not in result


@soak
async def test_memory_belongs_to_the_owner_and_the_end_user_and_a_session_keeps_its_actor(api):
    async def actor(client, **body):
        response = await turn(client, json.dumps([WHOSE]), **body)
        return response, results(response)["{}"]

    first, anns = await actor(api, user="ann")
    assert anns == (await actor(api, user="ann", model="other"))[1] == (await actor(api, after=first))[1]
    assert anns not in ((await actor(api, user="bob"))[1], (await actor(api.using("another"), user="ann"))[1])


@soak
async def test_a_request_chooses_the_model_and_an_unknown_history_with_tools_is_taken(api):
    earlier = [wire.user("First?"), *(event["item"] for event in wire.step()), wire.message_item("Elsewhere")]
    assert wire.texts((await turn(api, [*earlier, wire.user("Hi")], model="big"))["output"]) == ["big read: Hi"]
