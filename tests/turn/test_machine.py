"""The real machine, under every input in any order, with commits that land whenever they like."""

import contextlib
from itertools import count

import pytest
from hypothesis import Phase, settings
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
from proxy.turn.machine import table
from proxy.turn.model import inputs
from proxy.turn.model.errors import RequestError
from proxy.turn.model.run import HOLDING, WATCHED, Abilities
from proxy.turn.rules import approvals, holder_choice, steering
from tests.support import wire
from tests.support.well_formed import TERMINAL, assert_well_formed
from tests.turn.surroundings import Surroundings, history_of, question

ENDINGS = ["checkpoint"] * 3 + ["approval", "two", "approval and checkpoint", "answer", "answer"]
ENDINGS.append("time limit")
AGENTS = [
    Abilities(asks_at_time_limit=True),
    Abilities(can_cancel=True),
    Abilities(reattaches=True, can_cancel=True),
    Abilities(reattaches=True, knows_repeats=True),
]
PLAIN, _, REATTACHING, _ = AGENTS
CAME = inputs.ReadersChanged(True)
LEFT = inputs.ReadersChanged(False)
WORKS = ("agent_works", "step")
STEER = [("steer_or_join", "step"), ("nudge",)]
LOST = ("connection_is_lost", False, None, False)
# An agent, whether the turn is in the background, and the World's rules with their arguments.
WALKS = [
    [PLAIN, True, ("time_passes", 3), ("request_is_ready",), WORKS, *STEER, WORKS, WORKS, *STEER, ("time_passes", 0)],
    [PLAIN, True, ("request_is_ready",), ("agent_refuses", 429, False), ("data_is_refused",)],
    [PLAIN, True, ("steer_or_join", None), ("segment_ends", "checkpoint"), ("taken_by_force", True, True)],
    [PLAIN, True, ("instance_leaves", inputs.Draining), ("instance_leaves", inputs.ShuttingDown)],
    [
        PLAIN, False, ("caller_stops_waiting",), ("owner_shows_up_or_leaves", LEFT),
        ("segment_ends", "checkpoint"), ("readers_are_reported", 1000), ("owner_shows_up_or_leaves", inputs.Polled()),
        ("owner_shows_up_or_leaves", inputs.CredentialOffered()), ("stop", True),
    ],
    [REATTACHING, True, WORKS, *STEER, WORKS, ("cancel_is_answered", True), WORKS, *STEER, ("time_passes", 0),
     ("cancel_is_answered", False), ("log_is_read_again", True), LOST, ("connection_is_lost", False, 404, False)],
    [REATTACHING, True, WORKS, ("taken_by_force", True, True), ("connection_is_lost", False, 403, False)],
    [PLAIN, True, ("store_becomes_slow",), WORKS, ("outage", 61), ("taken_unawares",), ("commit_lands",)],
]  # fmt: skip


def phase_is(*phases):
    return precondition(lambda self: self.around.run.phase in phases)


# What ends a turn waits until it has come some way, or few would.
late = precondition(lambda self: self.steps > self.calm and self.around.run.phase != "done")
held = phase_is(*HOLDING)


