"""Which messages are the answer."""

import pytest

from proxy.turn.views.response import response_of
from tests.support import wire
from tests.support.stitched import Stitched
from tests.support.wire import done, message, message_item

LOOK = message("Let me look.", "m0")
THOUGHT = done({"type": "reasoning", "id": "r1", "summary": []})
GENIE = [message("<name>genie</name>", "h1"), message("Rows.", "g1"), message("<name>boss</name>", "h2")]


def phases(response):
    return "".join(item.get("phase", "-")[0] for item in response["output"] if item["type"] == "message")


@pytest.mark.parametrize(
    ("events", "expected", "answer"),
    [
        ([LOOK, *wire.step(), message("Fell.")], "cf", "Fell."),
        ([LOOK, THOUGHT, message("Fell.")], "cf", "Fell."),
        ([message("Fell."), message("See the chart.", "m2"), THOUGHT], "ff", "Fell.\n\nSee the chart."),
        ([*wire.step(), *GENIE, message("Fell.")], "cccf", "Fell."),
        ([*wire.step(), *GENIE], "cfc", "Rows."),
        ([LOOK, *wire.step()], "c", None),
        ([wire.approval(), message("May I?")], "c", None),
        ([message("Sales"), {"type": "error", "message": "boom"}], "cf", None),
        ([done(message_item("Fell.") | {"phase": "final_answer"}), *wire.step()], "f", "Fell."),
        ([done(message_item("Hm.", "m0") | {"phase": "commentary"}), message("Fell.")], "cf", "Fell."),
    ],
)
def test_a_message_is_commentary_if_more_work_followed_it(events, expected, answer):
    stitched = Stitched().play(*events)
    response = stitched.final()
    assert (phases(response), response["longtask"]["answer"]) == (expected, answer)
    assert response_of(stitched.turn, response["output"]) == response


def test_a_running_turn_has_no_answer():
    stitched = Stitched().feed(LOOK, *wire.step(), message("Fell."))
    response = response_of(stitched.turn, stitched.output.snapshot())
    assert (phases(response), response["longtask"]["answer"]) == ("c-", None)
