"""Segments put through the stitcher, and joined by the rule that follows the end of each."""

import json

from proxy.agents import agent_of
from proxy.config.route import Route
from proxy.protocol.model.ids import Ids
from proxy.protocol.model.output import Output
from proxy.protocol.stitch.segment import SegmentParser
from proxy.protocol.wire import jsonio, sse
from proxy.runtime.driver.memory import TurnMemory
from proxy.turn.history import history_edits, transcript
from proxy.turn.machine import next_step, outcomes
from proxy.turn.model.inputs import SegmentEnded
from proxy.turn.model.record import Options, Request, Turn
from proxy.turn.model.run import Attempt, Run
from proxy.turn.rules.follow_up import additions_of
from proxy.turn.views.stream import View
from tests.support import wire
from tests.support.well_formed import assert_well_formed


class Stitched:
    """`events` is what clients get, `log` and `entries` what is kept, and `requests` each segment's history."""

    def __init__(self, route=None, body=None, **options):
        self.route = Route(upstream="http://127.0.0.1", max_segments=1000, **route or {})
        self.log = []
        self.events = []
        self.requests = []
        self.segment = None
        self.output = Output()
        self.entries, _ = transcript.input_entries([wire.user("Why?")], [], Ids("in_1_in"))
        request = Request("route", "/responses", body or {}, Options(**options), background=True)
        turn = Turn("resp_1", "key owner", request, 1, 1, holder="here")
        history = transcript.AgentHistory([], self.entries)
        self.memory = TurnMemory(turn, Ids("resp_1", self.entries), self.output, history)
        self._view = View(request)
        self._apply(next_step.begin(turn))

    def feed(self, *events):
        if self.segment is None:
            additions = additions_of(self.turn, self.output.items)
            payload = agent_of(self.route).request(self.turn, self.memory.history, additions.entries).payload
            self.requests.append(json.loads(payload.data)["input"])
            additions.set(edits=history_edits.merged(self.turn.edits, payload.edits))
            self._apply(additions)
            self.segment = SegmentParser("resp_1", self.memory.stitcher, payload.approved)
        for event in events:
            self.segment.feed(wire.frame(event))
            self._keep(*self.memory.stitcher.take())
        return self

    def take_listing(self, items):
        self.segment.take_listing(items)
        self._keep(*self.memory.stitcher.take())

    def ended(self, how, detail=""):
        if how == "stream_ended":
            self.segment.end_of_stream(cleanly=not detail)
        complete = self.segment.complete
        report = self.segment.close()
        self.segment = None
        self._keep(*self.memory.stitcher.take())
        return SegmentEnded(how, detail, report, complete, tuple(self.output.items))

    def play(self, *events):
        """One whole segment, unless the turn is over."""
        return self if self.turn.ended else self._go_on(self.feed(*events, wire.DONE).ended("stream_ended"))

    def cut(self):
        return self._go_on(self.ended("stream_ended", "the connection broke"))

    def final(self):
        return assert_well_formed(self.events, full=self.turn.request.options.events == "full")

    def _go_on(self, end):
        abilities = agent_of(self.route).abilities(self.turn)
        run = Run(self.turn, self.route, 3600, 1, abilities, items=end.items, edits=self.turn.edits)
        run.attempt = Attempt(1, accepted=True)
        run.outcome = outcomes.outcome_of(run, end)
        self._apply(next_step.advance(run))
        return self

    def _apply(self, change):
        self.turn = change.turn
        self.memory.take_in(change)
        self._keep(change.events, change.entries)

    def _keep(self, events, entries):
        self.entries = [*self.entries, *entries]
        for event in events:
            self.append(jsonio.dumps(event))

    def append(self, payload):
        self.log.append(json.loads(payload) | {"sequence_number": len(self.log)})
        self.events += [each.data for each in self._view.show(sse.frame(jsonio.dumps(self.log[-1])))]
