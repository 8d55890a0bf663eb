import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.protocol.model import suggestions
from tests.support import wire
from tests.support.stitched import Stitched

BLOCK = "\n\n<next_actions>\n- One\n2. Two\n</next_actions>\n"


def streamed(text, cuts):
    edges = [0, *sorted({cut % (len(text) + 1) for cut in cuts}), len(text)]
    deltas = [wire.delta(text[start:end]) for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    stitched = Stitched(next_actions=True).play(*deltas, wire.message(text))
    response = stitched.final()
    assert wire.texts(response["output"]) == [wire.streamed_text(stitched.events)]
    return wire.streamed_text(stitched.events), response["longtask"]["next_actions"]


cuts = st.lists(st.integers(0, 200), max_size=30)
lookalikes = st.lists(st.sampled_from(["a", " ", "\n", "<", "<next", "<next_actions>", "</next_actions>"]), max_size=8)


@given(lookalikes.map("".join), cuts)
def test_the_block_never_shows_wherever_the_deltas_cut_it(before, cuts):
    assert streamed(f"{before}.{BLOCK}", cuts) == (f"{before}.", ["One", "Two"])


@given(lookalikes.map("".join), st.sampled_from(["x", "x \n", "<next_act", "<next_actions>\n- One"]), cuts)
def test_text_that_only_looks_like_the_block_is_released_whole(before, ending, cuts):
    assert streamed(before + ending, cuts) == (before + ending, [])


def test_bullets_go_and_four_lines_of_80_characters_stay():
    lines = ["* " + "x" * 100, "", "• Two", "3) Three", "2026 plan", "- Five"]
    found = suggestions.split("Text <next_actions>" + "\n".join(lines) + "</next_actions>")
    assert found == ("Text", ["x" * 80, "Two", "Three", "2026 plan"])


def test_suggestions_come_from_the_finished_message():
    finished = "Hi<next_actions>Checked</next_actions>"
    stitched = Stitched(next_actions=True).play(
        wire.delta("Hi<next_actions>Unchecked</next_actions>"), wire.message(finished)
    )
    assert stitched.final()["longtask"]["next_actions"] == ["Checked"] and "Unchecked" not in str(stitched.events)


def test_held_text_is_released_when_the_turn_breaks():
    stitched = Stitched(next_actions=True, failure_text=False)
    stitched.feed(wire.delta("Hi <next_actions>One"))
    stitched.cut()
    assert wire.streamed_text(stitched.events) == wire.texts(stitched.final()["output"])[0] == "Hi <next_actions>One"


@pytest.mark.parametrize("filler", [" ", "x"])
def test_no_more_than_a_bounded_end_is_held(filler):
    holdback = suggestions.Holdback()
    for piece in ["<next_actions>", *[filler * 1000] * 100]:
        holdback.feed(piece)
    assert len(holdback.held) < 40_000


def test_without_the_setting_the_block_is_text():
    assert wire.texts(Stitched().play(*wire.said(BLOCK)).final()["output"]) == [BLOCK]
