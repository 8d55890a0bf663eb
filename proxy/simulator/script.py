"""What the agent does in one segment."""

import asyncio
import json
import re

from proxy.simulator import story
from proxy.simulator.player import Player
from proxy.simulator.scenarios import QUESTION_TOOL
from proxy.simulator.wire import Json, Refusal

# Seconds at pace 1.
_DELTA_SECONDS = 0.04
_TOOL_SECONDS = 3.4
_STALL_SECONDS = 20.0

_LONGEST_ALWAYS_NARRATED = 6
_TIMED_OUT = "The request timed out while a tool was running."


class Script:
    """A `detached` agent outlives its connection, so it has no time limit and goes on after a cut."""

    def __init__(self, player: Player, detached: bool) -> None:
        scenario = player.segment.scenario
        options = self._options = player.segment.options
        task = self._task = player.segment.task
        self._player = player
        self._detached = detached
        self._scenario = scenario.name
        self._long_task = player.segment.long_task
        self._finishes_task = False
        self._tool_seconds = _TOOL_SECONDS * self._options.pace if options.delay is None else options.delay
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

    async def play(self) -> None:
        await self._player.begin()
        if self._scenario == "echo":
            await self._echo()
        elif self._task.answered:
            await self._answer_late_message()
        else:
            await self._run_granted_tools()
            await self._acknowledge()
            await self._work()
        await self._player.end()
        self._player.segment.record.finished = self._finishes_task

    async def _work(self) -> None:
        faulty_step = max(1, self._total_steps - 1)
        has_windows = self._long_task or not self._detached or self._scenario == "time_limit"
        while self._step < self._total_steps:
            self._step += 1
            fault = self._fault if self._step == faulty_step else None
            await self._tool_step(story.tool_step(self._step), times_out=fault == "timeout")
            if fault == "timeout":
                return
            if fault == "cut" and self._detached:
                await self._say(story.BEFORE_FAULT, cuts=True)
            elif fault in ("cut", "error"):
                await self._break(fault)
                return
            if fault == "stall":
                await _pause(_STALL_SECONDS * self._options.pace)
            if has_windows and self._step < self._total_steps and self._step % self._steps_per_segment == 0:
                await self._end_of_window()
                return
        if self._scenario == "approval" and not self._task.approvals:
            await self._ask_for_approvals()
        elif self._scenario == "question" and self._task.question_call is None:
            await self._say(story.BEFORE_QUESTION)
            call_id = f"question_{self._task.earlier_steps + self._step}"
            await self._player.item(_call(call_id, call_id, QUESTION_TOOL, story.QUESTION), last=True)
        else:
            await self._answer()

    async def _say(self, text: str, last: bool = False, cuts: bool = False) -> None:
        # The paragraph break keeps messages apart for clients that only join the deltas.
        text += "" if last else "\n\n"
        item_id = self._next_message_id()
        await self._stream(item_id, _split_text(text), cuts)
        await self._player.item(_message(item_id, text), last=last)

    async def _stream(self, item_id: str, pieces: list[str], cuts: bool = False) -> None:
        event = {"type": "response.output_text.delta", "item_id": item_id}
        for index, piece in enumerate(pieces):
            await self._player.event({**event, "delta": piece, "step": self._step})
            if index == (len(pieces) - 1) // 2:
                await self._player.reach("text")
                if cuts:
                    self._player.cut()
            await _pause(_DELTA_SECONDS * self._options.pace)

    def _next_message_id(self) -> str:
        self._messages += 1
        return f"msg_{self._messages}"

    def _sized(self, output: str) -> str:
        size = self._options.result_bytes
        return output if size is None else story.resized(output, size)

    async def _acknowledge(self) -> None:
        task = self._task
        if task.follows_another_task and task.segment == 1:
            await self._say(f'On to your next question: "{task.question}"')
        for steer in task.steers:
            await self._say(f'You added: "{steer}". I\'ll take that into account.')
        if task.unread and not task.steers:
            await self._say(story.RESUMING)

    async def _tool_step(self, step: story.ToolStep, times_out: bool = False) -> None:
        if step.narration and (self._step <= _LONGEST_ALWAYS_NARRATED or self._calls == 0):
            await self._say(step.narration)
        self._calls += 1
        item_id = f"fc_{self._calls}"
        call_id = f"call_{self._calls}"
        run_name = str(self._task.earlier_steps + self._step)
        await self._player.item(_call(item_id, call_id, step.tool, step.arguments), runs=run_name)
        await self._run_tool()
        if times_out:
            await _pause(self._tool_seconds)
            await self._player.fail(Refusal(_TIMED_OUT, 504, "DEADLINE_EXCEEDED"))
            return
        # Results take turns at sharing their call's id and at having none.
        await self._player.item(_result(item_id if self._step % 2 else None, call_id, self._sized(step.result)))
        if step.sub_agent_reply:
            for text in (f"<name>{step.tool}</name>", step.sub_agent_reply, "<name>supervisor</name>"):
                await self._player.item(_message(self._next_message_id(), text))
                await _pause(10 * _DELTA_SECONDS * self._options.pace)
        await self._player.reach("step")

    async def _run_tool(self) -> None:
        await self._player.reach("tool")
        await _pause(self._tool_seconds)

    async def _end_of_window(self) -> None:
        if self._scenario == "time_limit":
            await self._say(story.AT_TIME_LIMIT, last=True)
        elif self._long_task:
            await self._player.reach("checkpoint")
            await self._player.checkpoint(self._step)
        else:
            await self._say(story.ASK_TO_GO_ON, last=True)

    async def _break(self, fault: str) -> None:
        words = _split_text(story.BEFORE_FAULT)
        await self._stream(self._next_message_id(), words[: len(words) * 2 // 3])
        if fault == "cut":
            self._player.cut()
        else:
            await self._player.fail(Refusal("The agent hit an internal error.", 500, "INTERNAL_ERROR"))

    async def _ask_for_approvals(self) -> None:
        await self._say(story.BEFORE_APPROVAL)
        count = self._options.approvals or 1
        for number in range(1, count + 1):
            request = {
                "type": "mcp_approval_request",
                "id": f"approval_{self._task.earlier_approvals + number}",
                "name": "publish_table",
                "arguments": json.dumps({"table": "q3_revenue_by_region", "dashboard": "finance", "page": number}),
                "server_label": "dashboards",
            }
            await self._player.item(request, last=number == count)

    async def _run_granted_tools(self) -> None:
        for request_id, state in self._task.approvals.items():
            if state == "granted":
                await self._run_tool()
                await self._player.item(_result(None, request_id, self._sized("Published 4 rows.")), runs=request_id)
                await self._player.reach("step")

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

    async def _answer(self) -> None:
        body, citations = story.answer(self._total_steps)
        body = self._reply_to_answers() + body
        count = self._options.deltas
        if count is not None and count > len(body):
            body = story.resized(body, count) + "\n"
        pieces = _split_text(f"{body}\n{story.ANSWER_END}", count)
        if self._fault == "output_limit":
            await self._hit_output_limit(body[: len(body) * 2 // 3])
            return
        if self._scenario == "suggestions":
            pieces += story.SUGGESTION_DELTAS
        await self._stream(story.ANSWER_ID, pieces)
        for citation in citations:
            event = {"type": "response.output_text.annotation.added", "item_id": story.ANSWER_ID}
            await self._player.event({**event, "annotation": citation})
        await self._player.item(_message(story.ANSWER_ID, "".join(pieces), citations), last=True)
        self._finishes_task = True

    async def _hit_output_limit(self, text: str) -> None:
        item_id = self._next_message_id()
        await self._stream(item_id, _split_text(text, self._options.deltas))
        await self._player.item(_message(item_id, text) | {"status": "incomplete"}, last=True)
        response = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        await self._player.event({"type": "response.incomplete", "response": response})

    async def _answer_late_message(self) -> None:
        quotes = "".join(f'You added: "{steer}". ' for steer in self._task.steers)
        await self._say(f"{quotes}The analysis is complete, and the figures above still stand.", last=True)
        self._finishes_task = True

    async def _echo(self) -> None:
        text = self._task.unread[-1] if self._task.unread else self._task.question
        self._step += 1
        await self._tool_step(story.ToolStep("", "echo", {}, text))
        await self._stream(story.ANSWER_ID, _split_text(text, self._options.deltas))
        await self._player.item(_message(story.ANSWER_ID, text), last=True)
        self._finishes_task = True


async def _pause(seconds: float) -> None:
    if seconds:
        await asyncio.sleep(seconds)


def _message(item_id: str, text: str, citations: list[Json] | None = None) -> Json:
    part: Json = {"type": "output_text", "text": text}
    if citations:
        part["annotations"] = citations
    return {"type": "message", "id": item_id, "role": "assistant", "content": [part]}


def _call(item_id: str, call_id: str, tool: str, arguments: Json) -> Json:
    encoded = json.dumps(arguments)
    return {"type": "function_call", "id": item_id, "call_id": call_id, "name": tool, "arguments": encoded}


def _result(item_id: str | None, call_id: str, output: str) -> Json:
    item = {"type": "function_call_output", "call_id": call_id, "output": output}
    return item if item_id is None else item | {"id": item_id}


def _split_text(text: str, count: int | None = None) -> list[str]:
    """Cut text into words, or into `count` even pieces if it has that many characters."""
    if count is None:
        return re.findall(r"\S+\s*|\s+", text)
    count = min(count, len(text))
    return [text[len(text) * piece // count : len(text) * (piece + 1) // count] for piece in range(count)]
