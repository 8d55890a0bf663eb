"""The kinds of agent, each in a file or a package of its own behind `interface.Agent`."""

from proxy.agents.background import Background
from proxy.agents.durable import Durable
from proxy.agents.genie import Genie
from proxy.agents.interface import Agent
from proxy.agents.supervisor import Supervisor
from proxy.config.kinds import AgentKind
from proxy.config.route import Route

KINDS: dict[AgentKind, type[Agent]] = {
    "supervisor": Supervisor,
    "background": Background,
    "durable": Durable,
    "genie": Genie,
}


def agent_of(route: Route) -> Agent:
    return KINDS[route.agent](route)
