"""One turn played on the pure core alone: no socket, store or clock."""

import json
from dataclasses import replace

from proxy.protocol import jsonio
from proxy.protocol.ids import Ids
from proxy.protocol.output import Output
from proxy.protocol.segment import SegmentParser
from proxy.protocol.stitcher import Stitcher, Style
from proxy.turn import moves, transcript
from proxy.turn.change import Facts, Limits, Outcome
from proxy.turn.follow_up import additions_of
from proxy.turn.record import Options, Request, Turn, turn_from_json, turn_to_json
from tests.support import wire
from tests.support.well_formed import assert_well_formed


class Table:
    def __init__(self, body=None, recover=0, **options):
        request = Request("route", "/responses", body or {}, Options(**options))
        self.limits = Limits(max_segments=1000, max_duration=3600, max_wait=3600, recover=recover)
        self.events, self.requests = [], []
        self.output, self.segment, self.accepted = Output(), None, False
        self.entries, _ = transcript.input_entries([wire.user("Why?")], [], Ids("in_1_in"))
        self.history = transcript.AgentHistory([], self.entries)
        style = Style(
            request.options.events == "full", request.options.next_actions, request.options.approvals == "client"
        )
        self.stitcher = Stitcher(Ids("resp_1"), self.output, style, self.history.extend)
        self.take(moves.begin(Turn("resp_1", "owner", request, 0, 0, holder="here")))

    @property
    def facts(self):
        return Facts(1, self.limits, self.output.items, accepted=self.accepted)

    def take(self, change):
        # Through the stored form, as every real change goes.
        record, request = jsonio.dumps(turn_to_json(change.turn)), jsonio.dumps(change.turn.request)
        self.turn = turn_from_json(jsonio.loads(record), jsonio.loads(request))
        self._record(change.events, change.entries)
        self.output.items += change.new_items
        self.history.extend(change.entries)

    def send(self):
        """Send the marked segment, and give its history."""
        assert self.turn.marked
        self._cargo = additions_of(self.turn, self.output.items)
        payload = self.history.payload({}, "input", self._cargo.entries, 2**22, "trim")
        self.segment = SegmentParser(self.turn.id, self.stitcher, payload.approved)
        self.requests.append(json.loads(payload.data)["input"])
        return self.requests[-1]

    def accept(self):
        self.accepted = True
        self.take(replace(self._cargo, turn=self.turn))

    def feed(self, *events):
        if self.segment is None:
            self.send()
        if not self.accepted:
            self.accept()
        for event in events:
            self.segment.feed(wire.frame(event))
            self._record(*self.stitcher.take())

    def close(self, kind, **outcome):
        report = self.segment.close()
        self._record(*self.stitcher.take())
        self.segment = None
        return Outcome(kind, report, **outcome)

    def advance(self, outcome=None):
        self.take(moves.advance(self.turn, outcome, self.facts))
        self.accepted = False

    def play(self, *events):
        """One whole segment."""
        self.feed(*events, wire.DONE)
        assert self.segment.complete
        self.advance(self.close("complete"))
        return self

    def final(self):
        return assert_well_formed(self.events, full=self.turn.request.options.events == "full")

    def _record(self, events, entries):
        self.entries = [*self.entries, *entries]
        for event in events:
            self.events.append(json.loads(jsonio.dumps(event)) | {"sequence_number": len(self.events)})
