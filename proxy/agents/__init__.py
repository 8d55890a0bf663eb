"""The kinds of agent, each in a file of its own behind `interface.Agent`."""

from proxy.agents.interface import Agent
from proxy.agents.supervisor import Supervisor
from proxy.config.settings import Route


def agent_of(route: Route) -> Agent:
    return Supervisor(route)
