"""A Genie agent. It keeps each conversation itself, and takes one user message at a time."""

from proxy.agents.genie.agent import AGENT_ID, SPACES, Genie

__all__ = ["AGENT_ID", "SPACES", "Genie"]
