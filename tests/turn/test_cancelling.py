"""The agent's answer to a cancel speaks of one segment only."""

import pytest

from proxy.turn.model import inputs
from proxy.turn.model.run import Abilities
from tests.support import wire
from tests.support.table import Table


@pytest.mark.parametrize("late_answer_first", [True, False])
def test_a_late_answer_about_an_earlier_segment_says_nothing_of_the_stopped_one(late_answer_first):
    table = Table(route={"recover": 1}, agent=Abilities(can_cancel=True))
    table.feed(*wire.step())
    table.cut()
    table.now += 60
    table.post(inputs.TimerFired(None))
    assert table.feed(wire.delta("Again"))
    late = inputs.AgentCancelled(1, stopped=True)
    if late_answer_first:
        table.post(late)
    table.stop()
    assert table.cancels == [1, 2]
    if not late_answer_first:
        table.post(late)
    assert (table.turn.state, table.turn.agent_stopped) == ("cancelled", None)
    table.post(inputs.AgentCancelled(2, stopped=False))
    assert table.turn.agent_stopped is False and table.run.phase == "done"
