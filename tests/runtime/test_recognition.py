"""An app sends its whole history back, and the new turn is built on the stored one."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from proxy.protocol.model.chat_content import content_of
from proxy.protocol.model.hosted import as_calls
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
    return (await start_proxy(agent)).using("ann")


async def test_an_answer_is_recognised_however_the_app_has_kept_it(api, agent):
    first = await talk(api, agent, [RULES, user("Why?")], *WORK)
    for answer in [
        [assistant(content_of(first.output))],
        [assistant(first.text)],
        [assistant(f"\n{text}\n") for text in wire.texts(first.output)],
        [assistant(f"<think>run_sql</think>\n{first.text}")],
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
        (api, [RULES, user("why?"), answer], {}),
        (api, [RULES, with_image, answer], {}),
        (api, [RULES | {"role": "user"}, question, answer], {}),
        (api, [RULES, question, assistant("Let me see. Up 4%.")], {}),
        (api, [RULES, question, assistant("Up  4%.")], {}),
        (api, [RULES, question, assistant(first.text + "\n- [More](https://y.test)")], {}),
        (api, [RULES, question, *edited], {}),
    ]:
        turn = await talk(caller, agent, [*history, user("And?")], *said("So."), **body)
        assert turn.history == [*as_calls(history), user("And?")] and not turn.edits


async def test_a_chat_goes_on_through_stops_and_branches_and_survives_a_deletion(api, agent):
    first = await talk(api, agent, "One?", *wire.step("c1"), *said("1"))
    history = [user("One?"), assistant("1"), user("Two?")]
    stopped = await talk(api, agent, history, *wire.step("c2"), stop=True)
    # With nothing of its answer, a turn is not known by its question alone.
    for kept, calls in [([assistant(stopped.text)], 2), (stopped.output, 2), ([assistant("")], 1), ([], 1)]:
        turn = await talk(api, agent, [*history, *kept, user("Three?")], *said("3"))
        assert [item["call_id"] for item in turn.history if "output" in item] == ["c1", "c2"][:calls]
        assert list(filter(None, wire.texts(turn.history))) == ["One?", "1", "Two?", "Three?"]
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


async def test_nothing_is_recognised_that_was_not_stored(api, agent):
    await talk(api, agent, "Why?", *wire.step(), *said("So."), store=False)
    history = [user("Why?"), assistant("So."), user("And?")]
    assert (await talk(api, agent, history, *said("Thus."), store=False)).history == history


def outputs(turn):
    return [item["output"] for item in turn.history if "output" in item]


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        (lambda name: {}, lambda name: {"user": name}),
        (lambda name: {}, lambda name: {"safety_identifier": name}),
        (lambda name: {}, lambda name: {"custom_inputs": {"employee": name}}),
        (lambda name: {"X_OpenWebUI_User_Id": name}, lambda name: {}),
        (lambda name: {"X_Forwarded_Email": name}, lambda name: {}),
    ],
)
async def test_each_end_user_of_one_owner_gets_their_own_results(api, agent, headers, body):
    def say(name, history, *events):
        changing = {"X_OpenWebUI_User_Jwt": str(len(agent.calls)), "X_OpenWebUI_Message_Id": str(len(agent.calls))}
        return talk(api.using(**headers(name), **changing), agent, history, *events, **body(name))

    for name in ("ann", "bob"):
        await say(name, "Load my payslip", *wire.step(output=name), *said("Loaded."))
    history = [user("Load my payslip"), assistant("Loaded."), user("How much?")]
    assert [outputs(await say(name, history, *said("So."))) for name in ("ann", "bob", "eve")] == [["ann"], ["bob"], []]


@pytest.mark.parametrize("twins", [["Order"] * 2, ["Order"] * 6, ["<context>pears</context>\nOrder", "Order"]])
async def test_if_two_turns_match_neither_does(api, agent, twins):
    for number, question in enumerate(twins):
        await talk(api, agent, question, *wire.step(output=f"order {number}"), *said("Placed."))
    history = [user("Order"), assistant("Placed."), user("Cancel it")]
    turn = await talk(api, agent, history, *wire.step(output="mine"), *said("Which?"))
    assert turn.history == history and list(turn.edits) == ["history_ambiguous"]
    assert outputs(await talk(api, agent, [*history, assistant("Which?"), user("Mine")], *said("So."))) == ["mine"]


async def test_a_common_answer_is_told_apart_by_what_led_to_it(api, agent):
    for number in range(6):
        await talk(api, agent, f"Order {number}", *wire.step(output=str(number)), *said("Placed."))
    assert outputs(await talk(api, agent, [user("Order 3"), assistant("Placed."), user("And?")], *said("So."))) == ["3"]


def with_a_clock(history, number):
    return [{"role": "system", "content": f"It is 9:0{number}."}, *history]


def with_a_reminder(history, number):
    return [*history[:-1], {"role": "developer", "content": f"Memory {number}"}, history[-1]]


def with_documents(history, number):
    return [*history[:-1], user(f"<context>Page {number}</context>\n{history[-1]['content']}")]


def with_only_the_newest_image(history, number):
    image = {"type": "input_image", "image_url": f"data:,{number}"}
    return [*history[:-1], user([{"type": "input_text", "text": history[-1]["content"]}, image])]


def in_a_window(history, number):
    return with_a_clock(history[-5:], number)


def cut_in_an_exchange(history, number):
    return with_a_clock(history[-6:], number)


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        *((each, 5) for each in (with_a_clock, with_a_reminder, with_documents, with_only_the_newest_image)),
        *((each, 2) for each in (in_a_window, cut_in_an_exchange)),
    ],
)
async def test_the_clients_own_words_win_and_each_turn_stores_only_what_is_new(api, agent, change, kept):
    history = []
    for number in range(6):
        history.append(user(f"Question {number}"))
        given = change(history, number)
        turn = await talk(api, agent, given, *wire.step(f"c{number}", str(number)), *said(f"Answer {number}"))
        assert wire.texts(turn.history) == wire.texts(given)
        assert [item for item in turn.history if item.get("role") == "user"] == [
            item for item in given if item["role"] == "user"
        ]
        assert outputs(turn) == [str(each) for each in range(number)][-kept:]
        assert len((await api.get(f"/v1/responses/{turn.id}/input_items"))["data"]) <= 2
        history.append(assistant(turn.text))
    later = await talk(api, agent, "More", *said("So."), previous_response_id=turn.id)
    assert later.history[: len(turn.history)] == turn.history


async def test_an_answer_that_was_cut_short_loses_only_its_own_results(api, agent):
    await talk(api, agent, "One?", *wire.step("c1", "1"), *said("First."))
    history = [user("One?"), assistant("First."), user("Two?")]
    await talk(api, agent, history, *wire.step("c2", "2"), *said("Second, and long."))
    history += [assistant("Second,"), user("Three?")]
    turn = await talk(api, agent, history, *said("Third."))
    assert outputs(turn) == ["1"] and wire.texts(turn.history) == wire.texts(history)


async def test_another_earlier_exchange_is_another_history(api, agent):
    await talk(api, agent, [user("Customer X"), assistant("Yes?"), user("Orders")], *wire.step(), *said("Here."))
    for before in ([user("Customer Y"), assistant("Yes?")], [user("Customer X"), assistant("Who?")]):
        history = [*before, user("Orders"), assistant("Here."), user("And?")]
        assert (await talk(api, agent, history, *said("So."))).history == history


async def test_a_client_that_stores_nothing_does_not_get_the_turn_of_one_that_does(api, agent):
    await talk(api, agent, "Order", *wire.step(), *said("Placed."))
    history = [user("Order"), assistant("Placed."), user("And?")]
    assert (await talk(api, agent, history, *said("So."), store=False)).history == history


@pytest.mark.parametrize("store", [True, False])
async def test_the_result_of_a_clients_tool_after_an_approval_is_no_second_approval(api, agent, store):
    body = {"tools": [{"type": "function", "name": "mine"}], "store": store}
    asked = await talk(api, agent, "Mail it", wire.approval(), **body)
    history = [user("Mail it"), assistant(asked.text), user("approve")]
    await talk(api, agent, history, wire.result("ap1"), call := wire.call("c1", "mine"), **body)
    turn = await talk(api, agent, [*history, call["item"], wire.result("c1", "mine")["item"]], *said("So."), **body)
    assert outputs(turn) == ["42"] * store + ["mine"] and not any(item.get("approve") for item in turn.history)


async def test_the_chats_of_the_last_release_go_on_and_grant_nothing_twice(agent, start_proxy, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript(Path(__file__).with_name("chats_of_format_2.sql").read_text())
    store = {"url": f"sqlite:///{tmp_path}/old.db", "keep_events": 10**9, "keep_turns": 10**9}
    api = (await start_proxy(agent, name="main", approvals="text", store=store)).using("ann")
    prompt = wire.texts((await api.get("/v1/responses"))["data"][0]["output"])[0]

    history = [user("One?"), assistant("First."), user("Two?"), assistant("Second."), user("Three?")]
    assert outputs(await talk(api, agent, history, *said("Third."))) == ["1", "2"]
    assert outputs(await talk(api.using(X_User_Id="bob"), agent, history, *said("Third."))) == []
    await api.post("/v1/responses", {"input": [user("Mail it"), assistant(prompt), user("approve")]}, 409)
    assert (await talk(api, agent, [user("Post it"), assistant(prompt), user("approve")])).history[-1]["approve"]
