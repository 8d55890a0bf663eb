import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.protocol.model.output import Output
from proxy.simulator import check_history
from tests.support import wire
from tests.support.stitched import Stitched
from tests.support.wire import call, checkpoint, delta, done, message, message_item, result, said

ids = st.sampled_from(["a", "b", "x" * 65])
words = st.text("ab é\u2028😀\n", min_size=1, max_size=5)
CITATION = {"type": "url_citation", "url": "https://example.com/a", "title": "A"}


def annotation(item_id):
    return {"type": "response.output_text.annotation.added", "item_id": item_id, "annotation": CITATION}


@st.composite
def work(draw):
    """One piece of an agent's work, between which checkpoints may fall."""
    item_id, pieces = draw(ids), draw(st.lists(words, min_size=1, max_size=3))
    streamed = [delta(piece, item_id) for piece in pieces]
    finished = message("".join(pieces), item_id)
    return draw(
        st.sampled_from(
            [
                [*streamed, finished],
                [*streamed, annotation(item_id), finished],
                [finished],
                wire.step(item_id, pieces[0]),
                [call(item_id), call(item_id), result(item_id, "first"), result(item_id, "second")],
                [done({"type": "unheard_of", "value": pieces})],
            ]
        )
    )


def without_notices(events):
    return [event | {"sequence_number": 0} for event in events[:-1] if event["type"] != "keepalive"]


@given(st.lists(work(), min_size=1, max_size=6), st.sampled_from(["full", "bare"]), st.data())
def test_any_cutting_and_any_checkpoints_give_the_same_stream(pieces, form, data):
    plain = Stitched(events=form).play(*(event for piece in pieces for event in piece))

    stitched, segment = Stitched(events=form), []
    for number, piece in enumerate(pieces):
        segment += piece
        is_last = number == len(pieces) - 1
        if is_last or data.draw(st.booleans()):
            raw = b"".join(map(wire.frame, segment if is_last else [*segment, checkpoint(f"continue_{number}")]))
            raw = raw.replace(b"\n", data.draw(st.sampled_from([b"\n", b"\r\n", b"\r"])))
            cuts = [0, *sorted(data.draw(st.sets(st.integers(0, len(raw)), max_size=20))), len(raw)]
            stitched.play(*(raw[start:end] for start, end in zip(cuts, cuts[1:], strict=False)))  # noqa: RUF007
            segment = []

    assert wire.unphased(stitched.final()["output"]) == wire.unphased(plain.final()["output"])
    assert without_notices(stitched.events) == without_notices(plain.events)
    for history in stitched.requests:
        check_history(history)


@given(st.lists(work(), min_size=1, max_size=4), st.sampled_from(["full", "bare"]))
def test_the_fold_of_the_log_equals_the_holders_output_after_every_event(pieces, form):
    stitched, folded, seen = Stitched(events=form), Output(), 0
    for event in (event for piece in pieces for event in piece):
        stitched.feed(event)
        for logged in stitched.log[seen:]:
            folded.apply(logged)
        seen = len(stitched.log)
        assert folded.snapshot() == stitched.output.snapshot()


