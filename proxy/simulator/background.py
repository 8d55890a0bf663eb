"""A Responses server with background mode, by OpenAI's convention."""

from aiohttp import web

from proxy.simulator.admission import Admission
from proxy.simulator.dialects import Lifecycle
from proxy.simulator.reception import Reception
from proxy.simulator.runs import Run, Runs, no_such_response
from proxy.simulator.tokens import Tokens
from proxy.simulator.wire import Refusal, json_reply, parse_object

_BASES = ("/responses", "/v1/responses")
_EVENTS_OFF = 3  # how far a misbehaving log is from the cursor


class Background:
    """Owns the routes that start, read and cancel a background response."""

    def __init__(self, reception: Reception, admission: Admission, tokens: Tokens, runs: Runs) -> None:
        self._reception = reception
        self._admission = admission
        self._tokens = tokens
        self._runs = runs

    def routes(self) -> list[web.RouteDef]:
        return [
            route
            for base in _BASES
            for route in (
                web.post(base, self._create),
                web.get(base + "/{id}", self._read),
                web.post(base + "/{id}/cancel", self._cancel),
            )
        ]

    async def _create(self, request: web.Request) -> web.StreamResponse:
        body = parse_object(await request.read())
        record = self._reception.record_for(body)
        with self._reception.receiving(request, record) as user:
            if body.pop("background", None) is not True:
                raise Refusal("This address runs responses only in the background. Send 'background': true.")
            if body.pop("store", True) is not True:
                raise Refusal("A background response must be stored.")
            segment = self._admission.admit(body, record, background=True)
            run = Run(segment, record, user, Lifecycle(segment.items, background=True))
            self._runs.start(run)
        self._reception.note_accepted(record, segment)
        return await run.serve(request) if segment.stream else json_reply(run.dialect.response)

    async def _read(self, request: web.Request) -> web.StreamResponse:
        run = self._find(request)
        if request.query.get("stream") != "true":
            if "starting_after" in request.query:
                raise Refusal("'starting_after' needs stream=true.")
            if run.segment.options.on_resume == "not_found":
                raise no_such_response(run.id)
            return json_reply(run.dialect.response)
        if not run.segment.stream:
            raise Refusal("Only a response that was created with 'stream': true can be streamed.")
        cursor = _cursor(request, run)
        run.record.cursors.append(cursor)
        return await self._resume(request, run, 0 if cursor is None else cursor + 1)

    async def _resume(self, request: web.Request, run: Run, start: int) -> web.StreamResponse:
        match run.segment.options.on_resume:
            case "not_found":
                raise no_such_response(run.id)
            case "unavailable":
                raise Refusal("The log cannot be read now.", 503, "TEMPORARILY_UNAVAILABLE")
            case "lose_cursor":
                raise Refusal("The events after 'starting_after' are no longer kept.", code="INVALID_PARAMETER_VALUE")
            case "ignore_cursor":
                start = 0
            case "repeat":
                return await run.serve(request, max(0, start - _EVENTS_OFF), copies=2)
            case "skip":
                start += _EVENTS_OFF
            case "restart" if run.running and run.record.first_time(f"restart {run.id}"):
                await self._restart(run)
        return await run.serve(request, start)

    async def _restart(self, run: Run) -> None:
        """As Databricks' LongRunningAgentServer does after a crash of its own."""
        number = len(run.log)
        await run.write([{"type": "response.resumed", "sequence_number": number, "attempt": 2, "from_seq": number}])
        run.dialect = Lifecycle(run.segment.items, number + 1, id=run.id, background=True)
        self._runs.start(run)

    async def _cancel(self, request: web.Request) -> web.Response:
        run = self._find(request)
        run.record.cancels += 1
        run.record.notify()
        run.end_as("cancelled")
        if (status := run.dialect.response["status"]) != "cancelled":
            raise Refusal(f"A response that is {status} cannot be cancelled.")
        return json_reply(run.dialect.response)

    def _find(self, request: web.Request) -> Run:
        return self._runs.find(request.match_info["id"], self._tokens.authenticate(request))


def _cursor(request: web.Request, run: Run) -> int | None:
    given = request.query.get("starting_after")
    if given is None:
        return None
    if not (given.isascii() and given.isdigit() and len(given) < 20 and int(given) < len(run.log)):
        raise Refusal("'starting_after' must be the number of an event that was sent.", code="INVALID_PARAMETER_VALUE")
    return int(given)
