"""The Supervisor's plain-text question at its time limit."""

import pytest

from tests.support import wire
from tests.support.api import scenario
from tests.support.stitched import Stitched
from tests.support.wire import notices, texts

QUESTION = "I have reached the time limit. Should I continue, or wrap up?"


async def test_the_question_is_answered_and_both_messages_are_in_the_transcript(start_proxy, simulator):
    api = await start_proxy(simulator)
    conversation = (await api.post("/v1/conversations", {}))["id"]
    stream = await api.stream(conversation=conversation, **scenario("time_limit"))
    response = await stream.final()
    assert response["status"] == "completed" and "time limit" not in texts(response["output"])[-1]
    assert [each["reason"] for each in notices(stream.events, "continued")] == ["time_limit"] * 2
    said = texts((await api.get(f"/v1/conversations/{conversation}/items?order=asc&limit=100"))["data"])
    assert said.count("continue") == 2 and "time limit" in said[said.index("continue") - 1]
    assert (await simulator.task("task"))["finished"]


@pytest.mark.parametrize(
    ("text", "route", "is_answered"),
    [
        (QUESTION, {}, True),
        (QUESTION.upper().replace(" TIME", "\nTIME"), {}, True),
        ("The job reached the time limit twice. " + "Sales will continue to grow. " * 40, {}, False),
        ("Revenue grew. " * 60 + QUESTION, {}, False),
        ("Shall I continue?", {}, False),
        (QUESTION, {"on_time_limit": "leave"}, False),
        (QUESTION, {"long_task": False}, False),
        (QUESTION, {"time_limit_pattern": "^Zeit"}, False),
        ("Zeit ist um. Weiter?", {"time_limit_pattern": "^Zeit"}, True),
    ],
    ids=range(9),
)
def test_only_the_question_is_answered(text, route, is_answered):
    stitched = Stitched(route=route).play(*wire.step(), *wire.said(text))
    assert stitched.turn.ended != is_answered
    if is_answered:
        assert stitched.feed().requests[-1][-1] == wire.user("continue")


def test_an_agent_that_only_ever_asks_is_caught_by_the_loop_guard():
    stitched = Stitched()
    for number in range(3):
        stitched.play(*wire.said(QUESTION, f"m{number}"))
    assert stitched.final()["longtask"]["failure"]["code"] == "turn_limit_reached"
