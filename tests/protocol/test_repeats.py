import json

from hypothesis import given
from hypothesis import strategies as st

from tests.support import wire
from tests.support.stitched import Stitched

texts = st.text('a"\\é\u2028\n:,}', max_size=4) | st.sampled_from(
    ['","delta":"', "delta", '"sequence_number":7', "\ud83d"]
)
numbers = st.integers(0, 20) | st.sampled_from([-1, 1.5, "2", None])
NAME = b"event: response.output_text.delta\n"


@st.composite
def chunks(draw, numbered, padded, named):
    event = wire.delta(draw(texts), draw(st.sampled_from(["m1", "m1", "m1", "m2", ""])))
    event |= draw(st.sampled_from([{}, {}, {}, {"step": 2}, {"extra": {"delta": "x"}}]))
    if numbered:
        number = {"sequence_number": draw(numbers)}
        nested = {"extra": {"sequence_number": draw(numbers)}}
        event = draw(st.sampled_from([event | number] * 4 + [number | event, nested | event | number, event | nested]))
    if padded:
        padding = {"obfuscation": draw(st.sampled_from(["", "aZ9", "Q", "é", '"', 7]))}
        event = draw(st.sampled_from([event | padding] * 4 + [padding | event, event | {"extra": padding}]))
    if draw(st.booleans()) and "\ud83d" not in event["delta"]:
        whole = wire.frame(b"data: %b\n\n" % json.dumps(event, ensure_ascii=False).encode())
    else:
        whole = wire.frame(event)
    whole = NAME + whole if named else whole
    others = [[whole + whole], [whole[:30], whole[30:]], [b"event: ping\n", whole], [wire.frame(wire.message("x"))]]
    return draw(st.sampled_from([[whole]] * 6 + others))


def play_with_short_cut(pieces, **options):
    stitched, taken = Stitched(**options), 0
    stitched.feed()
    for piece in pieces:
        deltas, rest = stitched.segment.repeat.take(piece) if stitched.segment.repeat else ([], piece)
        for unclosed in deltas:
            assert len(unclosed.decode().splitlines()) == 1
            assert "sequence_number" not in json.loads(unclosed + b"}")
            stitched.append(unclosed + b"}")
        taken += len(deltas)
        if rest:
            stitched.feed(rest)
    return stitched.play(), taken


@given(st.tuples(*[st.booleans()] * 3).flatmap(lambda form: st.lists(chunks(*form), max_size=12)), st.booleans())
def test_the_short_cut_changes_nothing(groups, next_actions):
    pieces = [piece for group in groups for piece in group]
    stitched, _ = play_with_short_cut(pieces, next_actions=next_actions)
    assert stitched.events == Stitched(next_actions=next_actions).play(*pieces).events


def test_every_delta_of_a_message_but_the_first_takes_it():
    stitched, taken = play_with_short_cut([wire.frame(wire.delta(text)) for text in ("One", " é", ' "two"', "")])
    assert (taken, wire.texts(stitched.final()["output"])) == (3, ['One é "two"'])


def test_deltas_that_come_in_one_read_take_it_up_to_the_first_other_event():
    first, *others = [wire.frame(event) for event in (*map(wire.delta, "abc"), wire.call(), wire.delta("d"))]
    stitched, taken = play_with_short_cut([first, b"".join(others)])
    assert (taken, stitched.events) == (2, Stitched().play(first, *others).events)


def test_numbered_deltas_take_it_and_get_the_proxys_numbers():
    deltas = [wire.frame(wire.delta(text) | {"sequence_number": 98 + n}) for n, text in enumerate("abc")]
    stitched, taken = play_with_short_cut(deltas)
    assert (taken, stitched.events) == (2, Stitched().play(*deltas).events)


def test_deltas_as_openais_models_send_them_take_it_and_keep_their_padding():
    events = [wire.delta(text) | {"sequence_number": n, "obfuscation": text * n} for n, text in enumerate("abc")]
    deltas = [NAME + wire.frame(event) for event in events]
    stitched, taken = play_with_short_cut(deltas)
    assert (taken, stitched.events) == (2, Stitched().play(*deltas).events)


def test_text_that_breaks_out_of_its_string_is_no_repeat():
    first = wire.frame(wire.delta("a"))
    stitched, taken = play_with_short_cut([first, first.replace(b'"a"', b'"b", "item_id": "m2"')])
    assert (taken, wire.texts(stitched.final()["output"])) == (0, ["a", "b"])
