"""What an invocation is sent."""

import hashlib
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from proxy.agents import sessions
from proxy.agents.durable import interrupts
from proxy.agents.durable.agent_bricks import open_steps
from proxy.agents.durable.log import RECENT_ITEMS, InvocationLog
from proxy.agents.interface import Agent, SegmentRequest, Translator
from proxy.agents.signs import Log, Signs
from proxy.protocol.model.items import (
    APPROVAL_REQUEST,
    APPROVAL_RESPONSE,
    CALL,
    Entry,
    approval_response,
    call_key,
    is_message,
    text_of,
    type_of,
)
from proxy.protocol.stitch.stitcher import Stitcher
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.end_users import end_user_of
from proxy.turn.history.repair import Edit
from proxy.turn.history.transcript import AgentHistory
from proxy.turn.model.inputs import AgentRun
from proxy.turn.model.record import NOBODY, Turn
from proxy.turn.model.run import Abilities
from proxy.turn.rules import held_back

_LOG = Log(
    "a DurableAgentServer",
    lambda route: route.upstream if route.agent == "durable" else route.origin,
    lambda upstream: invocations_url(upstream, f"/{uuid.uuid4()}"),
    "invocation",
)


class Durable(Agent):
    signs = Signs(log=_LOG, can_stop=False)
    keeps_history = True
    # 409 is for an id that it has with another body. The id is this segment's alone, so that run is ours.
    started_statuses = (200, 202, 409)

    def abilities(self, turn: Turn) -> Abilities:
        return Abilities(reattaches=True, knows_repeats=True)

    def opening(self, turn: Turn, last: Turn | None, history: AgentHistory, new_items: int) -> Turn:
        turn = replace(turn, request=replace(turn.request, can_cut=False, fills_deltas=True))
        turn = sessions.following(turn, last, new_items)
        if not turn.agent_session:
            return turn
        # What is held back is stored with the turn, so that no crash can lose it.
        resumption = _resumption(turn, history, sessions.unsent(turn, history, ()))
        if "resume" not in resumption.given:
            return turn
        held_back = [item for item in turn.held_back if item not in resumption.unread] + resumption.unread
        return replace(turn, opens_by_resuming=True, held_back=held_back)

    def headers(self, turn: Turn) -> dict[str, str]:
        """An app with several replicas may keep a session in the memory of one."""
        return {"x-routing-key": _session_of(turn)}

    def request(self, turn: Turn, history: AgentHistory, additions: Sequence[Entry]) -> SegmentRequest:
        route = self.route
        run = _run_of(turn)
        approved: list[str] = []
        if turn.agent_session:
            new = sessions.unsent(turn, history, additions)
            carried = [item for item in held_back.carried_by(turn) if item not in new]
            given, unread, edits, approved = _resumption(turn, history, [*carried, *new])
            if any(item not in turn.held_back for item in unread):
                edits.append(("not_taken", "message"))
        else:
            whole = history.payload({}, "messages", additions, route.max_request_bytes - 512, route.on_overflow)
            items = jsonio.loads(whole.data)["messages"]
            # The templates take only messages from an earlier exchange.
            given = {"messages": [item for item in items if type_of(item) == "message"]}
            edits = whole.edits + [
                ("not_taken", kind) for kind in dict.fromkeys(map(type_of, items)) if kind != "message"
            ]
        given["messages"] = [_as_template_message(item) for item in given["messages"]]
        if actor := _session_of(turn).rpartition("_")[0]:
            given["actor"] = actor
        if custom_inputs := turn.request.body.get("custom_inputs"):
            given["custom_inputs"] = custom_inputs
        if isinstance(custom_inputs, dict) and "model" in custom_inputs:
            given["model"] = custom_inputs["model"]
        value = given["messages"] if len(given) == 1 else given
        body = {"id": run.id, "session_id": run.session, "input": value, "background": True, "stream": True}
        payload = sessions.payload_of(turn, body, route.max_request_bytes, edits, approved)
        return SegmentRequest(invocations_url(route.upstream), payload)

    def translator(self, turn: Turn, stitcher: Stitcher, history: AgentHistory) -> Translator:
        run = _run_of(turn)
        return InvocationLog(
            stitcher, history, run, lambda end: invocations_url(self.route.upstream, f"/{run.id}{end}")
        )


