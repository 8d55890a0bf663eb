"""A Responses server with background mode, by OpenAI's convention."""

from dataclasses import dataclass

from aiohttp import web

from proxy.simulator.admission import Admission
from proxy.simulator.dialects import Lifecycle
from proxy.simulator.runs import Run, Runs, no_such_response
from proxy.simulator.wire import Invalid, Refusal, json_reply, read_object

_BASE = "/{version:(?:v1/)?}responses"
_EVENTS_OFF = 3  # how far a misbehaving log is from the cursor


@dataclass
class Background:
    """Owns the routes that start, read and cancel a background response."""

    admission: Admission
    runs: Runs

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post(_BASE, self._create),
            web.get(_BASE + "/{id}", self._read),
            web.post(_BASE + "/{id}/cancel", self._cancel),
        ]

    async def _create(self, request: web.Request) -> web.StreamResponse:
        body = await read_object(request)
        with self.admission.receiving(request, body) as (record, user):
            if body.pop("background", None) is not True:
                raise Refusal("This address runs responses only in the background. Send 'background': true.")
            if body.pop("store", True) is not True:
                raise Refusal("A background response must be stored.")
            segment = self.admission.admit(self.admission.history_in(body), body, record, user, background=True)
            run = Run(segment, Lifecycle(segment.items, background=True))
            self.runs.start(run)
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
                raise Invalid("The events after 'starting_after' are no longer kept.")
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
        self.runs.start(run)

    async def _cancel(self, request: web.Request) -> web.Response:
        run = self._find(request)
        if (status := run.cancel()) != "cancelled":
            raise Refusal(f"A response that is {status} cannot be cancelled.")
        return json_reply(run.dialect.response)

    def _find(self, request: web.Request) -> Run:
        return self.runs.find(request.match_info["id"], self.admission.workspace.authenticate(request))


def _cursor(request: web.Request, run: Run) -> int | None:
    given = request.query.get("starting_after")
    if given is None:
        return None
    if not (given.isascii() and given.isdigit() and len(given) < 20 and int(given) < len(run.log)):
        raise Invalid("'starting_after' must be the number of an event that was sent.")
    return int(given)
