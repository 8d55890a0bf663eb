"""Reads from a history which task is current and how far it has come.

Nothing else decides where a task goes on, so work that a client loses from the history is visibly done twice.
"""

from dataclasses import dataclass, field

from proxy.simulator.history import TRIM_MARK, HistoryError, text_of
from proxy.simulator.scenarios import BY_PROMPT, QUESTION_TOOL, reads_as_question
from proxy.simulator.story import ANSWER_END, ANSWER_ID, AT_TIME_LIMIT
from proxy.simulator.wire import Json

_CONTINUE = "Continue the task"


@dataclass
class Progress:
    question: str
    follows_another_task: bool = False
    # Of the earlier tasks in the conversation. Numbering goes on from them, so no two runs share a name.
    earlier_steps: int = 0
    earlier_approvals: int = 0
    segment: int = 1
    steps: int = 0
    checkpoints: list[int] = field(default_factory=list)  # positions in the history
    approvals: dict[str, str] = field(default_factory=dict)  # id -> asked, granted, denied or ran
    question_call: str | None = None
    users_choice: str | None = None
    resumed: bool = False  # by any user message after the question
    unread: list[str] = field(default_factory=list)  # user messages that no work follows yet
    answered: bool = False
    wraps_up: bool = False  # the user's choice at the time limit

    @property
    def steers(self) -> list[str]:
        return [text for text in self.unread if text != self.question and not text.startswith(_CONTINUE)]

    def next_task(self, question: str) -> "Progress":
        return Progress(
            question,
            follows_another_task=True,
            earlier_steps=self.earlier_steps + self.steps,
            earlier_approvals=self.earlier_approvals + len(self.approvals),
        )


def read_progress(items: list[Json], new_label: bool) -> Progress:
    """Read a history that passed check_history. `new_label` says that its `task` option was never seen before."""
    user_positions = [position for position, item in enumerate(items) if item.get("role") == "user"]
    if not user_positions:
        raise HistoryError("The history holds no user message.")
    task = Progress(text_of(items[user_positions[0]]))
    client_spoke_last = True
    for position in range(user_positions[0] + 1, len(items)):
        item = items[position]
        if item.get("role") == "user":
            text = text_of(item)
            relabelled = new_label and position == user_positions[-1]
            if _opens_task(task, text) or (task.answered and (relabelled or _tool_work_follows(items, position))):
                task = task.next_task(text)
                client_spoke_last = True
                continue
            task.resumed = from_client = True
            if text_of(items[position - 1]) == AT_TIME_LIMIT and text.strip().lower() in ("continue", "wrap up"):
                task.wraps_up = text.strip().lower() == "wrap up"
            else:
                task.unread.append(text)
        else:
            from_client = _read_work(task, item, position)
            if task.unread and not from_client:
                task.unread.clear()
        if from_client and not client_spoke_last:
            task.segment += 1
        client_spoke_last = from_client
    return task


def _opens_task(task: Progress, text: str) -> bool:
    """A steer and a new question have the same shape on the wire, so the wording has to decide."""
    if text.startswith(_CONTINUE):
        return False
    if text == task.question:
        return task.answered
    if text.strip() in BY_PROMPT:
        return True
    return (task.answered or task.steps == 0) and reads_as_question(text)


def _tool_work_follows(items: list[Json], position: int) -> bool:
    """Whether this message was taken as a new question when it was the newest."""
    for later in range(position + 1, len(items)):
        if items[later].get("role") == "user":
            break
        if items[later].get("type") == "function_call":
            return True
    return False


def _read_work(task: Progress, item: Json, position: int) -> bool:
    """Apply an item other than a user message, and say whether it stands where a new request began."""
    match item.get("type", "message"):
        case "message":
            text = text_of(item)
            if ANSWER_END in text or (item.get("id") == ANSWER_ID and TRIM_MARK in text):
                task.answered = True
            elif item.get("role") == "assistant" and task.steps and text in (task.question, *task.unread):
                task.answered = True  # an echo
        case "function_call" if item.get("name") == QUESTION_TOOL:
            task.question_call = item["call_id"]
        case "function_call":
            task.steps += 1
        case "function_call_output" if item["call_id"] in task.approvals:
            task.approvals[item["call_id"]] = "ran"
            return True
        case "function_call_output" if item["call_id"] == task.question_call:
            task.users_choice = text_of(item)
            return True
        case "task_continue_request":
            task.checkpoints.append(position)
        case "task_continue_response":
            return True
        case "mcp_approval_request":
            task.approvals[item["id"]] = "asked"
        case "mcp_approval_response" if item["approval_request_id"] in task.approvals:
            task.approvals[item["approval_request_id"]] = "granted" if item["approve"] else "denied"
            return True
    return False
