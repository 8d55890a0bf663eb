"""What a Genie agent is sent, and what its refusals mean."""

import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

from proxy.agents import sessions
from proxy.agents.genie.run import GenieRun
from proxy.agents.interface import Agent, SegmentRequest, Translator, UnfitError
from proxy.agents.signs import Catalog, Signs
from proxy.protocol.model.items import Entry, string_at, user_message
from proxy.protocol.stitch.stitcher import Stitcher
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.transcript import AgentHistory
from proxy.turn.model.errors import RequestError
from proxy.turn.model.inputs import AgentRun, SegmentEnded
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
_DISABLED = "Genie's Agent mode API is off in this workspace. A workspace admin turns it on under Previews"


class Genie(Agent):
    signs = Signs(SPACES)
    keeps_history = True

    def abilities(self, turn: Turn) -> Abilities:
        return Abilities(reattaches=True, can_cancel=True)

    def opening(self, turn: Turn, last: Turn | None, history: AgentHistory, new_items: int) -> Turn:
        return sessions.following(replace(turn, request=replace(turn.request, fills_deltas=True)), last, new_items)

    def require_fit(self, turn: Turn, history: AgentHistory) -> None:
        if not re.fullmatch(r"[\w-]{1,200}", self._agent_id(turn), re.ASCII):
            raise RequestError("invalid_request", "`model` must be the id of a Genie agent.", "model")
        if sessions.as_one_message(sessions.unsent(turn, history, ())) is None:
            raise RequestError("invalid_request", f"input: {_ONLY_TEXT}.", "input")

    def request(self, turn: Turn, history: AgentHistory, additions: Sequence[Entry]) -> SegmentRequest:
        question = sessions.as_one_message(sessions.unsent(turn, history, additions))
        if question is None:
            raise UnfitError(_ONLY_TEXT)
        message = user_message([{"type": "input_text", "text": question}])
        body: Json = {"input": [message]} | ({"conversation_id": turn.agent_session} if turn.agent_session else {})
        if (enable_viz := turn.request.body.get("enable_viz")) is not None:
            body["enable_viz"] = enable_viz
        payload = sessions.payload_of(turn, body, self.route.max_request_bytes)
        return SegmentRequest(f"{self._url(turn)}/responses", payload)

    def explain(self, turn: Turn, refusal: SegmentEnded) -> SegmentEnded:
        if "FEATURE_DISABLED" in refusal.detail:
            return SegmentEnded("unfit", f"{_DISABLED} ({refusal.detail})")
        if refusal.status == 404 and turn.agent_session:
            return replace(refusal, how="session_lost")
        return replace(refusal, how="busy") if refusal.status == 409 else refusal

    def translator(self, turn: Turn, stitcher: Stitcher, history: AgentHistory) -> Translator:
        return GenieRun(stitcher, history, turn.agent_session, self._url(turn))

    def cancel_url(self, turn: Turn, run: AgentRun) -> str:
        conversation, response = (quote(each or "", safe="") for each in (run.session, run.id))
        return f"{self._url(turn)}/conversations/{conversation}/responses/{response}/cancel"

    def _agent_id(self, turn: Turn) -> str:
        return self.route.endpoint or endpoint_in(turn.request.path) or string_at(turn.request.body, "model")

    def _url(self, turn: Turn) -> str:
        return f"{self.route.origin}/api/2.0/genie/agents/{quote(self._agent_id(turn), safe='')}"
