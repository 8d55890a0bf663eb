"""JSON that changes no value: orjson where it is exact, the standard library where it is not."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import orjson

Json = dict[str, Any]

# orjson reads integers beyond 64 bits as floats, so a long run of digits takes the slow path.
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19
_UNICODE_LINE_BREAKS = [(char.encode(), b"\\u%04x" % ord(char)) for char in "\u2028\u2029\x85"]
# The keys under which an event, a Response or a list has what grows with a turn.
_GROWING = ("response", "output", "data")
_SLICE_BYTES = 256 * 1024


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


def object_in(data: bytes) -> Json:
    """Empty, unless the data is a JSON object."""
    try:
        return value if isinstance(value := loads(data), dict) else {}
    except ValueError:
        return {}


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
        return json.dumps(value, separators=(",", ":"), default=dataclasses.asdict).encode()
    if not data.isascii():
        for raw, escaped in _UNICODE_LINE_BREAKS:
            data = data.replace(raw, escaped)
    return data


def dumps_in_slices(value: Any) -> Iterator[bytes]:
    """As `dumps`, for a value that may hold a whole turn. Only the last slice is short, and no item is split."""
    pieces = []
    size = 0
    for piece in _pieces(value, depth=4):
        pieces.append(piece)
        if (size := size + len(piece)) >= _SLICE_BYTES:
            yield b"".join(pieces)
            pieces = []
            size = 0
    if pieces:
        yield b"".join(pieces)


def _pieces(value: Any, depth: int) -> Iterator[bytes]:
    if depth and type(value) is list and value:
        for number, each in enumerate(value):
            yield b"," if number else b"["
            yield from _pieces(each, depth - 1)
        yield b"]"
    elif depth and type(value) is dict and (key := _growing_key(value)):
        pairs = list(value.items())
        at = list(value).index(key)
        yield dumps({**dict(pairs[:at]), key: 0})[:-2]
        yield from _pieces(value[key], depth - 1)
        yield b"," + dumps(dict(pairs[at + 1 :]))[1:] if pairs[at + 1 :] else b"}"
    else:
        yield dumps(value)


def _growing_key(value: Json) -> str | None:
    for key in _GROWING:
        if (inner := value.get(key)) and type(inner) in (list, dict):
            return key
    return None


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value).decode()


def share_strings(value: Any, twin: Any, depth: int = 4) -> None:
    """Where `value` has the same string in the same place as `twin`, keep only the twin's copy."""
    if type(value) is not type(twin) or type(value) not in (dict, list) or not depth:
        return
    for key in value.keys() & twin.keys() if type(value) is dict else range(min(len(value), len(twin))):
        if type(value[key]) is not str:
            share_strings(value[key], twin[key], depth - 1)
        elif value[key] == twin[key]:
            value[key] = twin[key]


def nested_deeper_than(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return False
        level = [child for each in containers for child in (each.values() if isinstance(each, dict) else each)]
    return True
