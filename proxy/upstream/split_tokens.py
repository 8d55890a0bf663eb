"""Takes out a token that an agent spreads over several deltas, by holding back an end that may be its start."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import quote

from proxy.protocol.stitch.segment import event_in
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.upstream.redaction import MARK, Redactor

# Fewer of a token's first characters than this end many words, and are held back only where a word begins.
_HEAD = 4
# An end that is cut off after this much of a token is taken for the token.
_LONGEST_SHOWN = 12
_MAX_ENDS = 256
_PLACE_KEYS = ("type", "content_index", "summary_index", "command_index")
_PASSING = ("ping", "keepalive", "response.output_text.annotation.added")

# An event's name and its data.
Named = tuple[bytes, bytes]


@dataclass
class _End:
    """The end of one streamed text, and how much of it readers have."""

    name: bytes
    event: Json
    field: str | None
    text: str
    shown: int


class SplitTokens:
    """Owns the ends that are held back of one segment's streamed texts."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._ends: dict[tuple[str, str | None], _End] = {}
        # The text of the last delta has such an end, so its next delta must come through `screen`.
        self.is_holding = False
        self._learn()

    def screen(self, events: Iterable[Named]) -> Iterator[Named]:
        """The events, without any credential."""
        if self._tokens != self._redactor.tokens:
            self._learn()
        for name, said in events:
            payload = self._redactor.event(said)
            event = event_in(payload) if self._ends or b'"delta"' in payload else {}
            if self._tokens and isinstance(event.get("delta"), str | dict):
                yield from self._of_delta(name, payload, event)
                continue
            if event.get("type") not in _PASSING:
                yield from self.release()
            yield name, payload

    def release(self) -> Iterator[Named]:
        """Any other event may end a text. If the token goes on after all, its rest is still known."""
        for end in self._ends.values():
            if held := end.text[end.shown :]:
                end.shown = len(end.text)
                text = held if len(end.text) < _LONGEST_SHOWN else MARK
                yield end.name, jsonio.dumps(end.event | {"delta": {end.field: text} if end.field else text})

    def _learn(self) -> None:
        self._tokens = self._redactor.tokens
        forms = {form for each in self._tokens for form in (each, quote(each, safe=""), each.replace("/", "\\/"))}
        self._forms = tuple(forms)
        starts = {re.escape(form[:_HEAD]) for form in forms}
        starts |= {_start_of(form, not_after="[A-Za-z0-9]") for form in forms}
        starts |= {_start_of(rest, not_after=".") for rest in _rests_of(forms)}
        # Finds where a token may begin. A delta without such a place can take the short path.
        self.start = re.compile("|".join(sorted(starts)) or r"\0(?!)", re.DOTALL)

    def _cleaned(self, text: str) -> tuple[str, int]:
        """The text without tokens, and where its end begins if that may yet become one."""
        if self.start.search(text):
            text = self._redactor.text(text, tokens_only=True)
            rests = _rests_of(self._forms)
            text = next((MARK + text[len(rest) :] for rest in rests if text.startswith(rest)), text)
            at = len(text) - max(map(len, self._forms))
            while found := self.start.search(text, at):
                if any(form.startswith(text[found.start() :]) for form in (*self._forms, *rests)):
                    return text, found.start()
                at = found.start() + 1
        return text, len(text)

    def _of_delta(self, name: bytes, payload: bytes, event: Json) -> Iterator[Named]:
        if len(self._ends) > _MAX_ENDS:
            yield from self.release()
            self._ends.clear()
        self.is_holding = False
        said = event["delta"]
        if isinstance(said, str):
            shown: str | Json = self._shown(name, event, None, said)
        else:
            shown = said | {key: self._shown(name, event, key, said[key]) for key in said if isinstance(said[key], str)}
        if shown == said:
            yield name, payload
        elif shown:
            yield name, jsonio.dumps(event | {"delta": shown} | ({"logprobs": []} if "logprobs" in event else {}))

    def _shown(self, name: bytes, event: Json, field: str | None, delta: str) -> str:
        # Some agents give each delta of an item another id.
        place = ascii([name, event.get("output_index", event.get("item_id")), *map(event.get, _PLACE_KEYS)])
        end = self._ends.pop((place, field), None)
        text, safe = self._cleaned(end.text + delta if end else delta)
        shown = end.shown if end and text.startswith(end.text) else 0
        if safe < len(text):
            self.is_holding = True
            bare = {key: value for key, value in event.items() if key != "logprobs"}
            self._ends[place, field] = _End(name, bare, field, text[safe:], max(0, shown - safe))
        return text[shown:safe]


def _rests_of(forms: Iterable[str]) -> list[str]:
    """A delta may also begin with a token less the first characters, which were not held back."""
    return sorted(form[cut:] for form in forms for cut in range(1, _HEAD))


def _start_of(form: str, not_after: str) -> str:
    """Its head, or less of it at a text's end. With a plain character first, a search is many times quicker."""
    first, *others = map(re.escape, form[:_HEAD])
    return f"{first}(?<!{not_after}.)" + "".join(rf"(?:{each}|\Z)" for each in others)
