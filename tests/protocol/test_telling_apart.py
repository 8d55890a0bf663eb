"""Which item an event is about, when ids or indexes cannot be trusted."""

import pytest

from tests.protocol import sdk
from tests.support import wire
from tests.support.stitched import Stitched
from tests.support.wire import added, completed, created, delta, done, message, message_item


def call(item_id, call_id, name, arguments="{}"):
    return {"type": "function_call", "id": item_id, "call_id": call_id, "name": name, "arguments": arguments}


def at(index, *events):
    return [event | {"output_index": index} for event in events]


def output_of(*events):
    stitched = Stitched().play(*events)
    sdk.read(stitched.events)
    return stitched.final()["output"]


def test_parallel_calls_that_are_both_finished_under_the_last_id_stay_two():
    output = output_of(
        added(call("x", "c1", "sales", ""), output_index=0),
        added(call("y", "c2", "costs", ""), output_index=1),
        done(call("y", "c1", "sales", "[1]"), output_index=0),
        done(call("y", "c2", "costs", "[2]"), output_index=1),
    )
    shown = [(item["id"], item["call_id"], item["name"], item["arguments"]) for item in output]
    assert shown == [("x", "c1", "sales", "[1]"), ("y", "c2", "costs", "[2]")]


@pytest.mark.parametrize("place", [{"output_index": 0}, {}])
def test_a_message_with_another_id_on_every_event_is_one_message(place):
    told = [added(message_item("", "a")), delta("Up ", "b"), delta("4%.", "c"), message("Up 4%.", "d")]
    output = output_of(*(event | place for event in told), completed(message_item("Up 4%.", "e")))
    assert [(item["id"], wire.text_of(item)) for item in output] == [("a", "Up 4%.")]


def test_messages_with_one_id_are_told_apart_by_their_indexes():
    events = [*at(0, delta("a")), *at(1, delta("b")), *at(0, delta("A")), *at(1, delta("B"))]
    assert wire.texts(output_of(*events)) == ["aA", "bB"]


def test_a_wrong_index_on_the_done_events_is_overruled_by_id_and_text_together():
    opened = [
        *at(0, added(message_item("", "x")), delta("X", "x")),
        *at(1, added(message_item("", "y")), delta("Y", "y")),
    ]
    assert wire.texts(output_of(*opened, *at(0, message("Y", "y"), message("X", "x")))) == ["X", "Y"]


def test_an_index_means_nothing_once_its_lifecycle_is_over():
    events = [created(), *at(0, delta("One", "a")), completed(), created(), *at(0, delta("Two", "b"))]
    assert wire.texts(output_of(*events)) == ["One", "Two"]


@pytest.mark.parametrize("announced", ["", "early"])
def test_a_result_finds_a_call_whose_call_id_came_late(announced):
    events = at(0, added(call("x", announced, "sales", "")), done(call("x", "late", "sales")))
    stitched = Stitched().play(*events, wire.result("late"), wire.checkpoint()).play(message("End"))
    shown, result, _ = sdk.read(stitched.events).output
    assert shown.call_id == result.call_id and stitched.final()["longtask"]["never_returned"] == []
    assert [item["call_id"] for item in stitched.requests[1][1:3]] == ["late", "late"]


def test_a_result_that_is_announced_without_its_call_goes_to_the_right_one():
    stub = added({"type": "function_call_output", "id": "o"})
    output = output_of(wire.call("c1"), wire.call("c2"), *at(2, stub, wire.result("c2")))
    assert [item["call_id"] for item in output] == ["c1", "c2", "c2"]


@pytest.mark.parametrize(
    "events",
    [
        at(0, added(message_item("")), added(message_item("")), *wire.said("Hi")),
        at(0, delta("H"), added(message_item("")), delta("i"), message("Hi")),
        at(0, message("Hi"), message("Hi")),
        [delta("Hi"), completed(message_item("Hi")), message("Hi")],
    ],
)
def test_an_event_that_is_late_or_repeated_makes_no_second_item(events):
    assert wire.texts(output_of(*events)) == ["Hi"]


def test_a_terminal_event_may_list_the_items_of_earlier_lifecycles():
    one, two = message_item("One"), message_item("Two")
    events = [created(), *at(0, done(one)), completed(one), created(), *at(0, done(two)), completed(one, two)]
    assert wire.texts(output_of(*events, created(), completed(one, two, message_item("Three")))) == [
        "One",
        "Two",
        "Three",
    ]


