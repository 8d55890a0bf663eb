"""The checks that need only GET requests, and so cannot start the agent."""

from urllib.parse import quote, urlsplit

from proxy.cli.diagnosis.asking import Answer, Asker
from proxy.cli.diagnosis.report import Finding
from proxy.config.settings import Settings
from proxy.protocol.model.items import string_at
from proxy.protocol.wire.jsonio import Json
from proxy.upstream.users import ME_PATH

_CALLED_PATHS = ("/responses", "/invocations")
_MAX_LISTED = 8


def address(asker: Asker, about_workspace: Answer) -> Finding:
    route = asker.route
    path = urlsplit(route.upstream).path
    if not asker.signs.catalog:
        return Finding("ok", "Address", f"{route.origin} answers")
    if path.endswith(_CALLED_PATHS) and not route.is_workspace:
        return Finding("ok", "Address", f"{route.origin} answers; turns go to {path}")
    if not route.is_workspace:
        fix = "give the workspace alone, or the whole URL, which usually ends in /responses or /invocations"
        return Finding("warn", "Address", f"{route.origin} answers, but turns would go to exactly {path}", fix)
    if about_workspace.ok:
        return Finding("ok", "Address", f"{route.origin} answers as a workspace")
    fix = "if it is an app or another server, give the agent's whole URL, ending in /responses or /invocations"
    return Finding("warn", "Address", f"{route.origin} answers, but not as a workspace does ({about_workspace})", fix)


async def credential(asker: Asker, settings: Settings, source: str) -> list[Finding]:
    route = asker.route
    if not asker.credential:
        if route.on_databricks or route.on_apps:
            usual = "set DATABRICKS_TOKEN, or name another" if route.on_databricks else "name an OAuth token's"
            return [Finding("FAIL", "Credential", "there is no token to try", f"{usual} variable with --token-env")]
        return [Finding("--", "Credential", "none given; if the agent needs a token, use --token-env")]
    is_forwarded = route.credentials == "forward"
    # Only callers' tokens are ever shown to another host than the route's.
    named = settings.workspace_of(route) if is_forwarded else None
    origin = (named or route).origin
    answer = await asker.ask(origin + ME_PATH, named)
    if answer.ok and (user := string_at(answer.body, "userName")):
        return [Finding("ok", "Credential", f"{source} belongs to {user}")]
    if answer.status == 401:
        return [_refused(asker, answer, "Credential")]
    host = "the host" if origin == route.origin else origin
    found = [Finding("--", "Credential", f"{host} names no user for {source} ({answer})")]
    if named:
        text = "a turn of this caller would belong to the token, and be out of reach once that is refreshed"
        found.append(Finding("warn", "Ownership", text, 'use a token that may read its user, or identity "header"'))
    elif route.on_apps and is_forwarded and not settings.auth.gives_names:
        text = "an App cannot say whose a token is, so `serve` would refuse this route"
        found.append(Finding("warn", "Ownership", text, "name the App's workspace in auth.workspace"))
    return found


async def endpoint(asker: Asker, name: str | None) -> Finding:
    catalog = asker.signs.catalog
    if catalog is None or not (asker.route.is_workspace or (name and not asker.signs.log)):
        return Finding("--", "Endpoint", "only a turn can try the agent at this address")
    answer = await asker.get(f"{catalog.path}/{quote(name, safe='')}" if name else catalog.path)
    if answer.ok and name:
        return _judge_endpoint(name, answer.body)
    if answer.ok and isinstance(listed := answer.body.get(catalog.key), list):
        names = [label for each in listed if isinstance(each, dict) and (label := catalog.label(each))]
        more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
        shown = ", ".join(names[:_MAX_LISTED]) or "none"
        return Finding("--", "Endpoint", f"name one with --endpoint; the agents here: {shown}{more}")
    if name and answer.status == 404 and answer.body.get("error_code") in catalog.missing_codes:
        fix = "check the name; without --endpoint, doctor lists the agents"
        return Finding("FAIL", "Endpoint", f"there is no {name} ({answer})", fix)
    if answer.status in (401, 403):
        return _refused(asker, answer, "Endpoint")
    if answer.detour and answer.status < 400 and asker.route.is_workspace:
        fix = "check the address and the token; a sign-in page means that the host took no token"
        return Finding("FAIL", "Endpoint", f"the API is not there ({answer})", fix)
    return Finding("--", "Endpoint", f"the host does not describe its endpoints ({answer})")


def _refused(asker: Asker, answer: Answer, topic: str) -> Finding:
    fix = "use an OAuth token that has not expired and has CAN USE on the App"
    if asker.signs.catalog and not asker.route.on_apps:
        fix = f"use a token of this workspace that has not expired and has {asker.signs.catalog.permission}"
    return Finding(asker.doubt, topic, f"access was refused ({answer})", fix)


def _judge_endpoint(name: str, endpoint: Json) -> Finding:
    state = endpoint.get("state")
    task = string_at(endpoint, "task")
    if isinstance(state, dict) and state.get("ready") == "NOT_READY":
        return Finding("FAIL", "Endpoint", f"{name} is not ready", "start it, or wait until it is deployed")
    if task and "responses" not in task:
        text = f"{name} has the task {task}, and only Responses agents have long tasks"
        return Finding("warn", "Endpoint", text, "name a Supervisor's endpoint")
    about = task or string_at(endpoint, "title")
    return Finding("ok", "Endpoint", f"{name} is ready" + (f" ({about})" if about else ""))
