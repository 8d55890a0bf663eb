"""JSON that changes no value: orjson where it is exact, the standard library where it is not."""

import json
from typing import Any

import orjson

Json = dict[str, Any]

# orjson reads integers beyond 64 bits as floats, so a long run of digits takes the slow path.
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19
_UNICODE_LINE_BREAKS = [(char.encode(), b"\\u%04x" % ord(char)) for char in "\u2028\u2029\x85"]


class TooDeepError(ValueError):
    pass


class _NotFinite(float):
    """orjson writes NaN as null but refuses a subclass, which sends it down the exact path."""


def _parse_float(text: str) -> float:
    number = float(text)
    return number if number - number == 0 else _NotFinite(number)


def loads(data: bytes) -> Any:
    """Parse `data`, or raise ValueError."""
    if _LONG_NUMBER not in data.translate(_DIGITS_TO_ZERO):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    try:
        return json.loads(data, parse_float=_parse_float, parse_constant=_parse_float)
    except RecursionError:
        raise TooDeepError("the JSON is nested too deeply") from None


def loads_within(data: bytes, depth: int) -> Any:
    """Parse what came from outside. A value nested past `depth` could be read here and then never written."""
    value = loads(data)
    if len(data) > depth and data.count(b"{") + data.count(b"[") > depth and nested_deeper_than(value, depth):
        raise TooDeepError("the JSON is nested too deeply")
    return value


def dumps(value: Any) -> bytes:
    """One line of UTF-8, also for clients that split lines as `str.splitlines` does."""
    try:
        data = orjson.dumps(value)
    except TypeError:
        return json.dumps(value, separators=(",", ":"), default=vars).encode()
    if not data.isascii():
        for raw, escaped in _UNICODE_LINE_BREAKS:
            data = data.replace(raw, escaped)
    return data


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value).decode()


def nested_deeper_than(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return False
        level = [child for each in containers for child in (each.values() if isinstance(each, dict) else each)]
    return True
