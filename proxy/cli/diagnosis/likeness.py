"""Which kind of agent an address looks like. A server shows that by how it says that it has no such run."""

import re
import uuid
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from proxy.agents.background import run_url
from proxy.agents.durable import invocations_url
from proxy.cli.diagnosis.asking import Answer
from proxy.cli.diagnosis.report import Finding, Mark
from proxy.config.settings import Route
from proxy.upstream import addresses

GENIE_PATH = "/api/2.0/genie/spaces"
_GENIE_ID = re.compile("[0-9a-f]{32}")
# An unknown path may be quoted too, but that has the plural.
_ABOUT_A_RESPONSE = re.compile(r"\bresponse\b", re.IGNORECASE)
_ABOUT_AN_INVOCATION = re.compile(r"\binvocation\b", re.IGNORECASE)
_TOPIC = "Kind"
_DURABLE = "looks like a DurableAgentServer"
_BACKGROUND = "looks like a Responses server with background mode"


class Likeness:
    """Owns the questions about one route's kind. `doubt` is the mark for what a turn could still prove wrong."""

    def __init__(self, route: Route, get: Callable[[str], Awaitable[Answer]], doubt: Mark) -> None:
        self._route = route
        self._get = get
        self._doubt = doubt

    async def of_workspace(self, name: str | None) -> Finding:
        agent = self._route.agent
        if agent == "genie":
            return Finding("ok", _TOPIC, 'a workspace, as agent = "genie" needs')
        if agent == "durable":
            fix = 'give the address of the app; for a serving endpoint, set agent = "supervisor"'
            return Finding("FAIL", _TOPIC, "a workspace, and not a DurableAgentServer", fix)
        if name and _GENIE_ID.fullmatch(name):
            answer = await self._get(f"{self._route.origin}{GENIE_PATH}/{quote(name)}")
            if answer.status == 200 and answer.body:
                return Finding("FAIL", _TOPIC, f"{name} looks like a Genie agent", _setting("genie"))
        if agent == "background":
            return self._judge_background(await self._read_response(addresses.agent_url(self._route, "/responses")))
        return Finding("ok", _TOPIC, 'a workspace, whose serving endpoints suit agent = "supervisor"')

    async def of_server(self) -> Finding:
        route = self._route
        app = route.upstream if route.agent == "durable" else route.origin
        invocation = await self._get(invocations_url(app, f"/{uuid.uuid4()}"))
        if invocation.status == 404 and _ABOUT_AN_INVOCATION.search(invocation.words):
            if route.agent == "durable":
                return Finding("ok", _TOPIC, _DURABLE)
            # One app can serve both.
            mark: Mark = "FAIL" if route.is_workspace or "/api/invocations" in route.upstream else "warn"
            return Finding(mark, _TOPIC, _DURABLE, _setting("durable", route.origin))
        url = f"{route.origin}/responses" if route.is_workspace else route.upstream
        response = await self._read_response(url)
        if route.agent == "background" and not route.is_workspace:
            return self._judge_background(response)
        if _has_background_mode(response):
            if route.agent == "supervisor" and not route.is_workspace:
                return Finding("warn", _TOPIC, _BACKGROUND, f"{_setting('background')}, so that turns outlive a cut")
            return Finding("FAIL", _TOPIC, _BACKGROUND, _setting("background", url))
        if route.agent == "durable":
            fix = "check the app's address and the token; an App takes only an OAuth token"
            return Finding(self._doubt, _TOPIC, f"does not answer as a DurableAgentServer does ({invocation})", fix)
        return Finding(
            "--", _TOPIC, 'no sign of a kind that can reattach; agent = "supervisor" suits any Responses agent'
        )

    async def _read_response(self, url: str) -> Answer:
        return await self._get(run_url(url, f"resp_{uuid.uuid4().hex}"))

    def _judge_background(self, answer: Answer) -> Finding:
        if _has_background_mode(answer):
            return Finding("ok", _TOPIC, _BACKGROUND)
        if answer.status == 501:
            fix = f"give the server its database, or {_setting('supervisor')}"
            return Finding("FAIL", _TOPIC, f"the server keeps no responses to read again ({answer})", fix)
        fix = f"check the address and the token, or {_setting('supervisor')}"
        return Finding(self._doubt, _TOPIC, f"no sign of background mode ({answer})", fix)


def _has_background_mode(answer: Answer) -> bool:
    return answer.status == 404 and bool(_ABOUT_A_RESPONSE.search(answer.words))


def _setting(kind: str, upstream: str = "") -> str:
    return f'set agent = "{kind}"' + (f' and upstream = "{upstream}"' if upstream else "") + " on the route"
