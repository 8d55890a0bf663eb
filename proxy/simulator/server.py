"""The simulator's web application."""

import math

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.simulator.admission import MAX_REQUEST_BYTES, Admission, Segment, task_key, too_large
from proxy.simulator.checkpoints import Checkpoints
from proxy.simulator.control import Control
from proxy.simulator.history import text_of
from proxy.simulator.player import Player
from proxy.simulator.records import TaskRecord, TaskRecords
from proxy.simulator.script import Script
from proxy.simulator.tokens import Tokens, bearer_token
from proxy.simulator.wire import Json, Refusal, parse_object
from proxy.simulator.workspace import Workspace, chat_completion, is_chat_model

_AGENT_PATHS = (
    "/serving-endpoints/responses",
    "/serving-endpoints/{name}/invocations",
    "/ai-gateway/mlflow/v1/responses",
    "/ai-gateway/openai/v1/responses",
    "/invocations",
)


class Simulator:
    """A simulated Supervisor. Serve `app` with any aiohttp runner.

    `pace` scales every delay: 0 is none, 1 suits a person watching. `history_key` is the key that follow-ups must use.
    `tokens` maps bearer tokens to user names; None accepts any request.
    """

    def __init__(self, pace: float = 0.0, history_key: str = "input", tokens: dict[str, str] | None = None) -> None:
        if not 0 <= pace < math.inf:
            raise ValueError("pace must be a finite number, 0 or more")
        if history_key not in ("input", "messages"):
            raise ValueError("history_key must be 'input' or 'messages'")
        self._pace = pace
        self._tokens = Tokens(tokens)
        self._records = TaskRecords()
        self._checkpoints = Checkpoints()
        self._admission = Admission(history_key, pace, self._checkpoints)
        self._open_requests: dict[int, web.Request] = {}
        self.app = web.Application(
            middlewares=[self._serve],
            # Above the limit, so that an oversized request can still be put on its task's record.
            client_max_size=8 * MAX_REQUEST_BYTES,
            # Set here and not left to the runner: it is how a silent or held stream notices that its client left.
            handler_args={"handler_cancellation": True},
        )
        self.app.add_routes([web.post(path, self._invoke) for path in _AGENT_PATHS])
        self.app.add_routes(Workspace(self._tokens).routes())
        self.app.add_routes(Control(self._records, self._tokens).routes())
        self.app.on_shutdown.append(self._drop_connections)

    @web.middleware
    async def _serve(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._open_requests[id(request)] = request
        try:
            return await handler(request)
        except Refusal as refusal:
            return refusal.response()
        except web.HTTPRequestEntityTooLarge:
            return too_large().response()
        except web.HTTPNotFound:
            return Refusal(f"No API found for '{request.method} {request.path}'.", 404, "ENDPOINT_NOT_FOUND").response()
        finally:
            del self._open_requests[id(request)]

    async def _drop_connections(self, app: web.Application) -> None:
        """A held stream would otherwise keep the server from stopping."""
        for request in list(self._open_requests.values()):
            if request.transport is not None:
                request.transport.abort()

    async def _invoke(self, request: web.Request) -> web.StreamResponse:
        raw = await request.read()
        body = parse_object(raw)
        endpoint = request.match_info.get("name", body.get("model"))
        if is_chat_model(endpoint) and "messages" in body:
            self._tokens.authenticate(request)
            return chat_completion(str(endpoint), stream=body.get("stream") is True)
        record = self._records.open(task_key(body))
        segment = self._admit(request, body, len(raw), record)
        script = Script(segment.scenario, segment.options, segment.task, self._pace, segment.long_task)
        return await Player(request, segment, record, self._checkpoints).play(script.actions())

    def _admit(self, request: web.Request, body: Json, size: int, record: TaskRecord) -> Segment:
        user = None
        try:
            user = self._tokens.authenticate(request)
            if size > MAX_REQUEST_BYTES:
                raise too_large()
            segment = self._admission.admit(body, first_of_task=record.accepted == 0)
        except Refusal as refusal:
            record.note_request(user, bearer_token(request), refusal.status)
            if refusal.status == 400:
                record.refusals.append(str(refusal))
            raise
        record.note_request(user, bearer_token(request), 200)
        self._records.note_accepted(record, [text_of(item) for item in segment.items if item.get("role") == "user"])
        return segment
