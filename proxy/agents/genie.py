"""A Genie agent. It keeps each conversation itself, and takes one user message at a time."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from urllib.parse import quote

from proxy.agents import sessions
from proxy.agents.interface import Agent, SegmentRequest, Translator, UnfitError
from proxy.agents.signs import Catalog, Signs
from proxy.protocol.model.items import Entry, string_at
from proxy.protocol.stitch.segment import event_in
from proxy.protocol.stitch.stitcher import Stitcher
from proxy.protocol.wire import sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.transcript import AgentHistory
from proxy.turn.model.errors import RequestError
from proxy.turn.model.inputs import AgentRun
from proxy.turn.model.record import Turn
from proxy.turn.model.run import Abilities
from proxy.turn.views.response import endpoint_in

AGENT_ID = re.compile("[0-9a-f]{32}")
SPACES = Catalog(
    "/api/2.0/genie/spaces",
    "spaces",
    lambda each: f"{string_at(each, 'space_id')} ({string_at(each, 'title')})",
    "CAN RUN on the agent",
    ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND"),
)
_ONLY_TEXT = "a Genie agent takes only a user's text, so the input must end in a message with no files"


class Genie(Agent):
    signs = Signs(SPACES)
    keeps_history = True
    busy_statuses = (409,)

    def abilities(self, turn: Turn) -> Abilities:
        return Abilities(can_cancel=True)

    def opening(self, turn: Turn, last: Turn | None, history: AgentHistory, new_items: int) -> Turn:
        if not re.fullmatch(r"[\w-]{1,200}", self._agent_id(turn), re.ASCII):
            raise RequestError("invalid_request", "`model` must be the id of a Genie agent.", "model")
        if last and self._agent_id(last) != self._agent_id(turn):
            last = None
        turn = sessions.following(replace(turn, request=replace(turn.request, fills_deltas=True)), last, new_items)
        if sessions.as_one_message(sessions.unsent(turn, history, ())) is None:
            raise RequestError("invalid_request", f"input: {_ONLY_TEXT}.", "input")
        return turn

    def request(self, turn: Turn, history: AgentHistory, additions: Sequence[Entry]) -> SegmentRequest:
        question = sessions.as_one_message(sessions.unsent(turn, history, additions))
        if question is None:
            raise UnfitError(_ONLY_TEXT)
        message = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": question}]}
        body: Json = {"input": [message]} | ({"conversation_id": turn.agent_session} if turn.agent_session else {})
        payload = sessions.payload_of(turn, body, self.route.max_request_bytes)
        return SegmentRequest(f"{self._url(turn)}/responses", payload)

    def translator(self, turn: Turn, stitcher: Stitcher, history: AgentHistory) -> Translator:
        return _Naming(stitcher, turn.agent_session)

    def cancel_url(self, turn: Turn, run: AgentRun) -> str:
        conversation, response = (quote(each or "", safe="") for each in (run.session, run.id))
        return f"{self._url(turn)}/conversations/{conversation}/responses/{response}/cancel"

    def _agent_id(self, turn: Turn) -> str:
        return self.route.endpoint or endpoint_in(turn.request.path) or string_at(turn.request.body, "model")

    def _url(self, turn: Turn) -> str:
        return f"{self.route.origin}/api/2.0/genie/agents/{quote(self._agent_id(turn), safe='')}"


class _Naming(Translator):
    """The stream needs no translation. It is only watched until it has named the response and its conversation."""

    def __init__(self, stitcher: Stitcher, session: str | None) -> None:
        super().__init__(stitcher)
        self._parser = sse.Parser()
        self._session = session

    def frames(self, chunk: bytes) -> Iterable[bytes]:
        if self.run is None:
            with contextlib.suppress(sse.EventTooLargeError):
                for payload in self._parser.feed(chunk):
                    if isinstance(response := event_in(payload).get("response"), dict):
                        session = string_at(response, "conversation_id") or self._session
                        self.run = self.run or (AgentRun(string_at(response, "id"), session) if session else None)
        return (chunk,)
