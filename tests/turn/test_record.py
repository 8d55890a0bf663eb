from dataclasses import replace

from proxy.protocol.wire import jsonio
from proxy.turn.model.record import turn_from_json, turn_to_json
from proxy.turn.rules import steering
from tests.support.stitched import Stitched


def test_a_record_keeps_the_keys_that_a_newer_release_wrote():
    turn = steering.offer(Stitched().turn, "steer_1", "More", None, "key", "digest")
    record, request = jsonio.loads(jsonio.dumps([turn_to_json(turn), turn.request]))
    for part in (record, record["leg"], record["steering"][0]):
        part["from_the_future"] = {"kept": True}
    changed = replace(steering.withdraw(turn_from_json(record, request), "steer_1"), steps=7)
    again = turn_to_json(changed)
    assert (again["steps"], again["steering"][0]["state"]) == (7, "withdrawn")
    assert [part["from_the_future"] for part in (again, again["leg"], again["steering"][0])] == [{"kept": True}] * 3
