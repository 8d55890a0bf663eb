import json

import pytest

from proxy.protocol.wire import jsonio


@pytest.mark.parametrize(
    "text",
    [
        '{"n":18446744073709551616}',
        '{"n":-9223372036854775809}',
        '{"s":"\\ud83d"}',
        '{"s":"\\u0000"}',
        '{"x":NaN,"y":[Infinity,-Infinity]}',
        "[" * 300 + "]" * 300,
    ],
)
def test_values_that_orjson_would_change_or_refuse_survive(text):
    assert jsonio.dumps(jsonio.loads(text.encode())) == text.encode()


def test_unicode_line_breaks_are_escaped():
    text = "é\u2028\u2029\x85"
    line = jsonio.dumps(text).decode()
    assert line.splitlines() == [line] and "é" in line and json.loads(line) == text


def test_nesting_is_counted_in_levels():
    nested = json.loads("[" * 200 + "]" * 200)
    assert not jsonio.nested_deeper_than(nested, 200) and jsonio.nested_deeper_than({"a": nested}, 200)


def test_endless_nesting_is_a_value_error():
    with pytest.raises(jsonio.TooDeepError):
        jsonio.loads(b"[" * 100_000)
