"""The simulator's web application."""

import math

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.simulator.admission import MAX_REQUEST_BYTES, Admission, too_large
from proxy.simulator.background import Background
from proxy.simulator.checkpoints import Checkpoints
from proxy.simulator.connection import Connection
from proxy.simulator.control import Control
from proxy.simulator.dialects import Bare, Dialect, Lifecycle
from proxy.simulator.genie import Genie
from proxy.simulator.player import Player
from proxy.simulator.reception import Reception
from proxy.simulator.records import TaskRecords
from proxy.simulator.runs import Runs
from proxy.simulator.script import Script
from proxy.simulator.tokens import Tokens
from proxy.simulator.wire import Refusal, parse_object
from proxy.simulator.workspace import Workspace, chat_completion, is_chat_model

_AGENT_PATHS = (
    "/serving-endpoints/responses",
    "/serving-endpoints/{name}/invocations",
    "/ai-gateway/mlflow/v1/responses",
    "/ai-gateway/openai/v1/responses",
    "/invocations",
)


class Simulator:
    """A simulated Supervisor, background server and Genie agent. Serve `app` with any aiohttp runner.

    `pace` scales every delay: 0 is none, 1 suits a person watching. `history_key` is the key that follow-ups must use.
    `tokens` maps bearer tokens to user names; None accepts any request. `lifecycle` makes the Supervisor send
    complete Responses streams.
    """

    def __init__(
        self,
        pace: float = 0.0,
        history_key: str = "input",
        tokens: dict[str, str] | None = None,
        lifecycle: bool = False,
    ) -> None:
        if not 0 <= pace < math.inf:
            raise ValueError("pace must be a finite number, 0 or more")
        if history_key not in ("input", "messages"):
            raise ValueError("history_key must be 'input' or 'messages'")
        self._pace = pace
        self._tokens = Tokens(tokens)
        self._lifecycle = lifecycle
        records = TaskRecords()
        self._reception = Reception(records, self._tokens)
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
        self.app.add_routes(Control(records, self._tokens).routes())
        runs = Runs(pace, self._checkpoints)
        for agent in (Background, Genie):
            self.app.add_routes(agent(self._reception, self._admission, self._tokens, runs).routes())
        self.app.on_shutdown.append(runs.cancel_all)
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
        body = parse_object(await request.read())
        endpoint = request.match_info.get("name", body.get("model"))
        if is_chat_model(endpoint) and "messages" in body:
            self._tokens.authenticate(request)
            return chat_completion(str(endpoint), stream=body.get("stream") is True)
        record = self._reception.record_for(body)
        with self._reception.receiving(request, record):
            segment = self._admission.admit(body, record)
        self._reception.note_accepted(record, segment)
        lifecycle = self._lifecycle if segment.options.lifecycle is None else segment.options.lifecycle
        dialect: Dialect = Lifecycle(segment.items) if lifecycle else Bare()
        connection = Connection(request, record, segment.stream, names_events=lifecycle)
        script = Script(segment.scenario, segment.options, segment.task, self._pace, segment.long_task)
        player = Player(segment, record, self._checkpoints, dialect, connection)
        return await connection.serve(player.play(script.actions()), dialect.response)
