"""What the machine alone can see of a store and an agent: a record, and items that come whole."""

import json
from dataclasses import replace

from proxy.config.route import Route
from proxy.protocol.model import events
from proxy.protocol.model.items import Entry, for_clients
from proxy.protocol.stitch.segment import SegmentReport
from proxy.turn.history.transcript import AgentHistory
from proxy.turn.machine import next_step, table
from proxy.turn.model import commands as do
from proxy.turn.model import inputs
from proxy.turn.model.record import Options, Request, Turn
from proxy.turn.model.run import Credentials, Run
from proxy.turn.rules import holder_choice
from tests.support import wire


def history_of(earlier, own, additions=()):
    return json.loads(AgentHistory(earlier, own).payload({}, "input", additions, 2**22, "trim").data)["input"]


def question():
    return Entry("input", for_clients(wire.user("Why?"), {"id": "question"}), wire.user("Why?"))


class Surroundings:
    """With `patient`, a commit waits for `land`, so that a test can let anything happen in between."""

    def __init__(self, agent, route=None, request=None, patient=False, has_deadline=False, **options):
        self.route = Route(upstream="http://127.0.0.1", max_segments=1000, **route or {})
        self.agent = agent
        self.patient = patient
        self.has_deadline = has_deadline
        self.now = 1.0
        self.entries = [question()]
        self.events, self.items, self.news, self.requests, self.commands = [], [], [], [], []
        self.agent_run = self.left_as = None
        request = Request("route", "/responses", {}, Options(**options), **{"background": True} | (request or {}))
        self.write(next_step.begin(Turn("resp_1", "key owner", request, 1, 1, holder="here")))
        self._hold(inputs.Begun(), True)

    def post(self, event):
        self.run, commands = table.handle(self.run, event, self.now)
        self.commands += commands
        for command in commands:
            self._note(command)
        if self.run.phase == "closing":
            self.end("closed")
        elif self.commit and not self.patient:
            self.land()

    def _note(self, command):
        match command:
            case do.Prepare(additions):
                self.history = history_of([], self.entries, additions)
                self.report = SegmentReport()
            case do.Send():
                self.requests.append(self.history)
            case do.CloseAgent(left_as):
                self.left_as = left_as
            case do.CancelAgent():
                self.cancels.append(self.run.turn.segments)
            case do.Append(change):
                self._log(change.events, change.entries, change.new_items)
            case do.Commit():
                self.commit = self.run.turn, command
            case do.WakeAt():
                self.wake = command
            case do.Release():
                self.commit = None
                self.cancels = []

    # The store

    def write(self, change):
        self._log(change.events, change.entries, change.new_items)
        self.turn = replace(change.turn, entry_count=len(self.entries))

    def land(self):
        known, commit = self.commit
        self.commit = None
        if known != self.turn:
            self.post(inputs.RecordChanged(self.turn))
            return
        self.news += commit.change.news
        if commit.record_only:
            self.turn = commit.change.turn
        else:
            self.write(commit.change)
            if self.turn.segments != known.segments:
                self.agent_run = self.left_as = None
        self.post(inputs.Committed(commit.change, self.turn))

    def take_over(self, has_credential=True, **found):
        """A new holder, which knows only what the store has."""
        self.turn = holder_choice.taken(self.turn, "here")
        if self.turn.marked and self.agent.reattaches and self.agent_run:
            found |= {"agent_run": self.agent_run, "left_as": self.left_as}
        self._hold(inputs.Adopted(len(self.entries), items=tuple(self.items), **found), has_credential)

    def _hold(self, first, has_credential):
        self.commit = None
        self.cancels = []
        credentials = Credentials(has_credential or not self.turn.request.needs_caller)
        self.run = Run(
            self.turn, self.route, 3600, self.now, self.agent, has_deadline=self.has_deadline, credentials=credentials
        )
        self.post(first)

    def _log(self, new_events, entries, items):
        self.entries += entries
        self.items += items
        for event in new_events:
            self.events.append(event | {"sequence_number": len(self.events)})

    # The agent

    def feed(self, *said):
        """False if the machine closed the segment first, having learnt of a Stop."""
        if self.run.phase == "preparing":
            self.post(inputs.Prepared())
        if self.run.phase == "sending":
            self.post(inputs.Accepted())
        if self.run.phase == "streaming" and not self.agent_run and (self.agent.reattaches or self.agent.can_cancel):
            self.agent_run = inputs.AgentRun(f"run {len(self.requests)}")
            self.post(inputs.RunNamed(self.agent_run))
        for event in said if self.run.phase == "streaming" else ():
            self._take(event["item"])
        return self.run.phase == "streaming"

    def _take(self, item):
        if item["type"] == "task_continue_request":
            self.report.checkpoint = item
            return
        entry = Entry("output", for_clients(item, {"id": f"item_{len(self.items)}"}), item)
        self._log(events.whole_item(len(self.items), entry.shown), [entry], [entry.shown])
        self.report.item_count += 1
        if item["type"] == "mcp_approval_request" or item.get("name") == "ask":
            self.report.unanswered.append(entry)

    def progress(self, silence=0):
        between_steps = not self.items or self.items[-1]["type"] != "function_call"
        return inputs.Progress(silence, silence, self.report.checkpoint is not None, between_steps=between_steps)

    def end(self, how, detail="", **more):
        self.post(inputs.SegmentEnded(how, detail, self.report, items=tuple(self.items), **more))
