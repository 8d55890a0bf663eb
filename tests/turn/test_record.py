from dataclasses import replace

import pytest

from proxy.protocol.wire import jsonio
from proxy.turn.model.failures import Failure
from proxy.turn.model.record import PendingRequest, PlannedSegment, same_record, turn_from_json, turn_to_json
from proxy.turn.rules import steering
from tests.support.stitched import Stitched

HALF = "half a pair \ud83d and \0"


def stored(turn):
    return jsonio.dumps([turn_to_json(turn), turn.request])


@pytest.mark.parametrize("value", [b"1180591620717411303425", b"NaN", b"-Infinity", b'"\\ud83d"', b"1.0", b"true"])
def test_an_agents_values_come_back_exactly(value):
    odd = jsonio.loads(b'{"\\udc00":[%b]}' % value)
    turn = steering.offer(Stitched().turn, "steer_1", HALF, None, HALF, "digest")
    turn = replace(
        turn,
        request=replace(turn.request, body=odd),
        planned=PlannedSegment("checkpoint", odd, odd),
        pending=(PendingRequest(HALF, "approval", odd, HALF),),
        failure=Failure("agent_error", HALF),
        usage=odd,
        ran_for=0.5,
    )
    again = turn_from_json(*jsonio.loads(stored(turn)))
    assert same_record(again, turn) and again.steering == turn.steering and again.failure == turn.failure
    assert stored(again).count(jsonio.dumps(odd)) == 5 and value in jsonio.dumps(odd)


@pytest.mark.parametrize("change", [{"state": "dozing"}, {"failure": {"code": "new", "detail": ""}}, {"since": None}])
def test_what_is_no_record_is_refused(change):
    record, request = jsonio.loads(stored(Stitched().turn))
    with pytest.raises(ValueError):
        turn_from_json(record | change, request)