def invocations_url(app: str, ending: str = "") -> str:
    """People paste the app's address, or that of its API."""
    path, mark, query = app.partition("?")
    return f"{path.removesuffix('/invocations').removesuffix('/api')}/api/invocations{ending}{mark}{query}"


def _run_of(turn: Turn) -> AgentRun:
    """Every holder derives the same id, which is what makes a segment safe to send again."""
    return AgentRun(str(uuid.uuid5(uuid.NAMESPACE_OID, f"{turn.id} {turn.segments}")), _session_of(turn))


def _session_of(turn: Turn) -> str:
    """It begins with its actor, since the templates lose a session whose actor changes. Strangers share no memory."""
    if turn.agent_session:
        return turn.agent_session
    session = str(uuid.uuid5(uuid.NAMESPACE_OID, turn.id))
    return session if turn.owner == NOBODY else f"{_actor_of(turn)}_{session}"


def _actor_of(turn: Turn) -> str:
    """Whose memory the agent uses. A choice of model makes nobody another person."""
    body = turn.request.body
    if isinstance(inputs := body.get("custom_inputs"), dict):
        body = body | {"custom_inputs": {key: inputs[key] for key in sorted(inputs) if key != "model"}}
    return hashlib.sha256(jsonio.dumps([turn.owner, end_user_of(replace(turn.request, body=body))])).hexdigest()[:24]


def _awaiting_approval(items: Sequence[Json]) -> list[Json]:
    """The requests that the session is paused on. Anything that it was sent since has ended that pause."""
    waiting: list[Json] = []
    for item in items:
        if type_of(item) == APPROVAL_REQUEST:
            waiting.append(item)
        elif type_of(item) == APPROVAL_RESPONSE or is_message(item, "user"):
            waiting = []
    return waiting


class _Resumption(NamedTuple):
    given: Json
    # Messages that the agent would not read beside the rest.
    unread: list[Json]
    edits: list[Edit]
    approved: list[str]


def _resumption(turn: Turn, history: AgentHistory, new: Sequence[Json]) -> _Resumption:
    """Every request gets a decision, in the terms in which it was asked. One that has no answer is denied."""
    earlier = history.newest(RECENT_ITEMS + turn.unsent_items)[: -turn.unsent_items or None]
    requests = _awaiting_approval(earlier)
    answers = {item.get("approval_request_id"): item for item in new if type_of(item) == APPROVAL_RESPONSE}
    messages = [item for item in new if type_of(item) != APPROVAL_RESPONSE]
    keys = list(map(call_key, requests))
    approved = [key for key in keys if answers.get(key, {}).get("approve") is True]
    edits = [("approval_denied", key) for key in keys if key not in answers]
    if not requests or any(request.get("server_label") != interrupts.LABEL for request in requests):
        decisions = [answers.get(key) or approval_response(key, False) for key in keys]
        return _Resumption({"messages": [*decisions, *messages]}, [], edits, approved)
    # A template that resumes reads no message but the reason for a rejection, which a plain interrupt does not have.
    said = [item for item in messages if is_message(item, "user")]
    has_reason = any(each.get("name") != interrupts.PLAIN and call_key(each) not in approved for each in requests)
    if said and not (has_reason or approved or any(type_of(item) == CALL for item in open_steps(earlier).values())):
        # New input makes a graph drop the step that waits.
        return _Resumption({"messages": messages}, [], edits, approved)
    reasons = [item for item in said if has_reason and sessions.plain_text_of(item)]
    unread = [item for item in messages if type_of(item) == "message" and item not in reasons]
    resume = interrupts.resume_of(requests, approved, "\n\n".join(map(text_of, reasons)))
    given = {"messages": [item for item in messages if item not in unread], "resume": resume}
    return _Resumption(given, unread, edits, approved)


def _as_template_message(item: Json) -> Json:
    text = sessions.plain_text_of(item)
    return item if text is None else {"role": item.get("role", "user"), "content": text}
