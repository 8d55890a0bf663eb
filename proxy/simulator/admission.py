"""Decides whether a request to the agent is accepted, and what it asks for."""

import hashlib
import math
from dataclasses import dataclass

from proxy.simulator.checkpoints import Checkpoints
from proxy.simulator.history import check_history, text_of
from proxy.simulator.options import Options, parse_options, task_label
from proxy.simulator.progress import Progress, read_progress
from proxy.simulator.records import TaskRecord
from proxy.simulator.scenarios import BY_NAME, Scenario, scenario_for
from proxy.simulator.wire import Json, Refusal, encode

MAX_REQUEST_BYTES = 4_194_304
_PROXY_KEYS = ("longtask", "background", "conversation", "previous_response_id", "store")


@dataclass(frozen=True)
class Segment:
    """An accepted request."""

    items: list[Json]
    options: Options
    scenario: Scenario
    task: Progress
    stream: bool
    long_task: bool


def task_key(body: Json) -> str:
    """The `task` option, else a digest of the first user message. It has to cope with bodies that will be refused."""
    if label := task_label(body):
        return label
    history = body.get("input", body.get("messages"))
    if isinstance(history, list):
        history = next((text_of(item) for item in history if isinstance(item, dict) and item.get("role") == "user"), "")
    return "task-" + hashlib.sha256(encode(history)).hexdigest()[:12]


def too_large() -> Refusal:
    return Refusal(f"Request size cannot exceed {MAX_REQUEST_BYTES} bytes.")


class Admission:
    def __init__(self, history_key: str, pace: float, checkpoints: Checkpoints) -> None:
        self._history_key = history_key
        self._pace = pace
        self._checkpoints = checkpoints

    def admit(self, body: Json, record: TaskRecord, background: bool = False) -> Segment:
        for key in _PROXY_KEYS:
            # A client's wish that nothing be stored concerns the agent too.
            if key in body and not (key == "store" and body[key] is False):
                raise Refusal(f"The key '{key}' belongs to the proxy, and the agent does not accept it.")
        options = parse_options(body)
        return self._segment(self._history(body), body, options, record, background)

    def admit_own(self, items: list[Json], body: Json, record: TaskRecord) -> Segment:
        """For an agent that keeps the history itself, where a cancelled call may stay without a result."""
        return self._segment(items, body, parse_options(body), record, background=False)

    def _segment(
        self, items: list[Json], body: Json, options: Options, record: TaskRecord, background: bool
    ) -> Segment:
        task = read_progress(items, new_label=record.accepted == 0 and options.task is not None)
        scenario = BY_NAME[options.scenario] if options.scenario else scenario_for(task.question)
        options.require_meaningful_for(scenario, background)
        checkpoint = self._checkpoints.verify(items, task.checkpoints)
        if options.reject_steers and task.steers:
            raise Refusal("A user message is not accepted in the middle of a task.")
        if checkpoint is not None and checkpoint.rate_limits_left:
            checkpoint.rate_limits_left -= 1
            retry_after = math.ceil(self._pace if options.pace is None else options.pace)
            raise Refusal("Too many requests.", 429, "REQUEST_LIMIT_EXCEEDED", {"Retry-After": str(retry_after)})
        databricks_options = body.get("databricks_options")
        long_task = isinstance(databricks_options, dict) and databricks_options.get("long_task") is True
        return Segment(items, options, scenario, task, body.get("stream") is True, long_task)

    def _history(self, body: Json) -> list[Json]:
        if ("input" in body) == ("messages" in body):
            raise Refusal("Give the history under exactly one key: 'input' or 'messages'.")
        key = "input" if "input" in body else "messages"
        items = [{"role": "user", "content": body[key]}] if isinstance(body[key], str) else body[key]
        if not isinstance(items, list) or not items:
            raise Refusal(f"'{key}' must be a string or a list of items that is not empty.")
        check_history(items)
        wanted = self._wanted_key(items)
        if wanted not in (key, None):
            raise Refusal(f"'{key}' is not supported in this request. Use '{wanted}' instead.")
        return items

    def _wanted_key(self, items: list[Json]) -> str | None:
        if self._history_key == "input":
            return "input"
        if items[-1].get("type") == "task_continue_response":
            return "messages"
        if sum(item.get("role") not in ("system", "developer") for item in items) == 1:
            return "input"
        # A history that ends with a user's words or answers could be a new turn's or a follow-up's.
        return None
