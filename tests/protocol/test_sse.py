import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.protocol.wire import sse


def parse(*chunks):
    parser = sse.Parser()
    return [payload for chunk in chunks for payload in parser.feed(chunk)]


@pytest.mark.parametrize(
    ("stream", "payloads"),
    [
        (b"data: {}\n\n", [b"{}"]),
        (b"data:1\r\n\r\ndata: 2\r\rdata: 3\n\n", [b"1", b"2", b"3"]),
        (b"\xef\xbb\xbfdata: 1\n\n", [b"1"]),
        (b": ping\n\nid: 7\nretry: 5\nevent: x\ndata: 1\n\n\n\n", [b"1"]),
        (b"event: ping\ndata: {}\n\ndata: {}\n\n", [b"{}"]),
        (b"data: [1,\ndata: 2]\n\n", [b"[1,\n 2]"]),
        ('data: "a\u2028b\x85c\x0bd"\n\n'.encode(), ['"a\u2028b\x85c\x0bd"'.encode()]),
        (b"data: {} \n", []),
    ],
)
def test_events_are_the_same_whole_and_byte_by_byte(stream, payloads):
    assert parse(stream) == payloads
    assert parse(*(bytes([each]) for each in stream)) == payloads


@given(st.lists(st.sampled_from([b"data: {", b"}", b"\n", b"\r", b"\n\n", b"data: {}\n\n", b":", b"event: ping"])))
def test_the_shortcut_for_a_whole_event_agrees_with_the_long_way(chunks):
    assert parse(*chunks) == parse(*(bytes([each]) for each in b"".join(chunks)))


def test_an_event_has_a_limit_even_without_a_line_end():
    with pytest.raises(sse.EventTooLargeError):
        parse(b"data: ", *[b"x" * 2**20] * 33)


def test_frames_can_be_skipped():
    frames = b"".join(sse.frame(b"%d" % number) for number in range(3))
    assert [sse.payloads_of(sse.skip_frames(frames, count)) for count in (-5, 1, 3)] == [
        [b"0", b"1", b"2"],
        [b"1", b"2"],
        [],
    ]
