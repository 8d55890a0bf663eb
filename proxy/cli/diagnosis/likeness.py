"""Which kind of agent an address looks like."""

import re
from urllib.parse import quote

from proxy.agents import KINDS
from proxy.agents.genie import AGENT_ID, SPACES
from proxy.agents.signs import Log
from proxy.cli.diagnosis.asking import Answer, Asker
from proxy.cli.diagnosis.report import Finding
from proxy.upstream import addresses

_TOPIC = "Kind"


async def of_workspace(asker: Asker, name: str | None) -> Finding:
    agent = asker.route.agent
    log = asker.signs.log
    if log and not asker.signs.catalog:
        fix = 'give the address of the app; for a serving endpoint, set agent = "supervisor"'
        return Finding("FAIL", _TOPIC, f"a workspace, and not {log.title}", fix)
    if agent != "genie" and name and AGENT_ID.fullmatch(name) and (await asker.get(f"{SPACES.path}/{quote(name)}")).ok:
        return Finding("FAIL", _TOPIC, f"{name} looks like a Genie agent", _setting("genie"))
    if log:
        return _judge(asker, log, await asker.ask(log.unknown_run(addresses.agent_url(asker.route, "/responses"))))
    return Finding("ok", _TOPIC, f'a workspace, which suits agent = "{agent}"')


async def of_server(asker: Asker) -> Finding:
    route = asker.route
    found = Finding("--", _TOPIC, 'no sign of a kind that can reattach; agent = "supervisor" suits any Responses agent')
    # One app can serve several kinds, so a route that has a whole Responses URL may work as it is.
    may_work = asker.signs.catalog and not route.is_workspace and "/api/invocations" not in route.upstream
    for kind, agent in reversed(KINDS.items()):
        if log := agent.signs.log:
            upstream = log.upstream(route)
            answer = await asker.ask(log.unknown_run(upstream))
            if kind == route.agent and upstream == route.upstream:
                if (found := _judge(asker, log, answer)).mark == "ok":
                    break
            elif _lacks_run(log, answer):
                fix = f"{_setting(kind, upstream)}, so that turns outlive a cut"
                return Finding("warn" if may_work else "FAIL", _TOPIC, f"looks like {log.title}", fix)
    return found


def _judge(asker: Asker, log: Log, answer: Answer) -> Finding:
    if _lacks_run(log, answer):
        return Finding("ok", _TOPIC, f"looks like {log.title}")
    if answer.status == 501:
        fix = f"give the server its database, or {_setting('supervisor')}"
        return Finding("FAIL", _TOPIC, f"the server keeps no {log.noun}s to read again ({answer})", fix)
    fix = f"check the address and the token (an App takes only an OAuth token), or {_setting('supervisor')}"
    return Finding(asker.doubt, _TOPIC, f"no sign of {log.title} ({answer})", fix)


def _lacks_run(log: Log, answer: Answer) -> bool:
    """An unknown path may be quoted too, but that has the plural."""
    return answer.status == 404 and bool(re.search(rf"\b{log.noun}\b", answer.words, re.IGNORECASE))


def _setting(kind: str, upstream: str = "") -> str:
    return f'set agent = "{kind}"' + (f' and upstream = "{upstream}"' if upstream else "") + " on the route"
