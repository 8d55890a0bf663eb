"""Steer, join, withdraw, answer, Stop, checkpoint, failure and end, in any order."""

import contextlib
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from proxy.simulator import check_history
from proxy.turn import approvals, holding, moves, steering
from proxy.turn.errors import RequestError
from proxy.turn.failures import Failure
from tests.support import wire
from tests.support.table import Table
from tests.support.well_formed import TERMINAL


def in_flight(machine):
    return machine.table.segment is not None


def unanswered(machine):
    return in_flight(machine) and not machine.table.accepted


class TurnMachine(RuleBasedStateMachine):
    """The owner's rules change only the record, as they do from another instance. The holder learns of it later."""

    @initialize(recover=st.integers(0, 2), form=st.sampled_from(["full", "bare"]))
    def start(self, recover, form):
        self.table = Table(recover=recover, approvals="hold", question_tools=["ask"], events=form)
        self.numbers = count()
        self.steers = {}
        self.pauses = self.resumes = 0
        self.requests_at_stop = None
        self.table.send()

    def go_on(self, outcome=None):
        table = self.table
        table.advance(outcome)
        if table.turn.marked:
            check_history(table.send())
        elif table.turn.waiting_for == "answers":
            self.pauses += 1

    @rule(at=st.sampled_from([None, "step"]))
    def steer_or_join(self, at):
        word = f"<{next(self.numbers)}>"
        with contextlib.suppress(RequestError):
            self.table.turn = steering.offer(self.table.turn, f"steer{word}", word, at, word, word)
            self.steers.setdefault(steering.with_key(self.table.turn, word).id, []).append(word)

    @precondition(lambda self: self.steers)
    @rule(back=st.integers(1, 2))
    def withdraw(self, back):
        with contextlib.suppress(RequestError):
            self.table.turn = steering.withdraw(self.table.turn, list(self.steers)[-min(back, len(self.steers))])

    @precondition(lambda self: self.table.turn.pending)
    @rule(which=st.integers(0, 1), yes=st.booleans())
    def answer(self, which, yes):
        table = self.table
        ask = table.turn.pending[which % len(table.turn.pending)]
        with contextlib.suppress(RequestError):
            given = {"approve": yes} if ask.kind == "approval" else {"text": str(yes)}
            change = approvals.answer(table.turn, ask.id, given, 1)
            resumes = change.turn.state != table.turn.state
            table.take(change)
            if resumes:
                self.resumes += 1
                table.turn = holding.taken(table.turn, "here")
                self.go_on()

    @precondition(lambda self: len(self.table.events) > 12 and not self.table.turn.ended)
    @rule()
    def stop(self):
        self.table.turn = holding.asked_to_stop(self.table.turn, "stopped")
        self.requests_at_stop = self.requests_at_stop or len(self.table.requests)

    @precondition(lambda self: not self.table.turn.ended)
    @rule()
    def holder_looks_at_the_record(self):
        table = self.table
        if in_flight(self):
            table.take(moves.sync(table.turn, table.facts))
            steer = steering.in_state(table.turn, "pending")
            if table.turn.stop:
                self.go_on(table.close("broken", failure=Failure("cancelled", "stopped")))
            elif steer and steer.at == "step" and table.accepted and table.segment.between_steps:
                self.go_on(table.close("cut"))
        elif table.turn.stop or table.turn.holder:
            self.go_on()

    @precondition(in_flight)
    @rule(events=st.sampled_from([[], [wire.delta("Half")], wire.said("Hi"), wire.step(), [wire.call("open")]]))
    def agent_works(self, events):
        self.table.feed(*events)

    @precondition(in_flight)
    @rule(ending=st.sampled_from(["checkpoint"] * 3 + ["approval", "two", "approval and checkpoint", "answer"]))
    def segment_ends(self, ending):
        number = next(self.numbers)
        checkpoint, approval = wire.checkpoint(f"continue_{number}"), wire.approval(f"ap{number}")
        events = {
            "checkpoint": [checkpoint],
            "approval": [approval],
            "two": [approval, wire.call("q", "ask")],
            "approval and checkpoint": [approval, checkpoint],
            "answer": wire.said("Done", "end"),
        }[ending]
        self.table.feed(*events, wire.DONE)
        self.go_on(self.table.close("complete"))

    @precondition(lambda self: in_flight(self) and len(self.table.events) > 8)
    @rule(code=st.sampled_from(["agent_timeout", "agent_timeout", "agent_error"]))
    def segment_breaks(self, code):
        self.go_on(self.table.close("broken", failure=Failure(code, "broke")))

    @precondition(lambda self: unanswered(self) and self.table.turn.segments > 1)
    @rule()
    def agent_answers_400(self):
        self.go_on(self.table.close("refused", failure=Failure("agent_request_rejected", "no"), status=400))

    @precondition(unanswered)
    @rule()
    def agent_answers_429(self):
        table = self.table
        outcome = table.close("refused", failure=Failure("agent_rate_limited", "later"), status=429)
        table.take(moves.postpone(table.turn, outcome, 1, "", table.facts))
        refused = table.requests[-1]
        self.go_on()
        assert table.turn.ended or table.requests[-1] == refused

    @invariant()
    def no_request_follows_stop(self):
        assert self.requests_at_stop in (None, len(self.table.requests))

    @invariant()
    def at_most_one_steer_is_pending(self):
        assert [steer.state for steer in self.table.turn.steering].count("pending") <= 1

    @invariant()
    def withdrawn_text_is_never_sent(self):
        withdrawn = [steer.id for steer in self.table.turn.steering if steer.state == "withdrawn"]
        assert not any(word in str(self.table.requests) for each in withdrawn for word in self.steers[each])

    @invariant()
    def each_pause_is_resumed_once(self):
        assert self.pauses - self.resumes in ((1,) if self.table.turn.waiting_for == "answers" else (0, 1))
        assert len(wire.notices(self.table.events, "resumed")) <= self.resumes

    @invariant()
    def the_terminal_event_is_the_last(self):
        assert sum(event["type"] in TERMINAL for event in self.table.events) == self.table.turn.ended

    def teardown(self):
        table = getattr(self, "table", None)
        if table is None:
            return
        if not table.turn.ended:
            self.stop()
            self.holder_looks_at_the_record()
        endings = {steer["id"]: steer for steer in table.final()["longtask"]["steering"]}
        assert endings.keys() == self.steers.keys()
        kept = [entry.sent for entry in table.entries if entry.sent]
        for steer_id, words in self.steers.items():
            steer = endings[steer_id]
            told = [each["event"] for each in wire.notices(table.events) if each.get("id") == steer_id]
            assert [each for each in told if each != "steer_pending"] == [f"steer_{steer['state']}"]
            assert steer["state"] in ("read", "withdrawn", "returned") and steer["text"] == "\n".join(words)
            assert kept.count(wire.user(steer["text"])) == (steer["state"] == "read")
        self._assert_a_next_turn_can_build_on_it()

    def _assert_a_next_turn_can_build_on_it(self):
        following = Table()
        following.history = type(following.history)(self.table.entries, following.entries)
        check_history(following.send())
        shown = [entry.shown["id"] for entry in self.table.entries if entry.shown]
        assert len(shown) == len(set(shown))


TestTurnMachine = TurnMachine.TestCase
TestTurnMachine.settings = settings(max_examples=300, stateful_step_count=30)
