"""A Genie response: its stream, and once that is lost, the items that its conversation lists."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from urllib.parse import quote, urlencode

from proxy.agents import polling
from proxy.agents.interface import BrokenLogError, Fetch, Listing, Translator, frame_of
from proxy.protocol.model import events
from proxy.protocol.model.items import is_item, is_message, string_at, text_of
from proxy.protocol.stitch.segment import event_in
from proxy.protocol.stitch.stitcher import Stitcher
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.transcript import AgentHistory
from proxy.turn.model.inputs import AgentRun


class GenieRun(Translator):
    """Each round of polling lists the run anew, page by page, since any of its items may have changed."""

    def __init__(self, stitcher: Stitcher, history: AgentHistory, session: str | None, url: str) -> None:
        super().__init__(stitcher)
        self._history = history
        self._session = session
        self._url = url
        self._parser = sse.Parser()
        # The stream's last message so far.
        self._last_said: list[Json] = []
        # The id of the user's message that began this run, once it has been found.
        self._question_id = ""
        self._round = _Round("")
        self._is_between_rounds = False
        self._has_ended = False

    def frames(self, chunk: bytes) -> Iterator[bytes]:
        for name, payload in self._parser.events(chunk):
            event = event_in(payload)
            response = event["response"] if isinstance(event.get("response"), dict) else {}
            session = string_at(response, "conversation_id") or self._session
            if self.run is None and response and session:
                self.run = AgentRun(string_at(response, "id"), session)
            item = event["item"] if is_item(event.get("item")) else {}
            if _is_said(item):
                self._last_said = [item]
            if response and event.get("type") in events.TERMINAL_TYPES:
                payload = jsonio.dumps(event | {"response": _judged(response, self._last_said)})
            elif (spaced := _spaced(item)) is not item:
                payload = jsonio.dumps(event | {"item": spaced})
            if not is_message(item, "system"):
                yield frame_of(name, payload)

    def next_fetch(self) -> Fetch:
        assert self.run and self.run.session
        self.needs_fetch = True
        query = urlencode({"order": "asc"} | ({"after": self._round.cursor} if self._round.cursor else {}))
        url = f"{self._url}/conversations/{quote(self.run.session, safe='')}/items?{query}"
        return Fetch(url, is_json=True, pause=self._next_pause() if self._is_between_rounds else 0)

    def json_frames(self, result: Any) -> Iterator[bytes | Listing]:
        assert self.run
        if not (isinstance(result, dict) and isinstance(result.get("data"), list)):
            raise BrokenLogError("the agent's list of items has no `data`")
        self.has_news = True
        listed = self._round
        listed.add_page(result, f"{self.run.id}_input")
        self._is_between_rounds = listed.is_whole
        if not listed.is_whole:
            return
        if listed.question and self._is_ours(listed.question):
            self._question_id = string_at(listed.question, "id")
        self._round = _Round(self._question_id)
        # The status is that of the conversation's last response. Any earlier one has ended.
        status = listed.status_by_items() if listed.is_overtaken else result.get("status")
        if status not in polling.RUNNING and not self._has_ended:
            # The items may have been read a moment before the status, so they are listed once more.
            self._has_ended = True
            self._is_between_rounds = False
        elif self._question_id:
            response = {"id": self.run.id, "conversation_id": self.run.session, "status": status}
            yield from polling.frames_of(_judged(response | {"output": listed.items}, []))
        elif status not in polling.RUNNING:
            raise BrokenLogError("the agent's conversation does not list this question")

    def _is_ours(self, question: Json) -> bool:
        """Only the end of its id is documented, so the conversation's last question is also known by its text."""
        assert self.run
        history = self._history.newest(len(self._history))
        asked = next((text_of(item) for item in reversed(history) if is_message(item, "user")), "")
        return question.get("id") == f"{self.run.id}_input" or text_of(question).strip().endswith(asked.strip())


class _Round:
    """Owns one exchange of a conversation: the one after `question_id`, or else the likeliest to be the run's."""

    def __init__(self, question_id: str) -> None:
        self.cursor = question_id
        self.question: Json | None = None
        self.items: list[Json] = []
        self.is_whole = False
        # Somebody has asked another question since.
        self.is_overtaken = False
        self._is_found = bool(question_id)
        self._size = 0

    def add_page(self, page: Json, likely_id: str) -> None:
        for item in filter(is_item, page["data"]):
            if not is_message(item, "user"):
                self.items.append(item)
                self._size += len(jsonio.dumps(item))
            elif self._is_found:
                self.is_overtaken = True
                break
            else:
                self.question = item
                self.items = []
                self._size = 0
                self._is_found = item.get("id") == likely_id
        if self._size > sse.MAX_EVENT_BYTES:
            raise sse.EventTooLargeError([])
        self.is_whole = self.is_overtaken or not page.get("has_more")
        if not self.is_whole and string_at(page, "last_id") in ("", self.cursor):
            raise BrokenLogError("the agent's list of items has more, and no `last_id` that leads there")
        self.cursor = string_at(page, "last_id")

    def status_by_items(self) -> str:
        return "completed" if self.items and is_message(self.items[-1], "assistant") else "failed"


def _is_said(item: Json) -> bool:
    return is_message(item, "system") or is_message(item, "assistant")


def _spaced(item: Json) -> Json:
    """Each part of a report is a block of Markdown. Clients join parts with nothing, which would break its tables."""
    content = item.get("content")
    if not (is_message(item, "assistant") and isinstance(content, list)):
        return item
    parts = list(content)
    texts = [
        (at, text) for at, part in enumerate(parts) if isinstance(part, dict) and (text := string_at(part, "text"))
    ]
    for (at, text), (_, following) in pairwise(texts):
        line_ends = len(text) - len(text.rstrip("\n")) + len(following) - len(following.lstrip("\n"))
        parts[at] = parts[at] | {"text": text + "\n" * (2 - line_ends)}
    return item | {"content": parts}


def _judged(response: Json, streamed: list[Json]) -> Json:
    """A `system` message is an error. Unless an answer follows it, the run failed for that reason."""
    items = list(filter(is_item, response["output"])) if isinstance(response.get("output"), list) else []
    said = [*streamed, *filter(_is_said, items)]
    if streamed and is_message(streamed[-1], "system"):
        said = streamed
    response = response | {"output": [_spaced(item) for item in items if not is_message(item, "system")]}
    if response.get("status") in polling.RUNNING or not (said and is_message(said[-1], "system")):
        return response
    error = response["error"] if isinstance(response.get("error"), dict) else {}
    return response | {"status": "failed", "error": error | {"message": text_of(said[-1]) or error.get("message")}}
