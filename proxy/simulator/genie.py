"""A Genie agent, which keeps each conversation's history itself."""

import uuid
from dataclasses import dataclass

from aiohttp import web
from cachetools import LRUCache

from proxy.simulator.admission import Admission
from proxy.simulator.genie_dialect import GenieDialect
from proxy.simulator.options import parse_options
from proxy.simulator.runs import Run, Runs, no_such_response
from proxy.simulator.wire import Invalid, Json, Refusal, encode, json_reply, read_object

_AGENT = "/api/2.0/genie/agents/{agent}"
_KEYS = ("input", "conversation_id", "stream", "model", "enable_viz", "custom_inputs")
_PAGE = 100
_CONVERSATIONS_BYTES = 128 * 2**20
_USUAL_RUN_BYTES = 32_768
_AGENTS_KEPT = 10_000
_SCENARIOS_THAT_ASK = ("approval", "question", "time_limit")


@dataclass
class _Conversation:
    """`earlier` is what it lists ahead of its last run's output. That run holds all of the script's history."""

    earlier: list[Json]
    run: Run

    @property
    def items(self) -> list[Json]:
        return [*self.earlier, *self.run.dialect.response["output"]]


class Genie:
    """Owns the conversations, and the options that were set for each agent id."""

    def __init__(self, admission: Admission, runs: Runs) -> None:
        self.admission = admission
        self.runs = runs
        # By agent and conversation.
        self._conversations = LRUCache[tuple[str, str], _Conversation](_CONVERSATIONS_BYTES, _size)
        self._options = LRUCache[str, Json](_AGENTS_KEPT)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post(_AGENT + "/responses", self._respond),
            web.post(_AGENT + "/conversations/{conversation}/responses/{id}/cancel", self._cancel),
            web.get(_AGENT + "/conversations/{conversation}/items", self._list),
            web.post("/simulator/genie/{agent}", self._set_options),
            web.delete("/simulator/genie/{agent}", self._forget),
        ]

    async def _set_options(self, request: web.Request) -> web.Response:
        given = await read_object(request)
        parse_options(given)
        self._options[request.match_info["agent"]] = {"simulator": given}
        return json_reply({})

    async def _forget(self, request: web.Request) -> web.Response:
        for key in [key for key in self._conversations if key[0] == request.match_info["agent"]]:
            del self._conversations[key]
        return json_reply({})

    async def _respond(self, request: web.Request) -> web.StreamResponse:
        body = await read_object(request)
        agent = request.match_info["agent"]
        conversation_id = body.get("conversation_id", uuid.uuid4().hex)
        earlier = self._conversations.get((agent, str(conversation_id)))
        history = earlier.run.segment.items + earlier.run.dialect.history if earlier else []
        options = {"custom_inputs": body.get("custom_inputs") or self._options.get(agent)}
        with self.admission.receiving(request, {"input": history or body.get("input"), **options}) as (record, user):
            question = _question(body)
            if "conversation_id" in body and _of_user(earlier, user).run.running:
                raise Refusal("A response is already being generated in this conversation.", 409, "RESOURCE_CONFLICT")
            # The history is not checked: a cancelled call may stay without a result.
            segment = self.admission.admit([*history, question], options, record, user)
            if segment.scenario.name in _SCENARIOS_THAT_ASK:
                raise Invalid(f"A Genie agent has no {segment.scenario.name} scenario.")
            dialect = GenieDialect(segment.items, model="genie-agent", conversation_id=conversation_id)
            run = Run(segment, dialect)
            self.runs.start(run)
        asked = body["input"][0] | {"id": f"{run.id}_input"}
        self._conversations[agent, conversation_id] = _Conversation([*(earlier.items if earlier else ()), asked], run)
        return await run.serve(request)

    async def _list(self, request: web.Request) -> web.Response:
        known = self._conversations.get((request.match_info["agent"], request.match_info["conversation"]))
        conversation = _of_user(known, self.admission.workspace.authenticate(request))
        order = request.query.get("order", "asc")
        limit = request.query.get("limit", str(_PAGE))
        if order not in ("asc", "desc") or limit not in map(str, range(1, _PAGE + 1)):
            raise Invalid(f"'order' must be asc or desc, and 'limit' from 1 to {_PAGE}.")
        items = conversation.items[:: 1 if order == "asc" else -1]
        ids = [None, *(item["id"] for item in items)]
        if request.query.get("after") not in ids:
            raise Invalid("'after' must be the id of an item of this conversation.")
        rest = items[ids.index(request.query.get("after")) :]
        page = rest[: int(limit)]
        ends = {"first_id": page[0]["id"] if page else None, "last_id": page[-1]["id"] if page else None}
        status = conversation.run.dialect.response["status"]
        told = status if status in ("in_progress", "completed") else "failed"
        return json_reply({"object": "list", "data": page, **ends, "has_more": len(rest) > len(page), "status": told})

    async def _cancel(self, request: web.Request) -> web.Response:
        agent = request.match_info["agent"]
        conversation_id = request.match_info["conversation"]
        run = self.runs.find(request.match_info["id"], self.admission.workspace.authenticate(request))
        ours = run.dialect.response.get("conversation_id") == conversation_id
        if not ours or (agent, conversation_id) not in self._conversations:
            raise no_such_response(run.id)
        status = run.cancel()
        ids = {"id": run.id, "message_id": run.id, "space_id": agent, "conversation_id": conversation_id}
        told = "COMPLETED" if status == "incomplete" else status.upper()
        return json_reply({**ids, "content": run.segment.task.question, "status": told})


def _size(conversation: _Conversation) -> int:
    held = [conversation.earlier, conversation.run.segment.items]
    return min(_USUAL_RUN_BYTES + len(encode(held)), _CONVERSATIONS_BYTES)


def _question(body: Json) -> Json:
    for key in body:
        if key not in _KEYS:
            raise Invalid(f"A Genie agent does not accept the key '{key}'.")
    if body.get("stream", True) is not True:
        raise Invalid("A Genie agent only streams.")
    if not isinstance(body.get("enable_viz", False), bool):
        raise Invalid("'enable_viz' must be true or false.")
    match body.get("input"):
        case [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": str(text)}]}] if text:
            return {"role": "user", "content": text}
    wanted = "exactly one item of type 'message' and role 'user', with one 'input_text' part"
    raise Invalid(f"'input' must hold {wanted}.")


def _of_user(conversation: _Conversation | None, user: str | None) -> _Conversation:
    if conversation is None or conversation.run.segment.user != user:
        raise Refusal("This agent has no such conversation.", 404, "NOT_FOUND")
    return conversation
