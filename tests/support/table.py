"""One turn played on the real machine: its commands are carried out in memory, with no socket, store or clock."""

import json
from dataclasses import replace

from proxy.agents import agent_of
from proxy.config.settings import Route
from proxy.protocol.model.ids import Ids
from proxy.protocol.model.output import Output
from proxy.protocol.stitch.segment import SegmentParser
from proxy.protocol.wire import jsonio
from proxy.runtime.driver.memory import TurnMemory
from proxy.turn.history import transcript
from proxy.turn.machine import next_step, table
from proxy.turn.model import commands as do
from proxy.turn.model import inputs
from proxy.turn.model.record import Options, Request, Turn, same_record, turn_from_json, turn_to_json
from proxy.turn.model.run import Run
from proxy.turn.rules import holder_choice
from tests.support import wire
from tests.support.well_formed import assert_well_formed


class Table:
    """With `patient`, a commit waits for `land`, so that a test can let anything happen in between."""

    def __init__(self, body=None, route=None, request=None, patient=False, agent=None, **options):
        self.route = Route(upstream="http://127.0.0.1", max_segments=1000, **route or {})
        self.patient, self.now, self.agent = patient, 1.0, agent
        # What the log calls the run of the marked segment, the cancels that have no answer yet, and the hooks.
        self.agent_run, self.cancels, self.news = None, [], []
        self.events, self.requests, self.commands = [], [], []
        self.segment = self.commit = self.told = None
        self.entries, _ = transcript.input_entries([wire.user("Why?")], [], Ids("in_1_in"))
        request = Request(
            "route", "/responses", body or {}, Options(**options), **{"background": True} | (request or {})
        )
        begun = next_step.begin(Turn("resp_1", "key owner", request, 1, 1, holder="here"))
        self.write(begun)
        self._hold(Output(), inputs.Begun())

    @property
    def output(self):
        return self.memory.output

    @property
    def stitcher(self):
        return self.memory.stitcher

    def post(self, event):
        inbox = [event]
        while inbox:
            self.run, commands = table.handle(self.run, inbox.pop(0), self.now)
            self.commands += commands
            inbox += filter(None, map(self._execute, commands))

    def _execute(self, command):
        """Gives the input that answers the command at once, if there is one."""
        match command:
            case do.Prepare(additions):
                agent, self.agent_run, self.left_as = agent_of(self.route), None, None
                self.payload = agent.request(self.run.turn, self.memory.history, additions).payload
                self.segment = SegmentParser("resp_1", self.stitcher, self.payload.approved)
            case do.Send():
                self.requests.append(json.loads(self.payload.data)["input"])
            case do.CloseAgent(left_as):
                self.left_as = left_as
                return self.ended("closed")
            case do.CancelAgent():
                self.cancels.append(self.run.turn.segments)
            case do.Append(change):
                self._log(change.events, change.entries)
                self.memory.take_in(change)
            case do.Commit():
                self.commit, self.commit_begun = (self.run.turn, command), False
                return None if self.patient else self._landed()
            case do.Recall():
                self.commit = self.commit if self.commit_begun else None
                return inputs.Recalled(in_time=not self.commit_begun)
            case do.TellEnd(events):
                self.told = events[-1]["response"]
            case do.WakeAt():
                self.wake = command
            case do.Release():
                self.commit, self.cancels = None, []
        return None

    # The store

    def write(self, change):
        """Through the stored form, as every real change goes."""
        self._log(change.events, change.entries)
        turn = replace(change.turn, entry_count=len(self.entries))
        self.amend(turn)

    def amend(self, turn):
        record, request = jsonio.dumps(turn_to_json(turn)), jsonio.dumps(turn.request)
        self.turn = turn_from_json(jsonio.loads(record), jsonio.loads(request))

    def land(self):
        self.post(self._landed())

    def _landed(self):
        (known, commit), self.commit = self.commit, None
        if not same_record(known, self.turn):
            return inputs.RecordChanged(self.turn)
        self.news += commit.change.news
        if commit.record_only:
            self.amend(commit.change.turn)
        else:
            self.write(commit.change)
            self.memory.take_in(commit.change)
        return inputs.Committed(commit.change, self.turn)

    def take_over(self, has_credential=True, obstacle=None):
        """A new holder, which knows only what the store has."""
        self.commit, self.told, self.cancels = None, None, []
        self.amend(holder_choice.taken(self.turn, "here"))
        rejoined = self.agent_run if self.turn.marked and self.agent.reattaches else None
        accepted = self.turn.marked and (len(self.entries) > self.turn.entry_count or rejoined is not None)
        if rejoined and not self.left_as:
            # Reading the agent's log again leads to the memory that the last holder had.
            self._new_run(has_credential)
            self.segment = self.segment or SegmentParser("resp_1", self.stitcher, ())
        else:
            self.segment, output = None, Output()
            for event in self.events:
                output.apply(event)
            self._hold(output, None, has_credential)
            self.stitcher.close_open_items("incomplete")
            self._log(*self.stitcher.take())
        known = {"obstacle": obstacle, "agent_run": rejoined, "left_as": rejoined and self.left_as}
        self.post(inputs.Adopted(tuple(self.output.items), accepted, **known))

    def _hold(self, output, first, has_credential=True):
        history = transcript.AgentHistory([], self.entries)
        self.memory = TurnMemory(self.turn, Ids("resp_1", self.entries), output, history)
        self._new_run(has_credential)
        if first:
            self.post(first)

    def _new_run(self, has_credential):
        can_send = has_credential or not self.turn.request.needs_caller
        self.agent = self.agent or agent_of(self.route).abilities(self.turn)
        self.run = Run(self.turn, self.route, 3600, self.now, self.agent, has_credential=can_send)

    def _log(self, events, entries):
        self.entries = [*self.entries, *entries]
        for event in events:
            self.events.append(json.loads(jsonio.dumps(event)) | {"sequence_number": len(self.events)})

    # The agent

    def send(self):
        """Send the marked segment, and give its history."""
        self.post(inputs.Prepared(self.payload.edits, len(self.payload.data)))
        return self.requests[-1] if self.run.phase == "sending" else None

    def feed(self, *events):
        """False if the machine closed the segment first, having learnt of a Stop."""
        if self.run.phase == "preparing":
            self.send()
        if self.run.phase == "sending":
            self.post(inputs.Accepted())
        if self.run.phase == "streaming" and not self.agent_run and (self.agent.reattaches or self.agent.can_cancel):
            self.agent_run = inputs.AgentRun(f"run {len(self.requests)}")
            self.post(inputs.RunNamed(self.agent_run))
        if self.run.phase != "streaming":
            return False
        for event in events:
            self.segment.feed(wire.frame(event))
            self._log(*self.stitcher.take())
        return True

    def progress(self, **silences):
        segment = self.segment
        seen = {"silence_expected": segment.silence_expected, "between_steps": segment.between_steps}
        return inputs.Progress(has_checkpoint=segment.report.checkpoint is not None, **seen, **silences)

    def ended(self, how, detail="", **more):
        segment, self.segment = self.segment, None
        if how == "stream_ended":
            segment.end_of_stream(cleanly=not detail)
        complete, report = segment.complete, segment.close()
        self._log(*self.stitcher.take())
        return inputs.SegmentEnded(how, detail, report, complete, tuple(self.output.items), **more)

    def play(self, *events):
        """One whole segment."""
        if self.feed(*events, wire.DONE):
            self.post(self.ended("stream_ended"))
        return self

    def cut(self):
        self.post(self.ended("stream_ended", "the connection broke"))
        return self

    def refuse(self, status, **more):
        if self.run.phase == "preparing":
            self.send()
        self.post(self.ended("status", "no", status=status, **more))
        return self

    def stop(self):
        self.post(inputs.StopRequested("stopped"))
        return self

    def final(self):
        return assert_well_formed(self.events, full=self.turn.request.options.events == "full")
