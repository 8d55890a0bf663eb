"""The agent's answer to a cancel speaks of one segment only."""

import pytest

from proxy.turn.model import inputs
from proxy.turn.model.run import Abilities
from tests.support import wire
from tests.turn.surroundings import Surroundings


@pytest.mark.parametrize("late_answer_first", [True, False])
def test_a_late_answer_about_an_earlier_segment_says_nothing_of_the_stopped_one(late_answer_first):
    around = Surroundings(Abilities(can_cancel=True), {"recover": 1})
    around.feed(*wire.step())
    around.end("stream_ended", "the connection broke")
    around.now += 60
    around.post(inputs.TimerFired(None))
    assert around.feed(wire.message("Again"))
    late = inputs.AgentCancelled(1, stopped=True)
    if late_answer_first:
        around.post(late)
    around.post(inputs.StopRequested("stopped"))
    assert around.cancels == [1, 2]
    if not late_answer_first:
        around.post(late)
    assert (around.turn.state, around.turn.agent_stopped) == ("cancelled", None)
    around.post(inputs.AgentCancelled(2, stopped=False))
    assert around.turn.agent_stopped is False and around.run.phase == "done"
