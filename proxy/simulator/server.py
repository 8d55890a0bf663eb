"""The simulator's web application."""

import math
import uuid

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.simulator.admission import MAX_REQUEST_BYTES, TOO_LARGE, Admission
from proxy.simulator.background import Background
from proxy.simulator.control import Control
from proxy.simulator.dialects import Bare, Lifecycle
from proxy.simulator.genie import Genie
from proxy.simulator.runs import Runs
from proxy.simulator.supervisor import Supervisor
from proxy.simulator.wire import Refusal, read_object
from proxy.simulator.workspace import Workspace, chat_completion, is_chat_model

_REQUEST_ID = web.RequestKey("request_id", uuid.UUID)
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
        admission = self._admission = Admission(pace, history_key, lifecycle, Workspace(tokens))
        self._open_requests: dict[int, web.Request] = {}
        self.app = web.Application(
            middlewares=[self._serve],
            # Above the limit, so that an oversized request can still be put on its task's record.
            client_max_size=8 * MAX_REQUEST_BYTES,
            # Set here and not left to the runner: it is how a silent or held stream notices that its client left.
            handler_args={"handler_cancellation": True},
        )
        self.app.add_routes([web.post(path, self._invoke) for path in _AGENT_PATHS])
        runs = Runs()
        for part in (Background(admission, runs), Genie(admission, runs), admission.workspace):
            self.app.add_routes(part.routes())
        self.app.router.add_route("*", "/simulator/{path:.*}", Control(admission.records, admission.workspace).handle)
        self.app.on_response_prepare.append(_name_request)
        self.app.on_shutdown.extend([runs.cancel_all, self._drop_connections])

    @web.middleware
    async def _serve(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._open_requests[id(request)] = request
        try:
            return await handler(request)
        except Refusal as refusal:
            return refusal.response()
        except web.HTTPRequestEntityTooLarge:
            return Refusal(TOO_LARGE).response()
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
        body = await read_object(request)
        endpoint = request.match_info.get("name", body.get("model"))
        if is_chat_model(endpoint) and "messages" in body:
            self._admission.workspace.authenticate(request)
            return chat_completion(str(endpoint), stream=body.get("stream") is True)
        with self._admission.receiving(request, body) as (record, user):
            segment = self._admission.admit(self._admission.history_in(body), body, record, user)
        dialect = Lifecycle(segment.items) if segment.options.lifecycle else Bare(_id_of(request))
        return await Supervisor(segment, dialect, request).serve()


def _id_of(request: web.Request) -> str:
    return str(request.setdefault(_REQUEST_ID, uuid.uuid4()))


async def _name_request(request: web.Request, response: web.StreamResponse) -> None:
    response.headers["X-Request-Id"] = _id_of(request)
