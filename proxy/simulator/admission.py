"""Decides whether a request to an agent is accepted, and puts it on its task's record."""

import contextlib
import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from aiohttp import web

from proxy.simulator.checkpoints import Checkpoints
from proxy.simulator.history import check_history, text_of
from proxy.simulator.options import Options, given_options, parse_options
from proxy.simulator.progress import Progress, read_progress
from proxy.simulator.records import TaskRecord, TaskRecords
from proxy.simulator.scenarios import BY_NAME, Scenario, scenario_for
from proxy.simulator.wire import Json, Refusal, encode
from proxy.simulator.workspace import Workspace, bearer_token

MAX_REQUEST_BYTES = 4_194_304
TOO_LARGE = f"Request size cannot exceed {MAX_REQUEST_BYTES} bytes."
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
    user: str | None
    record: TaskRecord
    checkpoints: Checkpoints


@dataclass(frozen=True)
class Admission:
    """Owns what the three kinds of agent share."""

    pace: float
    history_key: str
    lifecycle: bool
    workspace: Workspace
    records: TaskRecords = field(default_factory=TaskRecords)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)

    @contextlib.contextmanager
    def receiving(self, request: web.Request, body: Json) -> Iterator[tuple[TaskRecord, str | None]]:
        """Gives the task's record and the user. The request is accepted unless a Refusal is raised inside."""
        key = _task_key(body)
        record = self.records[key]
        user = None
        try:
            user = self.workspace.authenticate(request)
            if request.content.total_bytes > MAX_REQUEST_BYTES:
                raise Refusal(TOO_LARGE)
            yield record, user
        except Refusal as refusal:
            record.note_request(user, bearer_token(request), refusal.status)
            if refusal.status == 400:
                record.refusals.append(str(refusal))
            raise
        record.note_request(user, bearer_token(request), 200)
        record.accepted += 1
        record.finished = False
        self.records[key] = record  # to weigh it again

    def admit(
        self, items: list[Json], body: Json, record: TaskRecord, user: str | None, background: bool = False
    ) -> Segment:
        options = parse_options(given_options(body), pace=self.pace, lifecycle=self.lifecycle)
        task = read_progress(items, new_label=record.accepted == 0 and options.task is not None)
        scenario = BY_NAME[options.scenario] if options.scenario else scenario_for(task.question)
        options.require_meaningful_for(scenario, background)
        checkpoint = self.checkpoints.verify(items, task.checkpoints)
        if options.reject_steers and task.steers:
            raise Refusal("A user message is not accepted in the middle of a task.")
        if checkpoint is not None and checkpoint.rate_limits_left:
            checkpoint.rate_limits_left -= 1
            retry_after = {"Retry-After": str(math.ceil(options.pace))}
            raise Refusal("Too many requests.", 429, "REQUEST_LIMIT_EXCEEDED", retry_after)
        databricks_options = body.get("databricks_options")
        long_task = isinstance(databricks_options, dict) and databricks_options.get("long_task") is True
        stream = body.get("stream") is True
        record.user_messages = [text_of(item) for item in items if item.get("role") == "user"]
        return Segment(items, options, scenario, task, stream, long_task, user, record, self.checkpoints)

    def history_in(self, body: Json) -> list[Json]:
        """For an agent that keeps none itself."""
        for key in _PROXY_KEYS:
            # A client's wish that nothing be stored concerns the agent too.
            if key in body and not (key == "store" and body[key] is False):
                raise Refusal(f"The key '{key}' belongs to the proxy, and the agent does not accept it.")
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
        if self.history_key == "input":
            return "input"
        if items[-1].get("type") == "task_continue_response":
            return "messages"
        if sum(item.get("role") not in ("system", "developer") for item in items) == 1:
            return "input"
        # A history that ends with a user's words or answers could be a new turn's or a follow-up's.
        return None


def _task_key(body: Json) -> str:
    """The `task` option, else a digest of the first user message. It has to cope with bodies that will be refused."""
    match given_options(body):
        case {"task": str(label)} if label:
            return label
    history = body.get("input", body.get("messages"))
    if isinstance(history, list):
        history = next((text_of(item) for item in history if isinstance(item, dict) and item.get("role") == "user"), "")
    return "task-" + hashlib.sha256(encode(history)).hexdigest()[:12]