def test_an_unknown_event_keeps_its_place_and_gets_its_items_address():
    item = {"type": "acme:lookup", "id": "m1"}
    news = {"type": "acme:lookup.progress", "item_id": "m1", "hits": 2}
    stitched = Stitched().play(message("One"), wire.checkpoint()).play(*at(0, added(item), news, done(item), news))
    shown = stitched.final()["output"][1]
    carried = news | {"item_id": shown["id"], "output_index": 1}
    assert shown["id"] != "m1"
    assert [event.get("agent_event") for event in stitched.events[-5:-1]] == [None, carried, None, carried]


def test_an_unknown_part_keeps_its_place_among_the_parts():
    chart = {"type": "acme:chart", "points": [1, 2]}
    part = {"item_id": "m1", "content_index": 0, "part": chart}
    stitched = Stitched().play(
        added(message_item("")),
        {"type": "response.content_part.added", **part},
        {"type": "response.content_part.done", **part},
        delta("See above.") | {"content_index": 1},
    )
    assert stitched.final()["output"][0]["content"] == [
        chart,
        {"type": "output_text", "text": "See above.", "annotations": []},
    ]
    assert [event["content_index"] for event in stitched.events if "delta" in event] == [1]


def test_the_same_call_twice_at_one_index_is_two_calls():
    poll = done(call("f", "c", "poll"))
    output = output_of(*at(0, poll, wire.result("c", "no"), poll, wire.result("c", "yes")))
    assert [item.get("name") or item["output"] for item in output] == ["poll", "no", "poll", "yes"]


def test_an_item_that_is_listed_elsewhere_under_another_id_with_more_in_it_is_one():
    search = {"type": "web_search_call", "id": "a", "status": "completed"}
    fuller = search | {"id": "b", "action": {"type": "search", "query": "sales"}}
    output = output_of(created(), *at(1, done(search)), *at(2, message("Up")), completed(fuller, message_item("Up")))
    assert wire.kinds(output) == ["web_search_call", "assistant"] and output[0]["action"] == fuller["action"]


def test_a_done_event_with_no_text_is_known_by_its_id():
    opened = [added(message_item("", "a")), added(message_item("", "b")), delta("Up", "b")]
    output = output_of(*at(0, *opened, message("", "b"), delta("Late", "a"), message("", "a")))
    assert list(map(wire.text_of, output)) == ["Late", "Up"]


@pytest.mark.parametrize(("name", "meant"), [("run", ["c"]), ("other", ["c", "new"])])
def test_a_call_that_is_listed_elsewhere_under_new_ids_is_known_by_what_it_does(name, meant):
    streamed = [*at(0, message("\n\n")), *at(1, done(call("f", "c", "run")))]
    output = output_of(created(), *streamed, completed(call("g", "new", name)))
    assert [item["call_id"] for item in output if item["type"] == "function_call"] == meant


@pytest.mark.parametrize("named", ["early", "late"])
@pytest.mark.parametrize("result_first", [False, True])
def test_a_call_whose_call_id_changes_has_its_result_under_either(named, result_first):
    rest = [done(call("x", "late", "sales")), wire.result(named)]
    events = [added(call("x", "early", "sales", "")), *(reversed(rest) if result_first else rest)]
    stitched = Stitched().play(*events, wire.checkpoint()).play(message("End"))
    shown, result, _ = sdk.read(stitched.events).output
    assert shown.call_id == result.call_id and stitched.final()["longtask"]["history_edits"] == {}
    sent, sent_result = stitched.requests[1][1:-2]
    assert (sent["call_id"], sent["arguments"], sent_result["output"]) == (sent_result["call_id"], "{}", "42")


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("indexes", [True, False])
def test_done_events_that_come_again_after_the_terminal_event_double_nothing(streamed, indexes):
    fake = "__fake_id__"
    items = [message_item("One", fake), call(fake, "a", "run"), call(fake, "b", "run"), message_item("Two", fake)]
    told = [done(item, **({"output_index": index} if indexes else {})) for index, item in enumerate(items)]
    output = output_of(created(), *(told if streamed else ()), completed(*items), *told)
    assert [item.get("call_id") or wire.text_of(item) for item in output] == ["One", "a", "b", "Two"]


def test_a_later_lifecycle_may_list_another_call_under_the_same_call_id():
    calls = [call("f", "c", "run", arguments) for arguments in ("[1]", "[2]")]
    output = output_of(*(event for each in calls for event in (created(), completed(each), wire.result("c"))))
    assert [item.get("arguments") for item in output] == ["[1]", None, "[2]", None]


@pytest.mark.parametrize("answer", [wire.said("Up"), [message("Up")]])
def test_a_result_of_no_known_call_keeps_its_place(answer):
    output = output_of(added(call("x", "c1", "sales")), wire.result("other"), *answer)
    assert wire.kinds(output) == ["function_call", "function_call_output", "assistant"]
