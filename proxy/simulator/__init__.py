"""A strict stand-in for a Databricks Supervisor, a background server and Genie. `simulate --help` is its manual.

`Simulator(...).app` is an aiohttp application. `check_history` raises `HistoryError` for a history that it refuses.
"""

from proxy.simulator.history import HistoryError, check_history
from proxy.simulator.scenarios import QUESTION_TOOL, SCENARIOS, Scenario
from proxy.simulator.server import Simulator

__all__ = ["QUESTION_TOOL", "SCENARIOS", "HistoryError", "Scenario", "Simulator", "check_history"]
