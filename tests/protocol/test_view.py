"""The log has everything, and each reader's view decides what it is shown."""

import pytest

from proxy.protocol.wire import jsonio, sse
from proxy.turn.views.encoding import unmarked
from proxy.turn.views.stream import View
from tests.support import wire
from tests.support.stitched import Stitched
from tests.support.wire import added, completed, delta, done, message, message_item

LOOKUP = {"type": "acme_call", "id": "t"}
WORK = [
    *wire.said("Let me look.", "m0"),
    *wire.step(),
    {"type": "response.function_call_arguments.delta", "item_id": "unseen", "delta": "{"},
    added(LOOKUP),
    {"type": "acme.progress", "item_id": "t"},
    done(LOOKUP),
    *wire.said("Up"),
    {"type": "acme.rating", "item_id": "m1", "output_index": 9},
    completed(message_item("Up 4%.")),
    {"type": "error", "message": "boom"},
]
OPTIONS = [
    {},
    {"events": "bare"},
    {"tools_in_stream": False},
    {"failure_text": False},
    {"events": "bare", "tools_in_stream": False, "failure_text": False},
]


def shown(stitched, log, after=-1):
    view = View(stitched.turn.request, after)
    frames = [sse.frame(jsonio.dumps(event)) for event in log if event["sequence_number"] > view.reads_after]
    return [event.data for frame in frames for event in view.show(frame) if event.is_shown]


def numbers(events):
    return [event["sequence_number"] for event in events]


@pytest.mark.parametrize("options", OPTIONS)
def test_the_options_change_nothing_that_is_kept(options):
    stitched = Stitched(**options).play(*WORK)
    plain = Stitched().play(*WORK)
    assert (stitched.log[:-1], stitched.entries) == (plain.log[:-1], plain.entries)
    assert stitched.output.items == plain.output.items
    copied = [jsonio.loads(unmarked(sse.frame(jsonio.dumps(event)))[6:]) for event in stitched.log]
    assert (stitched.events == copied) is View(stitched.turn.request).changes_nothing is (not options)
    assert not any("made_up" in event for event in stitched.events)


@pytest.mark.parametrize("options", OPTIONS)
def test_every_cursor_means_the_same_event_to_a_reader_that_resumes(options):
    stitched = Stitched(**options).play(*WORK)
    stitched.final()
    for cursor in numbers(stitched.events):
        assert shown(stitched, stitched.log, cursor) == stitched.events[cursor + 1 :]


@pytest.mark.parametrize("options", OPTIONS)
def test_a_log_that_is_already_styled_is_shown_as_it_is(options):
    stitched = Stitched(**options).play(*WORK)
    assert shown(stitched, stitched.events) == stitched.events


def test_whatever_names_an_item_follows_it_or_goes_with_it():
    stitched = Stitched(tools_in_stream=False, failure_text=False).play(*WORK)
    assert wire.texts(stitched.final()["output"]) == ["Let me look.", "Up 4%."]
    carried = [event["agent_event"] for event in stitched.events if "agent_event" in event]
    assert carried == [{"type": "acme.rating", "item_id": "m1", "output_index": 1}]
    assert [notice["output_index"] for notice in wire.notices(stitched.events, "item_revised")] == [1]


def test_numbers_jump_with_the_log_and_a_dropped_notice_keeps_its_gap():
    stitched = Stitched(events="bare", notices=False).play(message("One"), wire.checkpoint()).play(message("Two"))
    assert numbers(shown(stitched, stitched.log)) == [0, 1, 3, 4]
    jumped = [event | {"sequence_number": n + 1000 * (n > 3)} for n, event in enumerate(stitched.log)]
    assert numbers(shown(stitched, jumped)) == [0, 1, 1004, 1005]
    assert numbers(shown(stitched, jumped, after=7)) == [1004, 1005]


def test_a_bare_stream_announces_an_item_that_a_later_one_would_overtake():
    stitched = Stitched(events="bare", next_actions=True).play(delta("<next"), *wire.step(), message("<next"))
    stitched.final()
    assert (stitched.events[1]["type"], stitched.events[1]["output_index"]) == ("response.output_item.added", 0)


@pytest.mark.parametrize(("tools_in_stream", "count"), [(True, 3), (False, 1)])
def test_the_suggestions_call_is_a_tool_on_the_stream_and_never_in_the_output(tools_in_stream, count):
    stitched = Stitched(next_actions=True, tools_in_stream=tools_in_stream)
    response = stitched.play(message("Up<next_actions>Why?</next_actions>")).final()
    assert sum(event["type"] == "response.output_item.done" for event in stitched.events) == count
    assert (wire.kinds(response["output"]), response["longtask"]["next_actions"]) == (["assistant"], ["Why?"])


def test_a_long_run_of_frames_is_cut_between_frames():
    frames = [sse.frame(b'"%b"' % (b"x" * size)) for size in (1, 1, 40, 1, 9, 9)]
    runs = [frames[:2], frames[2:3], frames[3:5], frames[5:]]
    assert list(sse.in_slices(b"".join(frames), 30)) == [b"".join(run) for run in runs]
