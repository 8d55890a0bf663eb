"""A strict stand-in for a Databricks Supervisor, a background server and Genie. docs/simulator.md is its manual."""

from proxy.simulator.history import HistoryError, check_history
from proxy.simulator.scenarios import QUESTION_TOOL, SCENARIOS, Scenario
from proxy.simulator.server import Simulator

__all__ = ["QUESTION_TOOL", "SCENARIOS", "HistoryError", "Scenario", "Simulator", "check_history"]