def lifecycle(text, item_id, usage):
    address = {"item_id": item_id, "output_index": 0, "content_index": 0}
    part = {"type": "output_text", "text": text}
    return [
        {"type": "response.created", "response": {"id": "resp_agent"}, "sequence_number": 0},
        {"type": "response.in_progress", "response": {"id": "resp_agent", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": message_item("", item_id)},
        {"type": "response.content_part.added", **address, "part": part | {"text": ""}},
        delta(text, item_id) | address,
        {"type": "response.output_text.done", **address, "text": text},
        {"type": "response.content_part.done", **address, "part": part},
        message(text, item_id) | {"output_index": 0},
        {"type": "response.completed", "response": {"output": [message_item(text, item_id)], "usage": usage}},
    ]


@pytest.mark.parametrize("form", ["full", "bare"])
def test_lifecycles_that_each_start_at_index_0_become_one(form):
    usage = {"input_tokens": 2, "total_tokens": 5, "output_tokens_details": {"reasoning_tokens": 1}}
    stitched = Stitched(events=form).play(*lifecycle("one", "m", usage), *lifecycle("two", "m", None), checkpoint())
    response = stitched.play(*lifecycle("three", "m", usage)).final()
    assert wire.texts(response["output"]) == ["one", "two", "three"]
    assert wire.texts(stitched.requests[1]) == ["Why?", "one", "two"]
    assert [event["type"] for event in stitched.events].count("response.content_part.done") == 3
    assert response["usage"] == {
        "input_tokens": 4,
        "output_tokens": 0,
        "total_tokens": 10,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 2},
    }


def test_items_that_only_the_terminal_event_lists_are_shown_once():
    listed = [message_item("streamed", "renamed"), message_item("late", "m2")]
    stitched = Stitched().play(*said("streamed"), {"type": "response.completed", "response": {"output": listed}})
    assert wire.texts(stitched.final()["output"]) == ["streamed", "late"]


def test_bare_makes_up_no_events_and_a_message_without_deltas_gets_none():
    stitched = Stitched(events="bare").play(message("whole", "m0"), *said("hi"), *wire.step())
    middle = [event["type"].removeprefix("response.") for event in stitched.events[1:-1]]
    assert middle == [
        "output_item.done",
        "output_text.delta",
        "output_item.done",
        "output_item.done",
        "output_item.done",
    ]
    assert (stitched.events[2]["output_index"], stitched.events[2]["content_index"]) == (1, 0)


@pytest.mark.parametrize(
    ("finished", "text"),
    [(message("Hi [1]", "m1"), "Hi [1]"), (message("Hi", "other"), "Hi"), (message("Hi!", None), "Hi!")],
)
def test_a_finished_message_closes_the_open_one_and_wins(finished, text):
    assert wire.texts(Stitched().play(delta("Hi"), finished).final()["output"]) == [text]


def test_text_that_is_never_finished_stays_for_clients_and_the_agent():
    stitched = Stitched().play(delta("Half "), delta("done"), checkpoint()).play(message("End", "m2"))
    assert (
        wire.texts(stitched.final()["output"]) == [*wire.texts(stitched.requests[1])[1:], "End"] == ["Half done", "End"]
    )


def test_two_calls_with_one_id_keep_their_own_results_and_go_upstream_as_received():
    sent = [call("c", "one"), call("c", "two"), result("c", "1"), result("c", "2")]
    stitched = Stitched().play(*sent, checkpoint()).play(message("End"))
    first, second, first_result, second_result, _ = stitched.final()["output"]
    assert first["call_id"] == first_result["call_id"] == "c" != second["call_id"] == second_result["call_id"]
    assert stitched.requests[1][1:5] == [event["item"] for event in sent]


def test_a_call_left_open_by_one_segment_does_not_take_the_result_of_the_next():
    response = Stitched().play(call("c"), checkpoint()).play(*wire.step("c")).final()
    assert response["longtask"]["never_returned"] == ["c"]
    assert response["output"][1]["call_id"] == response["output"][2]["call_id"] != "c"


def test_an_approval_that_the_client_answers_keeps_even_a_long_id():
    stitched = Stitched().play(wire.approval("r" * 80))
    assert stitched.events[-1]["response"]["output"][0]["id"] == stitched.turn.pending[0].id == "r" * 80


def test_citations_get_offsets_and_stay_on_a_message_that_omits_them():
    (shown,) = Stitched().play(delta("Hi"), annotation("m1"), message("Hi")).final()["output"]
    assert shown["content"][0]["annotations"] == [CITATION | {"start_index": 0, "end_index": 0}]


@pytest.mark.parametrize(
    "event",
    [
        {"trace_id": "tr-1"},
        {"type": "vendor.progress", "trace_id": "tr-1"},
        {"type": "response.function_call_arguments.delta", "item_id": "unseen", "delta": "{", "trace_id": "tr-1"},
        annotation("m1") | {"trace_id": "tr-1"},
    ],
)
def test_an_event_that_clients_would_raise_on_travels_in_a_keepalive(event):
    stitched = Stitched().play(*said("Hi"), event)
    stitched.final()
    (carrier,) = (each for each in stitched.events if each["type"] == "keepalive")
    assert (carrier["agent_event"], carrier["trace_id"]) == (event, "tr-1")


def test_unknown_fields_pass_and_the_last_side_outputs_are_kept():
    first = done(message_item("a") | {"mood": "calm"}, error=None, step=3, custom_outputs={"n": 1})
    stitched = Stitched().play(first, checkpoint(databricks_output={"id": "r1"}))
    response = stitched.play(done(message_item("b"), databricks_output={"id": "r2"})).final()
    assert (response["output"][0]["mood"], stitched.events[2]["step"], stitched.events[2]["id"]) == (
        "calm",
        3,
        "resp_1",
    )
    assert (response["custom_outputs"], response["databricks_output"]) == ({"n": 1}, {"id": "r2"})
    assert wire.notices(stitched.events, "continued")[0]["databricks_output"] == {"id": "r1"}


def test_streamed_reasoning_and_arguments_get_their_addresses():
    summary = {"type": "response.reasoning_summary_text.delta", "item_id": "r", "delta": "Think"}
    thought = {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Think"}], "content": None}
    opened = {"type": "response.output_item.added", "item": call("c", arguments="")["item"], "output_index": 0}
    arguments = {"type": "response.function_call_arguments.delta", "item_id": "c", "output_index": 0, "delta": "{}"}
    stitched = Stitched().play(summary, done(thought), opened, arguments, *wire.step("c"))
    assert wire.kinds(stitched.final()["output"]) == ["reasoning", "function_call", "function_call_output"]
    types = [event["type"] for event in stitched.events]
    assert "response.reasoning_summary_part.added" in types and "response.reasoning_summary_part.done" in types
    assert stitched.events[types.index(arguments["type"])]["output_index"] == 1


def test_a_user_message_from_the_agent_is_history_but_no_item():
    stitched = Stitched().play(done({"type": "message", **wire.user("Injected")}), checkpoint()).play(message("End"))
    assert wire.texts(stitched.final()["output"]) == ["End"] and "Injected" in wire.texts(stitched.requests[1])


junk = st.recursive(
    st.none() | st.integers(-1, 2) | st.sampled_from(["", "a", "message", "output_text", "function_call", "reasoning"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "id", "call_id", "content", "text", "output", "summary", "status"]), inner
        )
    ),
    max_leaves=6,
)
odd_events = st.fixed_dictionaries(
    {"type": st.sampled_from([event["type"] for event in [*lifecycle("", "", None), annotation("")]])},
    optional=dict.fromkeys(["item", "item_id", "delta", "part", "annotation", "content_index", "response"], junk),
)


@given(st.lists(odd_events | junk | st.sampled_from([delta("a", "a"), call("a")]), max_size=8))
def test_events_of_any_shape_leave_the_stream_well_formed(events):
    assert Stitched().play(*events, message("End", "last")).final()["status"] in ("completed", "incomplete")


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([], True),
        ([delta("a")], False),
        ([call()], False),
        (wire.step(), True),
        ([*wire.step(), b'data: {"ty'], False),
        (wire.step(output="Handed off to: sales"), False),
        ([*wire.step(), message("<name>sales</name>"), message("Sold")], False),
        ([*wire.step(), message("<name>sales</name>"), message("Sold"), message("<name>boss</name>")], True),
        ([*wire.step(), checkpoint()], False),
    ],
)
def test_between_steps(events, expected):
    stitched = Stitched()
    stitched.feed(*events)
    assert stitched.segment.between_steps is expected


def test_a_finished_message_keeps_its_text_and_none_of_its_deltas():
    stitched = Stitched().feed(delta("One "), delta("two"))
    [draft] = stitched.output.drafts.values()
    stitched.feed(message("One two"))
    assert (wire.texts(stitched.output.items), draft.parts) == (["One two"], {})
