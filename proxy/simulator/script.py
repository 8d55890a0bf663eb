"""What the agent does in one segment, as a list of actions with no I/O."""

import json
from collections.abc import Iterator

from proxy.simulator import story
from proxy.simulator.actions import (
    Action,
    DropConnection,
    Fail,
    FinishTask,
    HoldPoint,
    Pause,
    Send,
    SendCheckpoint,
    SendItem,
    call,
    deltas,
    message,
    result,
    split_text,
)
from proxy.simulator.options import Options
from proxy.simulator.progress import Progress
from proxy.simulator.scenarios import QUESTION_TOOL, Scenario

# Seconds at pace 1.
_DELTA_SECONDS = 0.04
_TOOL_SECONDS = 3.4
_STALL_SECONDS = 20.0

_LONGEST_ALWAYS_NARRATED = 6


class Script:
    """A `detached` agent outlives its connection, so it has no time limit and goes on after a cut."""

    def __init__(
        self, scenario: Scenario, options: Options, task: Progress, pace: float, long_task: bool, detached: bool = False
    ) -> None:
        self._detached = detached
        self._scenario = scenario.name
        self._options = options
        self._task = task
        self._long_task = long_task
        self._pace = pace if options.pace is None else options.pace
        self._tool_seconds = _TOOL_SECONDS * self._pace if options.delay is None else options.delay
        self._steps_per_segment = options.steps or scenario.steps
        self._total_steps = self._steps_per_segment * (options.segments or scenario.segments)
        if task.wraps_up:
            self._total_steps = task.steps
        self._step = task.steps
        # A scenario breaks only once: not after the user has come back with another message.
        self._fault = None if task.resumed else scenario.name
        # Both count from 1 in every segment, so that ids clash between segments.
        self._messages = 0
        self._calls = 0

    def actions(self) -> Iterator[Action]:
        if self._scenario == "echo":
            yield from self._echo()
        elif self._task.answered:
            yield from self._answer_late_message()
        else:
            yield from self._run_granted_tools()
            yield from self._acknowledge()
            yield from self._work()

    def _work(self) -> Iterator[Action]:
        faulty_step = max(1, self._total_steps - 1)
        has_windows = self._long_task or not self._detached or self._scenario == "time_limit"
        while self._step < self._total_steps:
            self._step += 1
            fault = self._fault if self._step == faulty_step else None
            yield from self._tool_step(times_out=fault == "timeout")
            if fault == "cut" and self._detached:
                yield from self._say_through_a_cut()
            elif fault in ("timeout", "cut", "error"):
                yield from self._break(fault)
                return
            if fault == "stall":
                yield Pause(_STALL_SECONDS * self._pace)
            if has_windows and self._step < self._total_steps and self._step % self._steps_per_segment == 0:
                yield from self._end_of_window()
                return
        if self._scenario == "approval" and not self._task.approvals:
            yield from self._ask_for_approvals()
        elif self._scenario == "question" and self._task.question_call is None:
            yield from self._say(story.BEFORE_QUESTION)
            call_id = f"question_{self._task.earlier_steps + self._step}"
            yield SendItem(call(call_id, call_id, QUESTION_TOOL, story.QUESTION), last=True)
        else:
            yield from self._answer()

    def _say(self, text: str, last: bool = False) -> Iterator[Action]:
        # The paragraph break keeps messages apart for clients that only join the deltas.
        text += "" if last else "\n\n"
        item_id = self._next_message_id()
        yield from self._stream(item_id, split_text(text))
        yield SendItem(message(item_id, text), last=last)

    def _stream(self, item_id: str, pieces: list[str]) -> Iterator[Action]:
        return deltas(item_id, pieces, self._step, _DELTA_SECONDS * self._pace)

    def _next_message_id(self) -> str:
        self._messages += 1
        return f"msg_{self._messages}"

    def _sized(self, output: str) -> str:
        size = self._options.result_bytes
        return output if size is None else story.resized(output, size)

    def _acknowledge(self) -> Iterator[Action]:
        task = self._task
        if task.follows_another_task and task.segment == 1:
            yield from self._say(f'On to your next question: "{task.question}"')
        for steer in task.steers:
            yield from self._say(f'You added: "{steer}". I\'ll take that into account.')
        if task.unread and not task.steers:
            yield from self._say(story.RESUMING)

    def _tool_step(self, times_out: bool) -> Iterator[Action]:
        step = story.tool_step(self._step)
        if self._step <= _LONGEST_ALWAYS_NARRATED or self._calls == 0:
            yield from self._say(step.narration)
        self._calls += 1
        item_id = f"fc_{self._calls}"
        call_id = f"call_{self._calls}"
        yield SendItem(call(item_id, call_id, step.tool, step.arguments), runs=self._run_name())
        yield HoldPoint("tool")
        yield Pause(self._tool_seconds)
        if times_out:
            return
        # Results take turns at sharing their call's id and at having none.
        yield SendItem(result(item_id if self._step % 2 else None, call_id, self._sized(step.result)))
        if step.sub_agent_reply:
            for text in (f"<name>{step.tool}</name>", step.sub_agent_reply, "<name>supervisor</name>"):
                yield SendItem(message(self._next_message_id(), text))
                yield Pause(10 * _DELTA_SECONDS * self._pace)
        yield HoldPoint("step")

    def _run_name(self) -> str:
        return str(self._task.earlier_steps + self._step)

    def _end_of_window(self) -> Iterator[Action]:
        if self._scenario == "time_limit":
            yield from self._say(story.AT_TIME_LIMIT, last=True)
        elif self._long_task:
            yield HoldPoint("checkpoint")
            yield SendCheckpoint(self._step)
        else:
            yield from self._say(story.ASK_TO_GO_ON, last=True)

    def _say_through_a_cut(self) -> Iterator[Action]:
        for action in self._say(story.BEFORE_FAULT):
            yield action
            if action == HoldPoint("text"):
                yield DropConnection()

    def _break(self, fault: str) -> Iterator[Action]:
        if fault == "timeout":
            yield Pause(self._tool_seconds)
            yield Fail(504, "DEADLINE_EXCEEDED", "The request timed out while a tool was running.")
            return
        words = split_text(story.BEFORE_FAULT)
        yield from self._stream(self._next_message_id(), words[: len(words) * 2 // 3])
        yield DropConnection() if fault == "cut" else Fail(500, "INTERNAL_ERROR", "The agent hit an internal error.")

    def _ask_for_approvals(self) -> Iterator[Action]:
        yield from self._say(story.BEFORE_APPROVAL)
        count = self._options.approvals or 1
        for number in range(1, count + 1):
            request = {
                "type": "mcp_approval_request",
                "id": f"approval_{self._task.earlier_approvals + number}",
                "name": "publish_table",
                "arguments": json.dumps({"table": "q3_revenue_by_region", "dashboard": "finance", "page": number}),
                "server_label": "dashboards",
            }
            yield SendItem(request, last=number == count)

    def _run_granted_tools(self) -> Iterator[Action]:
        for request_id, state in self._task.approvals.items():
            if state == "granted":
                yield HoldPoint("tool")
                yield Pause(self._tool_seconds)
                yield SendItem(result(None, request_id, self._sized("Published 4 rows.")), runs=request_id)
                yield HoldPoint("step")

    def _reply_to_answers(self) -> str:
        lines = [
            f"You denied publishing page {page}, so I left it as it was."
            if state == "denied"
            else f"You approved publishing page {page} of the finance dashboard."
            for page, state in enumerate(self._task.approvals.values(), 1)
        ]
        if self._task.users_choice is not None:
            lines.append(f'You answered: "{self._task.users_choice}". The closest measure on record is net revenue.')
        return "".join(f"{line}\n\n" for line in lines)

    def _answer(self) -> Iterator[Action]:
        body, citations = story.answer(self._total_steps)
        body = self._reply_to_answers() + body
        count = self._options.deltas
        if count is not None and count > len(body):
            body = story.resized(body, count) + "\n"
        pieces = split_text(f"{body}\n{story.ANSWER_END}", count)
        if self._fault == "output_limit":
            yield from self._hit_output_limit(body[: len(body) * 2 // 3])
            return
        if self._scenario == "suggestions":
            pieces += story.SUGGESTION_DELTAS
        yield from self._stream(story.ANSWER_ID, pieces)
        for citation in citations:
            event = {"type": "response.output_text.annotation.added", "item_id": story.ANSWER_ID}
            yield Send({**event, "annotation": citation})
        yield SendItem(message(story.ANSWER_ID, "".join(pieces), citations), last=True)
        yield FinishTask()

    def _hit_output_limit(self, text: str) -> Iterator[Action]:
        item_id = self._next_message_id()
        yield from self._stream(item_id, split_text(text, self._options.deltas))
        yield SendItem(message(item_id, text) | {"status": "incomplete"}, last=True)
        response = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        yield Send({"type": "response.incomplete", "response": response})

    def _answer_late_message(self) -> Iterator[Action]:
        quotes = "".join(f'You added: "{steer}". ' for steer in self._task.steers)
        yield from self._say(f"{quotes}The analysis is complete, and the figures above still stand.", last=True)
        yield FinishTask()

    def _echo(self) -> Iterator[Action]:
        text = self._task.unread[-1] if self._task.unread else self._task.question
        self._step += 1
        yield SendItem(call("fc_1", "call_1", "echo", {}), runs=self._run_name())
        yield HoldPoint("tool")
        yield Pause(self._tool_seconds)
        yield SendItem(result("fc_1", "call_1", text))
        yield HoldPoint("step")
        yield from self._stream(story.ANSWER_ID, split_text(text, self._options.deltas))
        yield SendItem(message(story.ANSWER_ID, text), last=True)
        yield FinishTask()
