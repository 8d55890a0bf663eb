"""What an invocation is sent."""

import hashlib
import uuid
from collections.abc import Sequence
from dataclasses import replace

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
        return sessions.following(
            replace(turn, request=replace(turn.request, can_cut=False, fills_deltas=True)), last, new_items
        )

    def headers(self, turn: Turn) -> dict[str, str]:
        """An app with several replicas may keep a session in the memory of one."""
        return {"x-routing-key": _session_of(turn)}

    def request(self, turn: Turn, history: AgentHistory, additions: Sequence[Entry]) -> SegmentRequest:
        route = self.route
        run = _run_of(turn)
        edits: list[Edit] = []
        approved: list[str] = []
        if turn.agent_session:
            new = sessions.unsent(turn, history, additions)
            earlier = history.newest(RECENT_ITEMS + turn.unsent_items)[: -turn.unsent_items or None]
            given = _resuming(earlier, new, edits, approved)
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


def _resuming(earlier: Sequence[Json], new: Sequence[Json], edits: list[Edit], approved: list[str]) -> Json:
    """Every request gets a decision, in the terms in which it was asked. One that has no answer is denied."""
    requests = _awaiting_approval(earlier)
    answers = {item.get("approval_request_id"): item for item in new if type_of(item) == APPROVAL_RESPONSE}
    messages = [item for item in new if type_of(item) != APPROVAL_RESPONSE]
    keys = list(map(call_key, requests))
    approved += [key for key in keys if answers.get(key, {}).get("approve") is True]
    edits += [("approval_denied", key) for key in keys if key not in answers]
    if not requests or any(request.get("server_label") != interrupts.LABEL for request in requests):
        return {"messages": [*(answers.get(key) or approval_response(key, False) for key in keys), *messages]}
    # A template that resumes reads no message but the reason for a rejection, which a plain interrupt does not have.
    reason = "\n\n".join(text_of(item) for item in messages if is_message(item, "user"))
    if reason and all(each.get("name") == interrupts.PLAIN or call_key(each) in approved for each in requests):
        if not approved and not any(type_of(item) == CALL for item in open_steps(earlier).values()):
            # New input makes a graph drop the step that waits.
            return {"messages": messages}
        edits.append(("not_taken", "message"))
    return {"messages": messages, "resume": interrupts.resume_of(requests, approved, reason)}


def _as_template_message(item: Json) -> Json:
    text = sessions.plain_text_of(item)
    return item if text is None else {"role": item.get("role", "user"), "content": text}
