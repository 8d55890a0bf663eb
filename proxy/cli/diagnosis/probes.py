"""The checks that need only GET requests, and so cannot start the agent."""

import asyncio
import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from proxy.cli.diagnosis.report import Finding, Mark
from proxy.config.settings import Route, Settings
from proxy.protocol import dialect, jsonio
from proxy.protocol.items import string_at
from proxy.protocol.jsonio import Json
from proxy.upstream.client import Client, ConnectionLostError
from proxy.upstream.users import ME_PATH

TIMEOUT = 15
_ENDPOINTS_PATH = "/api/2.0/serving-endpoints"
_CONSOLE_PAGE = re.compile(r"/ml/endpoints/([^/]+)")
_CALLED_PATHS = ("/responses", "/invocations")
_MAX_LISTED = 8


@dataclass(frozen=True)
class _Answer:
    status: int
    body: Json
    # A redirect or a web page, in words.
    detour: str

    def __str__(self) -> str:
        error = dialect.error_in(self.body)
        return f"HTTP {self.status}" + (f", {self.detour or error}" if self.detour or error else "")


class Probes:
    """Each raises NotSentError or ConnectionLostError if the host does not answer."""

    def __init__(self, client: Client, settings: Settings, route: Route, turn_follows: bool) -> None:
        self._client, self._settings, self._route = client, settings, route
        # A narrow token may query an agent and read nothing about it. Only a turn can tell.
        self._refusal_mark: Mark = "warn" if turn_follows else "FAIL"

    async def address(self) -> Finding:
        route = self._route
        path = urlsplit(route.upstream).path
        if page := _CONSOLE_PAGE.match(path):
            fix = f"use --upstream {route.origin} --endpoint {page[1]}"
            return Finding("FAIL", "Address", "this is the endpoint's page in the browser, not its API", fix)
        answer = await self._get("/.well-known/databricks-config", {})
        if not route.is_workspace:
            if path.endswith(_CALLED_PATHS):
                return Finding("ok", "Address", f"{route.origin} answers; turns go to {path}")
            fix = "give the workspace alone, or the whole URL, which usually ends in /responses or /invocations"
            return Finding("warn", "Address", f"{route.origin} answers, but turns would go to exactly {path}", fix)
        if answer.status == 200 and answer.body:
            return Finding("ok", "Address", f"{route.origin} answers as a workspace")
        fix = "if it is an app or another server, give the agent's whole URL, ending in /responses or /invocations"
        return Finding("warn", "Address", f"{route.origin} answers, but not as a workspace does ({answer})", fix)

    async def credential(self, headers: Mapping[str, str], source: str) -> list[Finding]:
        if not headers:
            if self._route.on_databricks:
                fix = "set DATABRICKS_TOKEN, or name another variable with --token-env"
                return [Finding("FAIL", "Credential", "there is no token to try", fix)]
            return [Finding("--", "Credential", "none given; if the agent needs a token, use --token-env")]
        answer = await self._get(ME_PATH, headers)
        if user := string_at(answer.body, "userName") if answer.status == 200 else "":
            return [Finding("ok", "Credential", f"{source} belongs to {user}")]
        if answer.status == 401:
            return [self._refused(answer)]
        found = [Finding("--", "Credential", f"the host names no user for {source} ({answer})")]
        if self._route.origin in self._settings.workspaces and self._route.credentials == "forward":
            text = "a turn of this caller would belong to the token, and be out of reach once that is refreshed"
            found.append(Finding("warn", "Ownership", text, 'use a token that may read its user, or identity "header"'))
        return found

    async def endpoint(self, headers: Mapping[str, str], name: str | None) -> Finding:
        if name is None:
            return await self._unnamed_endpoint(headers)
        answer = await self._get(f"{_ENDPOINTS_PATH}/{quote(name, safe='')}", headers)
        if answer.status == 200 and answer.body:
            return _judge_endpoint(name, answer.body)
        if answer.status == 404 and answer.body.get("error_code") == "RESOURCE_DOES_NOT_EXIST":
            fix = "check the name; without --endpoint, doctor lists the agents"
            return Finding("FAIL", "Endpoint", f"there is no {name} ({answer})", fix)
        return self._unknown_endpoint(answer)

    async def _unnamed_endpoint(self, headers: Mapping[str, str]) -> Finding:
        if not self._route.is_workspace:
            return Finding("--", "Endpoint", "only a turn can try an exact URL")
        answer = await self._get(_ENDPOINTS_PATH, headers)
        listed = answer.body.get("endpoints")
        if answer.status != 200 or not isinstance(listed, list):
            return self._unknown_endpoint(answer)
        agents = [each for each in listed if isinstance(each, dict) and string_at(each, "task").startswith("agent/")]
        names = ", ".join(string_at(each, "name") for each in agents[:_MAX_LISTED]) or "none"
        more = f" and {len(agents) - _MAX_LISTED} more" if len(agents) > _MAX_LISTED else ""
        return Finding("--", "Endpoint", f"name one with --endpoint; the agents here: {names}{more}")

    def _unknown_endpoint(self, answer: _Answer) -> Finding:
        if answer.status in (401, 403):
            return self._refused(answer, "Endpoint")
        if answer.detour and answer.status < 400 and self._route.is_workspace:
            fix = "check the address and the token; a sign-in page means that the host took no token"
            return Finding("FAIL", "Endpoint", f"the API is not there ({answer})", fix)
        return Finding("--", "Endpoint", f"the host does not describe its endpoints ({answer})")

    def _refused(self, answer: _Answer, topic: str = "Credential") -> Finding:
        fix = "use a token of this workspace that has not expired and has CAN QUERY on the endpoint"
        return Finding(self._refusal_mark, topic, f"access was refused ({answer})", fix)

    async def _get(self, path: str, headers: Mapping[str, str]) -> _Answer:
        origin = self._route.origin
        try:
            async with asyncio.timeout(TIMEOUT):
                with contextlib.closing(await self._client.send("GET", origin + path, headers)) as reply:
                    data = await reply.short_body()
        except TimeoutError:
            raise ConnectionLostError(f"{origin} gave no answer in {TIMEOUT} s") from None
        body = None
        with contextlib.suppress(ValueError):
            body = jsonio.loads(data)
        detour = "a web page" if reply.content_type == "text/html" else ""
        if 300 <= reply.status < 400:
            detour = f"a redirect to {reply.headers.get('Location', '').partition('?')[0]}"
        return _Answer(reply.status, body if isinstance(body, dict) else {}, detour)


def _judge_endpoint(name: str, endpoint: Json) -> Finding:
    state, task = endpoint.get("state"), string_at(endpoint, "task")
    if isinstance(state, dict) and state.get("ready") == "NOT_READY":
        return Finding("FAIL", "Endpoint", f"{name} is not ready", "start it, or wait until it is deployed")
    if task and "responses" not in task:
        text = f"{name} has the task {task}, and only Responses agents have long tasks"
        return Finding("warn", "Endpoint", text, "name a Supervisor's endpoint")
    return Finding("ok", "Endpoint", f"{name} is ready" + (f" ({task})" if task else ""))
