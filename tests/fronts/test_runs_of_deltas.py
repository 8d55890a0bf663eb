"""A run of deltas skips the view, and each front writes the same as without that short cut."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.fronts.ag_ui.encoder import Run, RunEncoder
from proxy.fronts.chat.encoder import ChatEncoder
from proxy.fronts.responses.encoder import ResponsesEncoder
from proxy.fronts.socket.lane import LaneEncoder
from proxy.protocol.wire import jsonio, sse
from proxy.turn.views.encoding import encoding
from proxy.turn.views.stream import View
from tests.support import wire
from tests.support.stitched import Stitched

FRONTS = {
    "responses": ResponsesEncoder,
    "chat": lambda turn: ChatEncoder(turn, with_usage=False),
    "socket": lambda turn: LaneEncoder(turn, "a"),
    "ag-ui": lambda turn: RunEncoder(Run("thread", "run", {}), turn),
}
OPTIONS = [{"tool_items": "hosted"}, {"tool_items": "hosted", "answer_only": True}, {"events": "bare"}]
words = st.sampled_from(["Up", " 4%", " ", "", "é\u2028", '"\n', "\ud83d", "<name>", "x</name>", '"delta":"'])
extras = st.sampled_from([{}] * 4 + [{"obfuscation": "aZ"}, {"extra": {"delta": "x"}}, {"stream_id": "b"}])
runs = st.builds(
    lambda texts, item_id, extra: [wire.delta(text, item_id) | extra for text in texts],
    st.lists(words, max_size=6),
    st.sampled_from(["m1", "m2"]),
    extras,
)
others = st.sampled_from([[wire.message("Up 4%", "m1")], [wire.message("<name>x</name>", "m2")], list(wire.step())])


def frames_of(log):
    """As the log has a delta that repeats the last one's form: with its text and its padding at the end."""
    for event in log:
        last = {key: event[key] for key in ("delta", "obfuscation", "sequence_number") if key in event}
        yield sse.frame(jsonio.dumps({key: event[key] for key in event if key not in last} | last))


def count_shown(view):
    shown, show = [], view.show
    view.show = lambda frames: shown.extend(events := show(frames)) or events
    return shown


@given(st.lists(runs | runs | others, max_size=5), st.sampled_from(OPTIONS), st.integers(1, 4), st.integers(-1, 6))
def test_the_short_cut_changes_no_byte(groups, options, at_once, after):
    stitched = Stitched(**options).play(*(event for group in groups for event in group))
    frames, turn = list(frames_of(stitched.log)), stitched.turn
    for name, encoder_of in FRONTS.items():
        cursor = after if name == "responses" else -1
        encode = encoding(View(turn.request, cursor), encoder_of(turn))
        written = [encode(b"".join(frames[first : first + at_once])) for first in range(0, len(frames), at_once)]
        assert b"".join(written) == encoder_of(turn).encode(View(turn.request, cursor).show(b"".join(frames)))


@pytest.mark.parametrize("front", FRONTS)
def test_only_the_first_deltas_of_a_message_are_parsed(front):
    stitched = Stitched(tool_items="hosted").play(*map(wire.delta, ["Sales", " fell", " by", " 4%"]))
    view = View(stitched.turn.request)
    parsed = count_shown(view)
    encode = encoding(view, FRONTS[front](stitched.turn))
    written = b"".join(map(encode, frames_of(stitched.log)))
    assert [event.data["delta"] for event in parsed if "delta" in event.data] == ["Sales", " fell"]
    assert json.dumps(" 4%").encode() in written
