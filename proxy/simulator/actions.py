"""The moves that a script is made of, and builders for the events among them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from proxy.simulator.wire import Json


@dataclass(slots=True)
class Send:
    event: Json


@dataclass(slots=True)
class SendItem:
    item: Json
    last: bool = False  # the segment's last item, whose event carries databricks_output
    runs: str | None = None  # the tool run that sending it counts as


@dataclass(slots=True)
class SendCheckpoint:
    step: int


@dataclass(slots=True)
class Pause:
    seconds: float


@dataclass(slots=True)
class HoldPoint:
    name: str


@dataclass(slots=True)
class Fail:
    status: int  # for a client that did not ask for a stream
    code: str
    message: str


class DropConnection:
    pass


class FinishTask:
    pass


Action = Send | SendItem | SendCheckpoint | Pause | HoldPoint | Fail | DropConnection | FinishTask


def message(item_id: str, text: str, citations: list[Json] | None = None) -> Json:
    part: Json = {"type": "output_text", "text": text}
    if citations:
        part["annotations"] = citations
    return {"type": "message", "id": item_id, "role": "assistant", "content": [part]}


def call(item_id: str, call_id: str, tool: str, arguments: Json) -> Json:
    encoded = json.dumps(arguments)
    return {"type": "function_call", "id": item_id, "call_id": call_id, "name": tool, "arguments": encoded}


def result(item_id: str | None, call_id: str, output: str) -> Json:
    item = {"type": "function_call_output", "call_id": call_id, "output": output}
    return item if item_id is None else item | {"id": item_id}


def split_text(text: str, count: int | None = None) -> list[str]:
    """Cut text into words, or into `count` even pieces if it has that many characters."""
    if count is None:
        return re.findall(r"\S+\s*|\s+", text)
    count = min(count, len(text))
    return [text[len(text) * piece // count : len(text) * (piece + 1) // count] for piece in range(count)]


def deltas(item_id: str, pieces: list[str], step: int, seconds_each: float) -> Iterator[Action]:
    for index, piece in enumerate(pieces):
        yield Send({"type": "response.output_text.delta", "item_id": item_id, "delta": piece, "step": step})
        if index == (len(pieces) - 1) // 2:
            yield HoldPoint("text")
        if seconds_each:
            yield Pause(seconds_each)
