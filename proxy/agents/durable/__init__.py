"""Databricks' DurableAgentServer. An invocation has a log with cursors, and a session keeps the history."""

from proxy.agents.durable.agent import Durable, invocations_url

__all__ = ["Durable", "invocations_url"]
