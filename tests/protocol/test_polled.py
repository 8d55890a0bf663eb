"""A run that is streamed up to some event, and polled from there on, by the same holder or by a new one."""

import itertools

import pytest

from proxy.agents import polling
from proxy.agents.interface import Listing
from proxy.protocol.model.output import Output
from proxy.runtime.driver.memory import remembered
from tests.support import wire
from tests.support.stitched import Stitched

# The ids of an item on the stream and in a listing.
NAMES = {
    "kept": lambda at: (f"i{at}", f"i{at}"),
    "all alike": lambda at: ("__fake_id__", "__fake_id__"),
    "too long": lambda at: (f"{at}" * 70, f"{at}" * 70),
    "listed under others": lambda at: (f"i{at}", f"listed{at}"),
}
RUN = [
    wire.message_item("Let me look."),
    *(event["item"] for event in wire.step("c1", "1")),
    wire.message_item("Let me look."),
    *(event["item"] for event in wire.step("c2", "2")),
    wire.message_item("Sales fell."),
]


def events_of(items, is_bare):
    for at, item in enumerate(items):
        place = {} if is_bare else {"output_index": at}
        if item["type"] == "message":
            if not is_bare:
                yield wire.added(item | {"content": []}, **place)
            text = wire.text_of(item)
            yield from (wire.delta(piece, item["id"]) | place for piece in (text[:4], text[4:]))
        yield wire.done(item, **place)


def poll(stitched, status, items):
    for each in polling.frames_of({"status": status, "output": items}):
        if isinstance(each, Listing):
            stitched.take_listing(each.items)
        else:
            stitched.feed(each)


def take_over(stitched):
    """A new holder has the log and the entries, and nothing else."""
    stitched.output = Output()
    for event in stitched.log:
        stitched.output.apply(event)
    stitched.memory = remembered(stitched.turn, stitched.output, [], stitched.entries)
    stitched.segment.take_up(stitched.memory.stitcher, stitched.entries[1:])


@pytest.mark.parametrize("names", NAMES)
@pytest.mark.parametrize("is_bare", [True, False], ids=["bare", "full"])
@pytest.mark.parametrize("takeovers", [0, 2])
def test_every_word_comes_once_wherever_the_stream_is_lost(names, is_bare, takeovers):
    streamed, listed = ([item | {"id": NAMES[names](at)[side]} for at, item in enumerate(RUN)] for side in (0, 1))
    events = list(events_of(streamed, is_bare))
    for cut, stride in itertools.product(range(len(events) + 1), (1, 9)):
        stitched = Stitched().feed(*events[:cut])
        for number, count in enumerate(range(0, len(listed), stride)):
            if number < takeovers:
                take_over(stitched)
            poll(stitched, "in_progress", listed[:count])
        poll(stitched, "completed", listed)
        output = stitched.play().final()["output"]
        assert (wire.kinds(output), wire.texts(output)) == (wire.kinds(RUN), wire.texts(RUN)), (cut, stride)
        assert wire.streamed_text(stitched.events) == "".join(wire.texts(RUN)), (cut, stride)


def test_a_message_with_no_status_may_still_grow():
    stitched = Stitched().feed()
    for status, text in [("in_progress", "Sales"), ("in_progress", "Sales fe"), ("completed", "Sales fell.")]:
        poll(stitched, status, [wire.message_item(text)])
    assert wire.texts(stitched.play().final()["output"]) == [wire.streamed_text(stitched.events)] == ["Sales fell."]


def test_an_item_that_changes_between_polls_is_revised_and_not_repeated():
    stitched = Stitched().feed()
    call, result = RUN[1:3]
    poll(stitched, "in_progress", [wire.message_item("Fell."), call, result])
    poll(stitched, "completed", [wire.message_item("Fell.[1]"), call, result | {"output": "1 row"}])
    output = stitched.play().final()["output"]
    assert (wire.texts(output), [item.get("output") for item in output[1:]]) == (["Fell.[1]"], [None, "1 row"])
    assert wire.streamed_text(stitched.events) == "Fell."


@pytest.mark.parametrize("is_taken_over", [False, True])
@pytest.mark.parametrize(
    ("first", "last", "shown"),
    [
        (["Look.", *RUN[1:3]], ["I look.", *RUN[1:3], "Fell."], ["I look.", "Fell."]),
        ([*RUN[1:3], "Fell."], [*RUN[1:3], "Fell.[1]"], ["Fell.[1]"]),
        # Nothing says that these two are one, and a revision would keep the answer out of the streamed text.
        ([*RUN[1:3], "Working."], [*RUN[1:3], "Fell."], ["Working.", "Fell."]),
    ],
)
def test_words_that_change_with_their_id_are_known_by_where_they_stand(first, last, shown, is_taken_over):
    def listing(items):
        return [
            wire.message_item(each) | {"id": each, "status": "completed"} if isinstance(each, str) else each
            for each in items
        ]

    stitched = Stitched().feed()
    poll(stitched, "in_progress", listing(first))
    if is_taken_over:
        take_over(stitched)
    poll(stitched, "completed", listing(last))
    assert wire.texts(stitched.play().final()["output"]) == shown


def test_half_a_text_that_the_result_does_not_list_is_no_answer():
    stitched = Stitched().feed(*wire.step(), wire.delta("Sales ro"))
    poll(stitched, "completed", RUN[1:3])
    status = stitched.play().final()["longtask"]
    assert (status["answer"], status["failure"]["code"]) == (None, "agent_protocol_error")
