"""A turn's messages as one text that only grows, for a client that cannot take anything back."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.protocol.model.chat_content import links_of, words_of
from proxy.protocol.model.items import is_message
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.turn.views.events import Delta, Event, MessageBegan, MessageEnded, Revised, Text


class Piece(NamedTuple):
    text: str
    opens_paragraph: bool


@dataclass(slots=True)
class _Message:
    # Bytes are a JSON string, which is read only when the message ends.
    deltas: list[str | bytes] = field(default_factory=list)
    finished: Json | None = None


class Prose:
    """Messages may stream side by side, so each waits here until those before it are finished."""

    def __init__(self) -> None:
        # By their place in the output. Only the first open one is being written.
        self._open: dict[int, _Message] = {}
        self._written: dict[int, Json] = {}
        # The message whose words the text ends with.
        self._last_index: int | None = None

    @property
    def is_at_rest(self) -> bool:
        """Whether the text ends with a finished message."""
        return self._last_index not in self._open

    def add(self, event: Event) -> list[Piece]:
        if isinstance(event, Text):
            return self._add_delta(event.index, event.text)
        if isinstance(event, MessageBegan):
            self._open[event.index] = _Message()
        elif isinstance(event, MessageEnded) or (isinstance(event, Revised) and event.index in self._open):
            self._open.setdefault(event.index, _Message()).finished = event.item
            return list(self._close_finished())
        elif isinstance(event, Revised) and (before := self._written.get(event.index)):
            return list(self._finish(event.index, event.item, words_of(before), links_of(before)))
        return []

    def deltas_after(self, delta: Delta) -> list[str | bytes] | None:
        """If more of this message would be written just as it comes, the list that each piece must be added to."""
        is_written = isinstance(delta, Text) and delta.index == self._last_index == next(iter(self._open))
        return self._open[delta.index].deltas if is_written else None

    def _add_delta(self, index: int, text: str) -> list[Piece]:
        deltas = (self._open.get(index) or self._open.setdefault(index, _Message())).deltas
        if not (text := text if deltas else text.lstrip()):
            return []
        deltas.append(text)
        return [self._words(index, text)] if index == next(iter(self._open)) else []

    def _close_finished(self) -> Iterator[Piece]:
        for position, (index, message) in enumerate(list(self._open.items())):
            streamed = "".join(each if isinstance(each, str) else jsonio.loads(each) for each in message.deltas)
            if position and streamed:
                yield self._words(index, streamed)
            if message.finished is None:
                return
            del self._open[index]
            if is_message(message.finished, "assistant"):
                yield from self._finish(index, message.finished, streamed, "")

    def _finish(self, index: int, item: Json, old_words: str, old_links: str) -> Iterator[Piece]:
        words = words_of(item)
        self._written[index] = item
        if words.rstrip() != old_words.rstrip() and not (index == self._last_index and words.startswith(old_words)):
            # The later text wins, as when a guardrail replaced it, so it is given whole.
            self._last_index = None
            old_words = ""
        if rest := words[len(old_words) :]:
            yield self._words(index, rest)
        if (links := links_of(item)) not in old_links:
            self._last_index = None
            yield Piece(links, opens_paragraph=True)

    def _words(self, index: int, text: str) -> Piece:
        piece = Piece(text, index != self._last_index)
        self._last_index = index
        return piece