class World(RuleBasedStateMachine):
    """The owner changes only the stored record, as from another instance. The holder learns of it later."""

    @initialize(
        recover=st.integers(0, 2),
        request=st.fixed_dictionaries({"background": st.booleans(), "needs_caller": st.booleans()}),
        patient=st.booleans(),
        calm=st.integers(0, 30),
        agent=st.sampled_from(AGENTS),
        has_deadline=st.booleans(),
    )
    def start(self, recover, request, patient, calm, agent, has_deadline):
        options = {"approvals": "hold", "question_tools": ["ask"]}
        route = {"recover": recover, "credential_wait": 400}
        request |= {"can_cut": agent.can_cancel or not agent.reattaches}
        self.around = Surroundings(agent, route, request, patient, has_deadline, **options)
        if not request["background"]:
            self.around.post(CAME)
        self.numbers, self.steps, self.calm = count(), 0, calm
        self.steers = {}
        self.resumes, self.last_commit = 0, None
        self.requests_at_stop = None
        # The positions of the requests that the agent refused, and so may get again.
        self.refused = set()

    # The store

    @precondition(lambda self: self.around.commit)
    @rule()
    def commit_lands(self):
        self.around.land()

    def store_becomes_slow(self):
        self.around.patient = True

    def taken_unawares(self):
        self.around.turn = holder_choice.taken(self.around.turn, "elsewhere")

    @held
    @rule()
    def nudge(self):
        self.around.post(inputs.Nudged())

    @late
    @rule(down_for=st.sampled_from([0.5, 2, 61]))
    def outage(self, down_for):
        if self.around.patient:
            self.around.post(inputs.StoreLost(down_for, "it is down"))

    @late
    @rule()
    def data_is_refused(self):
        around = self.around
        if not around.turn.ended:
            around.post(inputs.DataRefused("it is too large"))
            around.take_over(refused=around.commands[-1].refused)

    # The owner

    @rule(at=st.sampled_from([None, "step"]))
    def steer_or_join(self, at):
        around, word = self.around, f"<{next(self.numbers)}>"
        with contextlib.suppress(RequestError):
            around.turn = steering.offer(around.turn, f"steer{word}", word, at, word, word)
            self.steers.setdefault(steering.with_key(around.turn, word).id, []).append(word)

    @precondition(lambda self: self.steers)
    @rule(back=st.integers(1, 2))
    def withdraw(self, back):
        with contextlib.suppress(RequestError):
            self.around.turn = steering.withdraw(self.around.turn, list(self.steers)[-min(back, len(self.steers))])

    @precondition(lambda self: self.around.turn.pending)
    @rule(which=st.integers(0, 1), yes=st.booleans())
    def answer(self, which, yes):
        around = self.around
        asked = around.turn.pending[which % len(around.turn.pending)]
        with contextlib.suppress(RequestError):
            given = {"approve": yes} if asked.kind == "approval" else {"text": str(yes)}
            change = approvals.answer(around.turn, asked.id, given, around.now)
            if change.turn is around.turn:
                return
            resumes = change.turn.state != around.turn.state
            around.write(change)
            if resumes:
                self.resumes += 1
                around.take_over()

    @late
    @rule(here=st.booleans())
    def stop(self, here):
        if here:
            self.requests_at_stop = len(self.around.requests)
            self.around.post(inputs.StopRequested("stopped"))
        else:
            self.around.turn = holder_choice.asked_to_stop(self.around.turn, "stopped")

    @held
    @rule(event=st.sampled_from([CAME, LEFT, inputs.Polled(), inputs.CredentialOffered()]))
    def owner_shows_up_or_leaves(self, event):
        self.around.post(event)

    @precondition(lambda self: self.around.run.audience.caller_waiting)
    @rule()
    def caller_stops_waiting(self):
        self.around.post(inputs.CallerStoppedWaiting())

    @precondition(lambda self: self.around.run.audience.asking_elsewhere)
    @rule(unseen_for=st.sampled_from([0, 1000]))
    def readers_are_reported(self, unseen_for):
        self.around.post(inputs.ReadersReported(unseen_for))

    # The instance and its clock

    @held
    @rule(seconds=st.sampled_from([0, 1, 3, 31, 300]))
    def time_passes(self, seconds):
        around = self.around
        around.now += seconds
        around.post(inputs.TimerFired(around.progress(seconds)))

    @late
    @rule(event=st.sampled_from([inputs.Draining, inputs.Draining, inputs.ShuttingDown]))
    def instance_leaves(self, event):
        self.around.post(event())

    @late
    @rule(has_credential=st.booleans(), has_route=st.sampled_from([True, True, True, False]))
    def taken_by_force(self, has_credential, has_route):
        around = self.around
        around.post(inputs.Lost())
        # A Stop that the store had not heard of was never confirmed.
        self.requests_at_stop = self.requests_at_stop if around.turn.stop else None
        self._allow_a_repeat_that_the_agent_knows()
        if not around.turn.ended:
            self.requests_at_stop = self.requests_at_stop if has_route else len(around.requests)
            around.take_over(has_credential, has_route=has_route)

    @precondition(lambda self: self.is_free and self.around.turn.waiting_for != "answers")
    @rule()
    def taken_after_a_hand_over(self):
        self.requests_at_stop = None
        self._allow_a_repeat_that_the_agent_knows()
        self.around.take_over()

    def _allow_a_repeat_that_the_agent_knows(self):
        around = self.around
        if around.agent.knows_repeats and around.turn.marked and not around.agent_run:
            self.refused.add(len(around.requests) - 1)

    @property
    def is_free(self):
        return self.around.run.phase == "done" and not self.around.turn.ended and not self.around.turn.holder

    # The agent

    @phase_is("preparing")
    @rule()
    def request_is_ready(self):
        self.around.post(inputs.Prepared())

    @phase_is("sending", "streaming")
    @rule(work=st.sampled_from(["nothing", "message", "step", "call"]))
    def agent_works(self, work):
        name = f"c{next(self.numbers)}"
        events = {"nothing": [], "message": [wire.message("Hi")], "step": wire.step(name), "call": [wire.call(name)]}[
            work
        ]
        if self.around.feed(*events):
            self.around.post(inputs.Progressed(self.around.progress()))

    @phase_is("preparing", "sending", "streaming")
    @rule(ending=st.sampled_from(ENDINGS))
    def segment_ends(self, ending):
        number = next(self.numbers)
        checkpoint, approval = wire.checkpoint(f"continue_{number}"), wire.approval(f"ap{number}")
        events = {
            "checkpoint": [checkpoint],
            "approval": [approval],
            "two": [approval, wire.call(f"q{number}", "ask")],
            "approval and checkpoint": [approval, checkpoint],
            "answer": [wire.message("Done")],
            "time limit": [wire.message("I reached the time limit. Continue or wrap up?")],
        }[ending]
        if self.around.feed(*events):
            self.around.end("stream_ended", complete=True)

    @precondition(lambda self: self.steps > self.calm and self.around.run.phase in ("sending", "streaming"))
    @rule(how=st.sampled_from(["stream_ended", "stream_ended", "overflowed", "unreadable"]))
    def segment_breaks(self, how):
        self.around.end(how, "it broke")

    @precondition(lambda self: self.around.run.phase == "sending" and not self.around.run.audience.caller_waiting)
    @rule(status=st.sampled_from([400, 403, 429, 429, 503]), can_renew=st.booleans())
    def agent_refuses(self, status, can_renew):
        self.refused.add(len(self.around.requests) - 1)
        self.around.end("status", "no", status=status, can_renew=can_renew and status == 403)

    @precondition(lambda self: self.around.agent.reattaches and self.around.run.phase in WATCHED)
    @rule(had_news=st.booleans(), status=st.sampled_from([None, None, None, 503, 403, 404]), is_brief=st.booleans())
    def connection_is_lost(self, had_news, status, is_brief):
        if self.around.run.phase == "reattaching" or self.around.feed():
            self.around.post(inputs.Disconnected("it broke", had_news, status, credential="old"))
        if is_brief:
            self.around.post(inputs.Reattached())

    @phase_is("reattaching")
    @rule(has_restarted=st.booleans())
    def log_is_read_again(self, has_restarted):
        self.around.post(inputs.Reattached())
        if has_restarted:
            self.around.post(inputs.AgentRestarted(self.around.run.attempt.restarts + 1))

    @precondition(lambda self: self.around.cancels)
    @rule(stopped=st.sampled_from([True, True, False, None]))
    def cancel_is_answered(self, stopped):
        self.around.post(inputs.AgentCancelled(self.around.cancels.pop(0), stopped))

    # What must hold

    @invariant()
    def no_request_follows_stop(self):
        self.steps += 1
        assert self.requests_at_stop in (None, len(self.around.requests))

    @invariant()
    def only_a_refused_request_is_sent_again(self):
        run = [str(each) for number, each in enumerate(self.around.requests) if number not in self.refused]
        assert len(run) == len(set(run))

    @invariant()
    def a_request_is_out_only_under_a_stored_mark(self):
        assert self.around.turn.marked or self.around.run.phase not in ("sending", "streaming")

    @invariant()
    def at_most_one_steer_is_pending(self):
        assert [steer.state for steer in self.around.turn.steering].count("pending") <= 1

    @invariant()
    def withdrawn_text_is_never_sent(self):
        withdrawn = [steer.id for steer in self.around.turn.steering if steer.state == "withdrawn"]
        assert not any(word in str(self.around.requests) for each in withdrawn for word in self.steers[each])

    @invariant()
    def a_holder_always_waits_for_something(self):
        around = self.around
        is_owed_an_answer = around.commit or around.cancels or around.run.audience.asking_elsewhere
        assert around.run.phase == "done" or is_owed_an_answer or around.wake.time < float("inf")

    @invariant()
    def no_segment_is_marked_for_nobody(self):
        run = self.around.run
        if run.writing and run.writing is not self.last_commit and run.writing.change.turn.segments > run.turn.segments:
            is_wanted = run.turn.request.background or run.audience.followed or run.audience.asked_after
            assert is_wanted or run.writing.change.turn.planned.reason == "answers"
        self.last_commit = run.writing

    @invariant()
    def a_run_that_can_be_rejoined_is_never_interrupted_by_a_takeover(self):
        around, failure = self.around, self.around.turn.failure
        if failure and around.agent.knows_repeats:
            assert failure.detail != "the instance that ran the segment stopped"

    @invariant()
    def an_end_has_one_hook(self):
        turn = self.around.turn
        ends = [each for each in self.around.news if each.startswith("response.")]
        assert ends == [f"response.{turn.state}"] * turn.ended

    @invariant()
    def every_segment_is_accounted_for(self):
        turn = self.around.turn
        assert len(turn.segment_log) == turn.segments
        assert all(each["outcome"] for each in turn.segment_log[: None if turn.ended else -1])

    @invariant()
    def the_terminal_event_is_the_last(self):
        assert sum(event["type"] in TERMINAL for event in self.around.events) == self.around.turn.ended

    def teardown(self):
        around = getattr(self, "around", None)
        if around is None:
            return
        self._stop_for_good()
        for request in around.requests:
            check_history(request)
        endings = {steer["id"]: steer for steer in assert_well_formed(around.events)["longtask"]["steering"]}
        assert endings.keys() == self.steers.keys()
        kept = [entry.sent for entry in around.entries if entry.sent]
        for steer_id, words in self.steers.items():
            steer = endings[steer_id]
            told = [each["event"] for each in wire.notices(around.events) if each.get("id") == steer_id]
            assert [each for each in told if each != "steer_pending"] == [f"steer_{steer['state']}"]
            assert steer["state"] in ("read", "withdrawn", "returned") and steer["text"] == "\n".join(words)
            assert kept.count(wire.user(steer["text"])) == (steer["state"] == "read")
        # A holder that reads on and dies before its record is written leaves the next one to say `resumed` again.
        causes = len(wire.notices(around.events, "waiting")) + len(wire.notices(around.events, "reattached"))
        assert len(wire.notices(around.events, "resumed")) <= self.resumes + causes
        self._assert_a_next_turn_can_build_on_it()

    def _stop_for_good(self):
        around = self.around
        around.turn = holder_choice.asked_to_stop(around.turn, "stopped")
        for _ in range(5):
            if around.run.phase == "done" and not around.turn.ended:
                around.take_over()
            around.post(inputs.Nudged())
            if around.commit:
                around.land()

    def _assert_a_next_turn_can_build_on_it(self):
        check_history(history_of(self.around.entries, [question()]))
        shown = [entry.shown["id"] for entry in self.around.entries if entry.shown]
        assert len(shown) == len(set(shown))


