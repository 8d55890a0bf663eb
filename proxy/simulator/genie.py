"""A Genie agent, which keeps each conversation's history itself."""

import uuid
from dataclasses import dataclass

from aiohttp import web

from proxy.simulator.admission import Admission
from proxy.simulator.bounded import BoundedMap
from proxy.simulator.genie_dialect import GenieDialect
from proxy.simulator.options import parse_options
from proxy.simulator.reception import Reception
from proxy.simulator.runs import Run, Runs, no_such_response
from proxy.simulator.tokens import Tokens
from proxy.simulator.wire import Json, Refusal, encode, json_reply, parse_object

_AGENT = "/api/2.0/genie/agents/{agent}"
_SPACES = "/api/2.0/genie/spaces"
_LISTED_ID = "01f0" + "0" * 28
_TITLE = "Regional revenue"
_KEYS = ("input", "conversation_id", "stream", "model", "custom_inputs")
_CONVERSATIONS_BYTES = 128 * 2**20
_USUAL_RUN_BYTES = 32_768
_AGENTS_KEPT = 10_000
_SCENARIOS_THAT_ASK = ("approval", "question", "time_limit")


@dataclass
class _Conversation:
    agent: str
    last_run: Run

    @property
    def history(self) -> list[Json]:
        return self.last_run.segment.items + self.last_run.dialect.history


class Genie:
    """Owns the conversations, and the options that were set for each agent id."""

    def __init__(self, reception: Reception, admission: Admission, tokens: Tokens, runs: Runs) -> None:
        self._reception = reception
        self._admission = admission
        self._tokens = tokens
        self._runs = runs
        self._conversations: BoundedMap[_Conversation] = BoundedMap(_CONVERSATIONS_BYTES)
        self._options: BoundedMap[Json] = BoundedMap(_AGENTS_KEPT)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post(_AGENT + "/responses", self._respond),
            web.post(_AGENT + "/conversations/{conversation}/responses/{id}/cancel", self._cancel),
            web.get(_SPACES, self._list),
            web.get(_SPACES + "/{agent}", self._describe),
            web.post("/simulator/genie/{agent}", self._set_options),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        self._tokens.authenticate(request)
        return json_reply({"spaces": [{"space_id": _LISTED_ID, "title": _TITLE}]})

    async def _describe(self, request: web.Request) -> web.Response:
        self._tokens.authenticate(request)
        return json_reply({"space_id": request.match_info["agent"], "title": _TITLE})

    async def _set_options(self, request: web.Request) -> web.Response:
        custom_inputs = {"simulator": parse_object(await request.read())}
        parse_options({"custom_inputs": custom_inputs})
        self._options.put(request.match_info["agent"], custom_inputs)
        return json_reply({})

    async def _respond(self, request: web.Request) -> web.StreamResponse:
        body = parse_object(await request.read())
        agent = request.match_info["agent"]
        conversation_id = body.get("conversation_id", uuid.uuid4().hex)
        earlier = self._conversations.get(str(conversation_id))
        history = earlier.history if earlier else []
        options = {"custom_inputs": body.get("custom_inputs") or self._options.get(agent)}
        record = self._reception.record_for({"input": history or body.get("input"), **options})
        with self._reception.receiving(request, record) as user:
            question = _question(body)
            if "conversation_id" in body:
                _require_open(earlier, agent, user)
            segment = self._admission.admit_own([*history, question], options, record)
            if segment.scenario.name in _SCENARIOS_THAT_ASK:
                raise Refusal(f"A Genie agent has no {segment.scenario.name} scenario.", code="INVALID_PARAMETER_VALUE")
            dialect = GenieDialect(segment.items, model="genie-agent", conversation_id=conversation_id)
            run = Run(segment, record, user, dialect)
            self._runs.start(run)
        self._reception.note_accepted(record, segment)
        size = _USUAL_RUN_BYTES + len(encode(segment.items))
        self._conversations.put(conversation_id, _Conversation(agent, run), size)
        return await run.serve(request)

    async def _cancel(self, request: web.Request) -> web.Response:
        agent = request.match_info["agent"]
        conversation_id = request.match_info["conversation"]
        run = self._runs.find(request.match_info["id"], self._tokens.authenticate(request))
        conversation = self._conversations.get(conversation_id)
        ours = run.dialect.response.get("conversation_id") == conversation_id
        if not ours or conversation is None or conversation.agent != agent:
            raise no_such_response(run.id)
        run.record.cancels += 1
        run.record.notify()
        run.end_as("cancelled")
        status = run.dialect.response["status"]
        return json_reply(
            {
                "id": run.id,
                "message_id": run.id,
                "space_id": agent,
                "conversation_id": conversation_id,
                "content": run.segment.task.question,
                "status": "COMPLETED" if status == "incomplete" else status.upper(),
            }
        )


def _question(body: Json) -> Json:
    for key in body:
        if key not in _KEYS:
            raise Refusal(f"A Genie agent does not accept the key '{key}'.", code="INVALID_PARAMETER_VALUE")
    if body.get("stream", True) is not True:
        raise Refusal("A Genie agent only streams.", code="INVALID_PARAMETER_VALUE")
    match body.get("input"):
        case [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": str(text)}]}] if text:
            return {"role": "user", "content": text}
    wanted = "exactly one item of type 'message' and role 'user', with one 'input_text' part"
    raise Refusal(f"'input' must hold {wanted}.", code="INVALID_PARAMETER_VALUE")


def _require_open(conversation: _Conversation | None, agent: str, user: str | None) -> None:
    if conversation is None or conversation.agent != agent or conversation.last_run.user != user:
        raise Refusal("This agent has no such conversation.", 404, "NOT_FOUND")
    if conversation.last_run.running:
        raise Refusal("A response is already being generated in this conversation.", 409, "RESOURCE_CONFLICT")
