"""The `<next_actions>` block with which a message may end."""

import re

TOOL_NAME = "suggest_next_actions"

_OPEN = "<next_actions>"
_CLOSE = "</next_actions>"
_BULLET = re.compile(r"^(?:[-*+•]|\d+[.)])(?:\s+|$)")
_MAX_BLOCK = 16384
_MAX_COUNT = 4
_MAX_LENGTH = 80


def split(text: str) -> tuple[str, list[str] | None]:
    """The text without its final block, and the suggestions; None if it ends in no block."""
    before, opened, rest = text.rpartition(_OPEN)
    block, closed, after = rest.partition(_CLOSE)
    if not opened or not closed or after.strip() or len(block) > _MAX_BLOCK:
        return text, None
    lines = (_BULLET.sub("", line.strip())[:_MAX_LENGTH].rstrip() for line in block.splitlines())
    return before.rstrip(), [line for line in lines if line][:_MAX_COUNT]


class Holdback:
    """Lets streamed text through, except for an end that may yet turn out to be the block."""

    def __init__(self) -> None:
        self.held = ""

    def feed(self, delta: str) -> str:
        text = self.held + delta
        released = text[: _possible_start(text)].rstrip()
        if len(text) - len(released) > 2 * _MAX_BLOCK:
            released = text
        self.held = text[len(released) :]
        return released


def _possible_start(text: str) -> int:
    start = text.rfind(_OPEN)
    if start >= 0 and not text[start:].partition(_CLOSE)[2].strip():
        return start
    start = text.rfind("<")
    return start if start >= 0 and _OPEN.startswith(text[start:]) else len(text)