@pytest.fixture
def steps(monkeypatch):
    """Holds the machine to its tables, and collects each input that it acted on, and each change of phase."""
    seen = set()
    handle = table.handle
    after_rule = []

    def watched(kind, rule, leads_to):
        def apply(run, event):
            before = run.phase
            yield from rule(run, event) or ()
            assert run.phase in (before, *leads_to), (kind, before)
            seen.update([kind, (kind, run.phase)] if run.phase != before else [kind])
            after_rule.append(run.phase)

        return apply

    def checked(run, event, now):
        snapshot = repr((run.phase, run.attempt, run.reconnection, run.cancels, run.credentials, run.audience))
        after, commands = handle(run, event, now)
        assert snapshot == repr((run.phase, run.attempt, run.reconnection, run.cancels, run.credentials, run.audience))
        if after_rule and (phase := after_rule.pop()) != after.phase:
            assert phase in table.MOVES[after.phase], (phase, after.phase)
        return after, commands

    for kind, (phases, apply, leads_to) in table.TABLE.items():
        monkeypatch.setitem(table.TABLE, kind, (phases, watched(kind, apply, leads_to), leads_to))
    monkeypatch.setattr(table, "handle", checked)
    return seen


@pytest.mark.parametrize("examples", [60, pytest.param(1000, marks=[pytest.mark.soak, pytest.mark.timeout(600)])])
def test_the_machine_keeps_its_promises_under_every_input(steps, examples):
    # Shrinking a failure would take minutes.
    chosen = settings(max_examples=examples, stateful_step_count=50, phases=[Phase.generate])
    run_state_machine_as_test(World, settings=chosen)


def test_the_world_can_take_every_step_that_the_table_shows(steps):
    for walk in WALKS:
        world = World()
        agent, background, *moves = walk
        world.start(1, {"background": background, "needs_caller": True}, False, 0, agent, False)
        for name, *arguments in moves:
            getattr(world, name)(*arguments)
        world.teardown()
    shown = {(kind, phase) for kind, (_, _, leads_to) in table.TABLE.items() for phase in leads_to}
    assert steps == shown | set(inputs.Input.__subclasses__())
