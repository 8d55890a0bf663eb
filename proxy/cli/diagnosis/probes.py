"""The checks that need only GET requests, and so cannot start the agent."""

import re
from collections.abc import Mapping
from urllib.parse import quote, urlsplit

from proxy.agents.durable import invocations_url
from proxy.cli.diagnosis.asking import Answer, ask
from proxy.cli.diagnosis.likeness import GENIE_PATH, Likeness
from proxy.cli.diagnosis.report import Finding, Mark
from proxy.config.settings import Route, Settings, Workspace
from proxy.protocol.model.items import string_at
from proxy.protocol.wire.jsonio import Json
from proxy.upstream.client import Client
from proxy.upstream.headers import workspace_header
from proxy.upstream.users import ME_PATH

_ENDPOINTS_PATH = "/api/2.0/serving-endpoints"
_CONSOLE_PAGE = re.compile(r"/ml/endpoints/([^/]+)")
_GENIE_PAGE = re.compile(r"/(?:api/2\.0/)?genie/(?:rooms|agents|spaces)/([^/]+)")
_CALLED_PATHS = ("/responses", "/invocations")
_MAX_LISTED = 8


class Probes:
    """Each raises NotSentError or ConnectionLostError if the host does not answer."""

    def __init__(self, client: Client, settings: Settings, route: Route, turn_follows: bool) -> None:
        self._client = client
        self._settings = settings
        self._route = route
        # A narrow token may query an agent and read nothing about it. Only a turn can tell.
        self._refusal_mark: Mark = "warn" if turn_follows else "FAIL"
        self._answers_as_workspace = False

    async def address(self) -> Finding:
        route = self._route
        path = urlsplit(route.upstream).path
        if page := _CONSOLE_PAGE.match(path):
            fix = f"use --upstream {route.origin} --endpoint {page[1]}"
            return Finding("FAIL", "Address", "this is the endpoint's page in the browser, not its API", fix)
        if page := _GENIE_PAGE.match(path):
            fix = f"use --agent genie --upstream {route.origin} --endpoint {page[1]}"
            return Finding("FAIL", "Address", "this looks like a Genie agent, which is named by its id", fix)
        answer = await self._get("/.well-known/databricks-config", {})
        self._answers_as_workspace = route.is_workspace and answer.status == 200 and bool(answer.body)
        if route.agent == "durable":
            path = urlsplit(invocations_url(route.upstream)).path
            return Finding("ok", "Address", f"{route.origin} answers; turns go to {path}")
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
        route = self._route
        if not headers:
            if route.on_databricks or route.on_apps:
                usual = "set DATABRICKS_TOKEN, or name another" if route.on_databricks else "name an OAuth token's"
                return [Finding("FAIL", "Credential", "there is no token to try", f"{usual} variable with --token-env")]
            return [Finding("--", "Credential", "none given; if the agent needs a token, use --token-env")]
        is_forwarded = route.credentials == "forward"
        # Only callers' tokens are ever shown to another host than the route's.
        named = self._settings.workspace_of(route) if is_forwarded else None
        workspace = named or Workspace(route.origin, route.workspace_id)
        answer = await ask(self._client, workspace.origin + ME_PATH, {**headers, **workspace_header(workspace.id)})
        if user := string_at(answer.body, "userName") if answer.status == 200 else "":
            return [Finding("ok", "Credential", f"{source} belongs to {user}")]
        if answer.status == 401:
            return [self._refused(answer)]
        host = "the host" if workspace.origin == route.origin else workspace.origin
        found = [Finding("--", "Credential", f"{host} names no user for {source} ({answer})")]
        if named:
            text = "a turn of this caller would belong to the token, and be out of reach once that is refreshed"
            found.append(Finding("warn", "Ownership", text, 'use a token that may read its user, or identity "header"'))
        elif route.on_apps and is_forwarded and not self._settings.auth.gives_names:
            text = "an App cannot say whose a token is, so `serve` would refuse this route"
            found.append(Finding("warn", "Ownership", text, "name the App's workspace in auth.workspace"))
        return found

    async def kind(self, headers: Mapping[str, str], name: str | None) -> Finding:
        """Comes after `address`."""
        route = self._route
        headers = {**headers, **workspace_header(route.workspace_id)}
        likeness = Likeness(route, lambda url: ask(self._client, url, headers), self._refusal_mark)
        return await (likeness.of_workspace(name) if self._answers_as_workspace else likeness.of_server())

    async def endpoint(self, headers: Mapping[str, str], name: str | None) -> Finding:
        agent = self._route.agent
        if agent == "genie":
            return await self._genie_agent(headers, name)
        if agent == "durable" or (agent == "background" and not self._route.is_workspace):
            return Finding("--", "Endpoint", "only a turn can try the agent's handler")
        if name is None:
            return await self._unnamed_endpoint(headers)
        answer = await self._get(f"{_ENDPOINTS_PATH}/{quote(name, safe='')}", headers)
        if answer.status == 200 and answer.body:
            return _judge_endpoint(name, answer.body)
        return self._missing(name, answer, ("RESOURCE_DOES_NOT_EXIST",))

    async def _genie_agent(self, headers: Mapping[str, str], name: str | None) -> Finding:
        answer = await self._get(f"{GENIE_PATH}/{quote(name, safe='')}" if name else GENIE_PATH, headers)
        if answer.status != 200 or not answer.body:
            codes = ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND")
            return self._missing(name, answer, codes) if name else self._unknown_endpoint(answer)
        if name:
            return Finding("ok", "Endpoint", f"{name} is the Genie agent {string_at(answer.body, 'title')!r}")
        listed = answer.body.get("spaces")
        agents = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
        return _choice([f"{string_at(each, 'space_id')} ({string_at(each, 'title')})" for each in agents])

    def _missing(self, name: str, answer: Answer, codes: tuple[str, ...]) -> Finding:
        if answer.status == 404 and answer.body.get("error_code") in codes:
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
        return _choice([string_at(each, "name") for each in agents])

    def _unknown_endpoint(self, answer: Answer) -> Finding:
        if answer.status in (401, 403):
            return self._refused(answer, "Endpoint")
        if answer.detour and answer.status < 400 and self._route.is_workspace:
            fix = "check the address and the token; a sign-in page means that the host took no token"
            return Finding("FAIL", "Endpoint", f"the API is not there ({answer})", fix)
        return Finding("--", "Endpoint", f"the host does not describe its endpoints ({answer})")

    def _refused(self, answer: Answer, topic: str = "Credential") -> Finding:
        may = "CAN RUN on the agent" if self._route.agent == "genie" else "CAN QUERY on the endpoint"
        fix = f"use a token of this workspace that has not expired and has {may}"
        if self._route.on_apps:
            fix = "use an OAuth token that has not expired and has CAN USE on the App"
        return Finding(self._refusal_mark, topic, f"access was refused ({answer})", fix)

    async def _get(self, path: str, headers: Mapping[str, str]) -> Answer:
        route = self._route
        return await ask(self._client, route.origin + path, {**headers, **workspace_header(route.workspace_id)})


def _choice(names: list[str]) -> Finding:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    listed = ", ".join(names[:_MAX_LISTED]) or "none"
    return Finding("--", "Endpoint", f"name one with --endpoint; the agents here: {listed}{more}")


def _judge_endpoint(name: str, endpoint: Json) -> Finding:
    state = endpoint.get("state")
    task = string_at(endpoint, "task")
    if isinstance(state, dict) and state.get("ready") == "NOT_READY":
        return Finding("FAIL", "Endpoint", f"{name} is not ready", "start it, or wait until it is deployed")
    if task and "responses" not in task:
        text = f"{name} has the task {task}, and only Responses agents have long tasks"
        return Finding("warn", "Endpoint", text, "name a Supervisor's endpoint")
    return Finding("ok", "Endpoint", f"{name} is ready" + (f" ({task})" if task else ""))
