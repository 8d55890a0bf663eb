"""An app sends its whole history back, and the new turn is built on the stored one."""

import pytest

from proxy.protocol.model.chat_content import content_of
from tests.runtime.talk import assistant, talk
from tests.support import wire
from tests.support.wire import said, user

RULES = {"role": "system", "content": "Be brief."}
CITED = wire.message_item("Up  4%.", "m2")
CITED["content"][0]["annotations"] = [{"type": "url_citation", "url": "https://x.test/a(b)", "title": "Q3 [draft]"}]
WORK = [*said("Let me see."), *wire.step(output="secret"), wire.delta("Up  4%.", "m2"), wire.done(CITED)]
WHOLE = ["system", "user", "assistant", "function_call", "function_call_output", "assistant", "user"]


@pytest.fixture
async def api(agent, start_proxy):
    """Text approvals are one of the things that turn recognition on."""
    return (await start_proxy(agent, approvals="text")).using("ann")


async def test_an_answer_is_recognised_however_the_app_has_kept_it(api, agent):
    first = await talk(api, agent, [RULES, user("Why?")], *WORK)
    for answer in [
        [assistant(content_of(first.output))],
        [assistant(first.text)],
        [assistant(f"\n{text}\n") for text in wire.texts(first.output)],
        first.output,
        [{key: value for key, value in item.items() if key not in ("id", "status")} for item in first.output],
        [{"type": "item_reference", "id": item["id"]} for item in first.output],
    ]:
        question = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Why?"}]}
        turn = await talk(api, agent, [RULES, question, *answer, user("And?")], *said("So.", "m9"))
        assert wire.kinds(turn.history) == WHOLE and turn.history[4]["output"] == "secret"
        assert turn.edits == {"history_recognised": [first.id]}


async def test_a_near_match_or_anothers_turn_is_no_match(api, agent):
    first = await talk(api, agent, [RULES, user("Why?")], *WORK)
    question, answer = user("Why?"), assistant(first.text)
    with_image = user([{"type": "input_text", "text": "Why?"}, {"type": "input_image", "image_url": "data:,"}])
    edited = [item | {"output": "43"} if "output" in item else item for item in first.output]
    for caller, history, body in [
        (api.using("bob"), [RULES, question, answer], {}),
        (api, [RULES, question, answer], {"model": "another"}),
        (api, [question, answer], {}),
        (api, [RULES, user("why?"), answer], {}),
        (api, [RULES, with_image, answer], {}),
        (api, [RULES | {"role": "user"}, question, answer], {}),
        (api, [RULES, question, assistant("Let me see. Up 4%.")], {}),
        (api, [RULES, question, assistant("Up  4%.")], {}),
        (api, [RULES, question, assistant(first.text + "\n- [More](https://y.test)")], {}),
        (api, [RULES, question, *edited], {}),
    ]:
        turn = await talk(caller, agent, [*history, user("And?")], *said("So."), **body)
        assert turn.history == [*history, user("And?")] and not turn.edits


async def test_a_chat_goes_on_through_stops_and_branches_and_survives_a_deletion(api, agent):
    first = await talk(api, agent, "One?", *wire.step("c1"), *said("1"))
    history = [user("One?"), assistant("1"), user("Two?")]
    stopped = await talk(api, agent, history, *wire.step("c2"), stop=True)
    for kept in ([assistant(stopped.text)], [assistant("")], [], stopped.output):
        turn = await talk(api, agent, [*history, *kept, user("Three?")], *said("3"))
        assert [item["call_id"] for item in turn.history if "output" in item] == ["c1", "c2"]
        assert wire.texts(turn.history) == ["One?", "1", "Two?", "Three?"]
    branch = await talk(api, agent, [*history[:2], user("Else?")], *said("e"))
    assert branch.response["previous_response_id"] == first.id and len(branch.history) == 5

    await api.delete(f"/v1/responses/{first.id}")
    history = [*history[:2], user("Else?"), assistant("e"), user("More?")]
    assert (await talk(api, agent, history, *said("m"))).history == history


async def test_the_results_of_a_clients_tools_go_on_from_the_turn_that_called_them(api, agent):
    tools = [{"type": "function", "name": "mine"}]
    history = [user("Why?")]
    for number in "12":
        calls = [wire.call(f"{letter}{number}", "mine") for letter in "ab"]
        await talk(api, agent, history, *wire.step(f"own{number}"), *said(number), *calls, tools=tools)
        results = [wire.result(f"{letter}{number}")["item"] for letter in "ab"]
        history += [assistant(number), *(each["item"] for each in calls), *results]
    await talk(api, agent, history, *said("So."), tools=tools)
    turn = await talk(api, agent, [*history, assistant("So."), user("And?")], *said("Thus."))
    assert [item["call_id"] for item in turn.history if "output" in item] == ["own1", "a1", "b1", "own2", "a2", "b2"]


async def test_nothing_is_recognised_that_was_not_stored_or_not_meant_to_be(api, agent):
    for body in ({"store": False}, {"longtask": {"approvals": "client"}}):
        await talk(api, agent, "Why?", *wire.step(), *said("So."), **body)
        history = [user("Why?"), assistant("So."), user("And?")]
        assert (await talk(api, agent, history, *said("Thus."), **body)).history == history
