"""The real machine, under every input in any order, with commits that land whenever they like."""

import contextlib
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from proxy.simulator import check_history
from proxy.turn.history import transcript
from proxy.turn.machine import table
from proxy.turn.model import commands as do
from proxy.turn.model import inputs
from proxy.turn.model.errors import RequestError
from proxy.turn.model.run import HOLDING, WATCHED, Abilities
from proxy.turn.rules import approvals, holder_choice, steering
from tests.support import wire
from tests.support.table import Table
from tests.support.well_formed import TERMINAL

ENDINGS = ["checkpoint"] * 3 + ["approval", "two", "approval and checkpoint", "answer", "answer"]
ENDINGS.append("time limit")
AGENTS = [
    Abilities(asks_at_time_limit=True),
    Abilities(can_cancel=True),
    Abilities(reattaches=True, can_cancel=True),
    Abilities(reattaches=True, knows_repeats=True),
]


def phase_is(*phases):
    return precondition(lambda self: self.table.run.phase in phases)


# What ends a turn waits until it has come some way, or few would.
late = precondition(lambda self: self.steps > self.calm and self.table.run.phase != "done")
held = phase_is(*HOLDING)


class World(RuleBasedStateMachine):
    """The owner changes only the stored record, as from another instance. The holder learns of it later."""

    @initialize(
        recover=st.integers(0, 2),
        form=st.sampled_from(["full", "bare"]),
        request=st.fixed_dictionaries({"background": st.booleans(), "needs_caller": st.booleans()}),
        patient=st.booleans(),
        calm=st.integers(0, 30),
        agent=st.sampled_from(AGENTS),
    )
    def start(self, recover, form, request, patient, calm, agent):
        options = {"approvals": "hold", "question_tools": ["ask"], "events": form}
        route = {"recover": recover, "credential_wait": 400}
        request |= {"can_cut": agent.can_cancel or not agent.reattaches}
        self.table = Table(route=route, request=request, patient=patient, agent=agent, **options)
        if not request["background"]:
            self.table.post(inputs.ReaderCame())
        self.numbers, self.steps, self.calm = count(), 0, calm
        self.steers = {}
        self.resumes, self.last_commit = 0, None
        self.requests_at_stop = None
        # The positions of the requests that the agent refused, and so may get again.
        self.refused = set()

    # The store

    @precondition(lambda self: self.table.commit)
    @rule(begun_only=st.sampled_from([False, False, False, True]))
    def commit_goes_on(self, begun_only):
        if begun_only:
            self.table.commit_begun = True
        else:
            self.table.land()

    @held
    @rule()
    def nudge(self):
        self.table.post(inputs.Nudged())

    @late
    @rule(down_for=st.sampled_from([0.5, 2, 61]))
    def outage(self, down_for):
        if self.table.patient:
            self.table.post(inputs.StoreLost(down_for, "it is down"))

    @late
    @rule()
    def data_is_refused(self):
        table = self.table
        if not table.turn.ended:
            table.post(inputs.DataRefused("it is too large"))
            retake = next(each for each in reversed(table.commands) if isinstance(each, do.Retake))
            table.take_over(obstacle=retake.obstacle)

    # The owner

    @rule(at=st.sampled_from([None, "step"]))
    def steer_or_join(self, at):
        table, word = self.table, f"<{next(self.numbers)}>"
        with contextlib.suppress(RequestError):
            table.amend(steering.offer(table.turn, f"steer{word}", word, at, word, word))
            self.steers.setdefault(steering.with_key(table.turn, word).id, []).append(word)

    @precondition(lambda self: self.steers)
    @rule(back=st.integers(1, 2))
    def withdraw(self, back):
        with contextlib.suppress(RequestError):
            self.table.amend(steering.withdraw(self.table.turn, list(self.steers)[-min(back, len(self.steers))]))

    @precondition(lambda self: self.table.turn.pending)
    @rule(which=st.integers(0, 1), yes=st.booleans())
    def answer(self, which, yes):
        table = self.table
        asked = table.turn.pending[which % len(table.turn.pending)]
        with contextlib.suppress(RequestError):
            given = {"approve": yes} if asked.kind == "approval" else {"text": str(yes)}
            change = approvals.answer(table.turn, asked.id, given, table.now)
            if change.turn is table.turn:
                return
            resumes = change.turn.state != table.turn.state
            table.write(change)
            if resumes:
                self.resumes += 1
                table.take_over()

    @late
    @rule(here=st.booleans())
    def stop(self, here):
        if here:
            self.requests_at_stop = len(self.table.requests)
            self.table.stop()
        else:
            self.table.amend(holder_choice.asked_to_stop(self.table.turn, "stopped"))

    @held
    @rule(event=st.sampled_from([inputs.ReaderCame, inputs.ReaderLeft, inputs.Polled, inputs.CredentialOffered]))
    def owner_shows_up_or_leaves(self, event):
        self.table.post(event())

    @precondition(lambda self: self.table.run.caller_waiting)
    @rule()
    def caller_stops_waiting(self):
        self.table.post(inputs.CallerStoppedWaiting())

    @precondition(lambda self: self.table.run.asking_about_readers)
    @rule(unseen_for=st.sampled_from([0, 1000]))
    def readers_are_reported(self, unseen_for):
        self.table.post(inputs.ReadersReported(unseen_for))

    # The instance and its clock

    @held
    @rule(seconds=st.sampled_from([0, 1, 3, 31, 300]))
    def time_passes(self, seconds):
        table = self.table
        table.now += seconds
        table.post(inputs.TimerFired(table.segment and table.progress(since_event=seconds, since_bytes=seconds)))

    @late
    @rule(event=st.sampled_from([inputs.Draining, inputs.Draining, inputs.ShuttingDown]))
    def instance_leaves(self, event):
        self.table.post(event())

    @late
    @rule(has_credential=st.booleans())
    def taken_by_force(self, has_credential):
        table = self.table
        table.post(inputs.Lost())
        if isinstance(recorded := table.commands[-2], do.RecordStop):
            table.amend(holder_choice.asked_to_stop(table.turn, recorded.cause))
        # A Stop that neither the store nor a reader had heard of is sent again by its caller.
        self.requests_at_stop = self.requests_at_stop if table.turn.stop else None
        self._allow_a_repeat_that_the_agent_knows()
        if not table.turn.ended:
            table.take_over(has_credential)

    @precondition(lambda self: self.is_free and self.table.turn.waiting_for != "answers")
    @rule()
    def taken_after_a_hand_over(self):
        self.requests_at_stop = None
        self._allow_a_repeat_that_the_agent_knows()
        self.table.take_over()

    def _allow_a_repeat_that_the_agent_knows(self):
        table = self.table
        if table.agent.knows_repeats and table.turn.marked and not table.agent_run:
            self.refused.add(len(table.requests) - 1)

    @property
    def is_free(self):
        return self.table.run.phase == "done" and not self.table.turn.ended and not self.table.turn.holder

    # The agent

    @phase_is("preparing")
    @rule()
    def request_is_ready(self):
        self.table.send()

    @phase_is("sending", "streaming")
    @rule(events=st.sampled_from([[], [wire.delta("Half")], wire.said("Hi"), wire.step(), [wire.call("open")]]))
    def agent_works(self, events):
        if self.table.feed(*events):
            self.table.post(inputs.Progressed(self.table.progress()))

    @phase_is("preparing", "sending", "streaming")
    @rule(ending=st.sampled_from(ENDINGS))
    def segment_ends(self, ending):
        number = next(self.numbers)
        checkpoint, approval = wire.checkpoint(f"continue_{number}"), wire.approval(f"ap{number}")
        events = {
            "checkpoint": [checkpoint],
            "approval": [approval],
            "two": [approval, wire.call("q", "ask")],
            "approval and checkpoint": [approval, checkpoint],
            "answer": wire.said("Done", "end"),
            "time limit": wire.said("I reached the time limit. Continue or wrap up?", f"limit{number}"),
        }[ending]
        if self.table.run.phase != "preparing" or self.table.send():
            self.table.play(*events)

    @precondition(lambda self: self.steps > self.calm and self.table.run.phase in ("sending", "streaming"))
    @rule(how=st.sampled_from(["stream_ended", "stream_ended", "overflowed", "unreadable"]))
    def segment_breaks(self, how):
        self.table.post(self.table.ended(how, "it broke"))

    @precondition(lambda self: self.table.run.phase == "sending" and not self.table.run.caller_waiting)
    @rule(status=st.sampled_from([400, 403, 429, 429, 503]), can_renew=st.booleans())
    def agent_refuses(self, status, can_renew):
        self.refused.add(len(self.table.requests) - 1)
        self.table.refuse(status, can_renew=can_renew and status == 403)

    @precondition(lambda self: self.table.agent.reattaches and self.table.run.phase in WATCHED)
    @rule(had_news=st.booleans(), status=st.sampled_from([None, None, None, 503, 403, 404]), is_brief=st.booleans())
    def connection_is_lost(self, had_news, status, is_brief):
        if self.table.run.phase == "reattaching" or self.table.feed():
            self.table.post(inputs.Disconnected("it broke", had_news, status, credential="old"))
        if is_brief:
            self.table.post(inputs.Reattached())

    @phase_is("reattaching")
    @rule(has_restarted=st.booleans())
    def log_is_read_again(self, has_restarted):
        self.table.post(inputs.Reattached())
        if has_restarted:
            self.table.post(inputs.AgentRestarted(self.table.run.restarts + 1))

    @precondition(lambda self: self.table.cancels)
    @rule(stopped=st.sampled_from([True, True, False, None]))
    def cancel_is_answered(self, stopped):
        self.table.post(inputs.AgentCancelled(self.table.cancels.pop(0), stopped))

    # What must hold

    @invariant()
    def no_request_follows_stop(self):
        self.steps += 1
        assert self.requests_at_stop in (None, len(self.table.requests))

    @invariant()
    def only_a_refused_request_is_sent_again(self):
        run = [str(each) for number, each in enumerate(self.table.requests) if number not in self.refused]
        assert len(run) == len(set(run))

    @invariant()
    def a_request_is_out_only_under_a_stored_mark(self):
        assert self.table.turn.marked or self.table.run.phase not in ("sending", "streaming")

    @invariant()
    def at_most_one_steer_is_pending(self):
        assert [steer.state for steer in self.table.turn.steering].count("pending") <= 1

    @invariant()
    def withdrawn_text_is_never_sent(self):
        withdrawn = [steer.id for steer in self.table.turn.steering if steer.state == "withdrawn"]
        assert not any(word in str(self.table.requests) for each in withdrawn for word in self.steers[each])

    @invariant()
    def a_holder_always_waits_for_something(self):
        table = self.table
        is_owed_an_answer = table.commit or table.cancels or table.run.asking_about_readers
        assert table.run.phase == "done" or is_owed_an_answer or table.wake.time < float("inf")

    @invariant()
    def no_segment_is_marked_for_nobody(self):
        run = self.table.run
        if run.writing and run.writing is not self.last_commit and run.writing.change.turn.segments > run.turn.segments:
            is_wanted = run.turn.request.background or run.followed or run.asked_after
            assert is_wanted or run.writing.change.turn.planned.reason == "answers"
        self.last_commit = run.writing

    @invariant()
    def a_run_that_can_be_rejoined_is_never_interrupted_by_a_takeover(self):
        table, failure = self.table, self.table.turn.failure
        if failure and table.agent.knows_repeats:
            assert failure.detail != "the instance that ran the segment stopped"

    @invariant()
    def an_end_has_one_hook(self):
        turn = self.table.turn
        ends = [each for each in self.table.news if each.startswith("response.")]
        assert ends == [f"response.{turn.state}"] * turn.ended

    @invariant()
    def every_segment_is_accounted_for(self):
        turn = self.table.turn
        assert len(turn.segment_log) == turn.segments
        assert all(each["outcome"] for each in turn.segment_log[: None if turn.ended else -1])

    @invariant()
    def the_terminal_event_is_the_last(self):
        assert sum(event["type"] in TERMINAL for event in self.table.events) == self.table.turn.ended

    @invariant()
    def an_end_that_was_told_is_the_end_that_is_stored(self):
        told, turn = self.table.told, self.table.turn
        if told and turn.ended:
            assert told["longtask"]["failure"] == turn.failure.block()

    def teardown(self):
        table = getattr(self, "table", None)
        if table is None:
            return
        self._stop_for_good()
        for request in table.requests:
            check_history(request)
        endings = {steer["id"]: steer for steer in table.final()["longtask"]["steering"]}
        assert endings.keys() == self.steers.keys()
        kept = [entry.sent for entry in table.entries if entry.sent]
        for steer_id, words in self.steers.items():
            steer = endings[steer_id]
            told = [each["event"] for each in wire.notices(table.events) if each.get("id") == steer_id]
            assert [each for each in told if each != "steer_pending"] == [f"steer_{steer['state']}"]
            assert steer["state"] in ("read", "withdrawn", "returned") and steer["text"] == "\n".join(words)
            assert kept.count(wire.user(steer["text"])) == (steer["state"] == "read")
        # A holder that reads on and dies before its record is written leaves the next one to say `resumed` again.
        causes = len(wire.notices(table.events, "waiting")) + len(wire.notices(table.events, "reattached"))
        assert len(wire.notices(table.events, "resumed")) <= self.resumes + causes
        self._assert_a_next_turn_can_build_on_it()

    def _stop_for_good(self):
        table = self.table
        table.amend(holder_choice.asked_to_stop(table.turn, "stopped"))
        for _ in range(5):
            if table.run.phase == "done" and not table.turn.ended:
                table.take_over()
            table.post(inputs.Nudged())
            if table.commit:
                table.land()

    def _assert_a_next_turn_can_build_on_it(self):
        following = Table()
        following.memory.history = transcript.AgentHistory(self.table.entries, following.entries)
        following.payload = following.memory.history.payload({}, "input", (), 2**22, "trim")
        check_history(following.send())
        shown = [entry.shown["id"] for entry in self.table.entries if entry.shown]
        assert len(shown) == len(set(shown))


def test_the_machine_keeps_its_promises_under_every_input(monkeypatch):
    met, handle = set(), table.handle

    def noting(run, event, now):
        met.add(type(event)) if run.phase in table.TABLE[type(event)][0] else None
        return handle(run, event, now)

    monkeypatch.setattr(table, "handle", noting)
    run_state_machine_as_test(World, settings=settings(max_examples=200, stateful_step_count=50))
    assert met == set(table.TABLE) == set(inputs.Input.__subclasses__())
