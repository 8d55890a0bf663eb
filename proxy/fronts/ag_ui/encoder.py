"""A turn as the events of one run. They are plain JSON, since a model for each word would cost more than the word."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from proxy.fronts.ag_ui.ids import scoped
from proxy.fronts.ag_ui.tools import Tools
from proxy.fronts.ag_ui.writer import DELTA, Writer
from proxy.fronts.interface import Encoder
from proxy.protocol.model import dialect
from proxy.protocol.model.chat_content import BLANK_LINE, links_of
from proxy.protocol.model.items import string_at
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.threads import Reply
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.views import events as turn_events
from proxy.turn.views.encoding import More
from proxy.turn.views.events import Delta, Event, Text
from proxy.turn.views.prose import Prose
from proxy.turn.views.response import error_in


class Run(NamedTuple):
    thread_id: str
    id: str
    replies: Mapping[tuple[str, str], Reply]


class RunEncoder(Encoder):
    ending = b""
    always_streams = True

    def __init__(self, run: Run, turn: Turn) -> None:
        super().__init__(turn)
        self._run = run
        self._out = Writer()
        self._prose = Prose()
        self._tools = Tools(turn, self._out, run.replies)
        self._count = 0
        # The start of a message that may yet turn out to be a hand-off's marker.
        self._unsure: str | None = None
        self._message_id = ""
        # The first bytes of each delta of the open message, and of the open thoughts by their place in the output.
        self._message = b""
        self._thoughts: dict[int, bytes] = {}

    def encode(self, events: Sequence[Event]) -> bytes:
        for event in events:
            for text, opens_paragraph in self._prose.add(event):
                if self._message and not opens_paragraph:
                    self._out.delta(self._message, text)
                elif self._message and isinstance(event, turn_events.MessageEnded) and text == links_of(event.item):
                    # Apps take the last message for the answer, so its citations are no message of their own.
                    self._out.delta(self._message, BLANK_LINE + text)
                else:
                    self._begin_with(text, opens_paragraph)
            if not isinstance(event, Text):
                self._beside_the_text(event)
        return self._out.take()

    def more_like(self, delta: Delta) -> More | None:
        if not (self._message and (deltas := self._prose.deltas_after(delta))):
            return None

        def more(text: bytes, padding: bytes, cursor: int) -> bytes:
            deltas.append(text)
            return DELTA % (self._message, text)

        return more

    def interruption(self, error: RequestError) -> bytes:
        message = f"{error.message} To follow the run again, repeat it with the same runId."
        self._out.of_run("RUN_ERROR", code=error.code, message=message)
        return self._out.take()

    def _beside_the_text(self, event: Event) -> None:
        match event:
            case turn_events.Began():
                self._out.of_run("RUN_STARTED", **self._names(), protocolVersion="1.0")
                ids = {"response_id": self.turn.id, "conversation_id": self.turn.conversation_id}
                self._out.of_run("CUSTOM", name="longtask.turn", value=ids)
                self._tools.tell_replies()
            case turn_events.MessageEnded() | turn_events.Revised() if self._prose.is_at_rest:
                self._end_message()
            case turn_events.Reasoning():
                self._think(event.index, event.text)
            case turn_events.ReasoningEnded():
                self._end_thoughts(event.index, event.item)
            case turn_events.ToolBegan():
                self._tools.began(event.item)
            case turn_events.ToolEnded():
                self._tools.ended(event.item)
            case turn_events.Ended():
                self._end(event.response)
        if isinstance(event, turn_events.Notice) and event.is_shown and event.name:
            self._out.of_run("CUSTOM", name=f"longtask.{event.name}", value=event.news)

    def _begin_with(self, text: str, opens_paragraph: bool) -> None:
        if opens_paragraph:
            self._end_message()
        if self._unsure is None:
            self._count += 1
            self._message_id = scoped(self.turn.id, f"#{self._count}")
        self._unsure = (self._unsure or "") + text
        if not dialect.may_become_marker(self._unsure):
            self._open_message(self._unsure)

    def _open_message(self, text: str) -> None:
        self._unsure = self._tools.last_call = None
        self._out.add("TEXT_MESSAGE_START", messageId=self._message_id, role="assistant")
        self._message = self._out.start_of_deltas("TEXT_MESSAGE_CONTENT", self._message_id)
        self._out.delta(self._message, text)

    def _end_message(self) -> None:
        if self._unsure is not None and (name := dialect.agent_named_by(self._unsure)) is not None:
            self._hand_off(name)
        elif self._unsure is not None:
            self._open_message(self._unsure)
        if self._message:
            self._out.of_run("TEXT_MESSAGE_END", messageId=self._message_id)
        self._message = b""

    def _hand_off(self, name: str) -> None:
        """A marker after a call gives the word to a sub-agent, and the next takes it back."""
        if self._out.sub_agent:
            self._out.add("SUBAGENT_FINISHED")
            self._out.sub_agent = None
        elif self._tools.last_call:
            self._out.sub_agent = self._message_id
            self._out.add("SUBAGENT_STARTED", name=name, parentToolCallId=self._tools.last_call)
        self._unsure = self._tools.last_call = None

    def _think(self, index: int, text: str) -> None:
        if text and index not in self._thoughts:
            message_id = scoped(self.turn.id, f"#r{index}")
            self._out.add("REASONING_START", messageId=message_id)
            self._out.add("REASONING_MESSAGE_START", messageId=message_id, role="reasoning")
            self._thoughts[index] = self._out.start_of_deltas("REASONING_MESSAGE_CONTENT", message_id)
        if text:
            self._out.delta(self._thoughts[index], text)

    def _end_thoughts(self, index: int, item: Json) -> None:
        if index not in self._thoughts:
            parts = (part for key in ("summary", "content") if isinstance(item.get(key), list) for part in item[key])
            self._think(index, BLANK_LINE.join(string_at(part, "text") for part in parts if isinstance(part, dict)))
        if self._thoughts.pop(index, None):
            for kind in ("REASONING_MESSAGE_END", "REASONING_END"):
                self._out.of_run(kind, messageId=scoped(self.turn.id, f"#r{index}"))

    def _end(self, response: Json) -> None:
        self._end_message()
        for index in list(self._thoughts):
            self._end_thoughts(index, {})
        failure = error_in(response)
        outcome = {"type": "cancelled"} if failure else self._tools.outcome_of(response)
        if self._out.sub_agent and failure:
            self._out.add("SUBAGENT_ERROR", code=failure["code"], message=failure["message"])
        elif self._out.sub_agent:
            self._out.add("SUBAGENT_FINISHED", outcome={"type": "suspended" if "interrupts" in outcome else "success"})
        usage = response["usage"]
        tokens = [{f"{kind}Tokens": usage[f"{kind}_tokens"] for kind in ("input", "output", "total")}]
        told = {"usage": tokens, "metadata": {"longtask": response["longtask"]}}
        if failure and response["status"] != "cancelled":
            self._out.of_run("RUN_ERROR", code=failure["code"], message=failure["message"], **told)
        else:
            answer = {"result": text} if (text := response["longtask"]["answer"]) else {}
            self._out.of_run("RUN_FINISHED", **self._names(), outcome=outcome, **answer, **told)

    def _names(self) -> Json:
        return {"threadId": self._run.thread_id, "runId": self._run.id}
