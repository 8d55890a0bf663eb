"""Databricks' DurableAgentServer, with a handler that follows the test's settings."""

import bisect
import functools
import json
from collections import defaultdict

from databricks_agentkit import DurableAgentServer
from databricks_agentkit.runtime.runtime import Runtime
from databricks_agentkit.runtime.store import InMemoryRuntimeStore

from tests.vendors.servers.hosting import PlainPostgres, serve, settings
from tests.vendors.servers.sources import DELTA, ITEM, remote, responses_events, text_of


class Session:
    """Owns one conversation's history, and is as strict about approvals as the vendor's OpenAI template."""

    def __init__(self):
        self.history = []
        self.pending = []

    def take(self, payload, style):
        if payload.get("resume") is None:
            answered = [each["approval_request_id"] for each in payload["messages"] if "approve" in each]
            if [each["id"] for each in self.pending] != (answered if style == "responses" else []):
                raise ValueError("An approval is pending.")
            self.history, self.pending = self.history + payload["messages"], []
            return
        if style == "responses":
            raise ValueError("This handler sent no interrupt.")
        decisions = payload["resume"]["decisions"]
        if not self.pending or [each["call_id"] for each in decisions] != [each["id"] for each in self.pending]:
            raise ValueError("There must be one decision for each pending call, in order.")
        for each in decisions:
            answer = {
                "approval_request_id": each["call_id"],
                "approve": {"approve": True, "reject": False}[each["type"]],
            }
            self.history.append({"type": "mcp_approval_response", "id": each["call_id"], **answer})
        self.history += [{"role": "user", "content": each["message"]} for each in decisions if "message" in each][:1]
        self.pending = []

    def keep(self, item):
        if item["type"] == "function_call_output":
            self.history = [each for each in self.history if each.get("approval_request_id") != item["call_id"]]
        elif item["type"] == "mcp_approval_request":
            self.pending.append(item)
        self.history.append(item)

    def as_template_message(self, item):
        if item["type"] == "message":
            return {"role": "assistant", "content": text_of(item)}
        if item["type"] == "function_call":
            return {"role": "assistant", "content": "", "tool_calls": [_action(item)]}
        calls = (each for each in reversed(self.history) if "name" in each)
        name = next(each["name"] for each in calls if each.get("call_id", each["id"]) == item["call_id"])
        return {"role": "tool", "name": name, "content": item["output"]}

    def interrupt(self):
        requests = [_action(item) | {"call_id": item["id"]} for item in self.pending]
        return {"type": "interrupt", "id": self.pending[0]["id"], "value": {"action_requests": requests}}


def _action(item):
    return {"name": item["name"], "args": json.loads(item["arguments"])}


SESSIONS = defaultdict(Session)


async def handle(value, context):
    now = settings()
    if now["source"] == "remote":
        return await relay(now["url"], value, context)
    if not context.session_id:
        raise ValueError("A session_id is required.")
    payload = {"messages": value} if isinstance(value, list) else value
    session = SESSIONS[context.session_id]
    custom_inputs = payload.get("custom_inputs", {})
    style = custom_inputs.get("style", now["style"])
    session.take(payload, style)
    events = responses_events(now, list(session.history), custom_inputs)
    if style == "responses":
        return await in_responses_style(events, session, context.emit)
    return await in_template_style(events, session, context.emit if style == "template" else _emit_nothing)


async def relay(url, value, context):
    """`{"return": VALUE}` sets the run's output."""
    body = {"id": context.invocation_id, "session_id": context.session_id, "attempt": context.attempt, "input": value}
    output = None
    async for event in remote(url, body):
        if "return" in event:
            output = event["return"]
        else:
            await context.emit(event)
    return output


async def in_responses_style(events, session, emit):
    output = []
    async for event in events:
        if event["type"] == ITEM:
            session.keep(event["item"])
            output.append(event["item"])
        await emit(event)
    return {"output": output}


async def in_template_style(events, session, emit):
    output = []
    async for event in events:
        if event["type"] == DELTA:
            await emit({"type": "delta", "content": event["delta"], "id": event["item_id"]})
            continue
        session.keep(event["item"])
        if event["item"]["type"] != "mcp_approval_request":
            output.append(session.as_template_message(event["item"]))
            await emit({"type": "message", "message": output[-1]})
    if session.pending:
        output.append(session.interrupt())
        await emit(output[-1])
    return {"output": output, "status": "interrupted" if session.pending else "completed"}


async def _emit_nothing(event):
    pass


class IndexedStore(InMemoryRuntimeStore):
    """The vendor's store looks at every event of every run for each read, which thousands of runs cannot afford."""

    def __init__(self):
        super().__init__()
        self._by_run = defaultdict(list)

    def _append_event(self, invocation_id, attempt, event):
        self._by_run[invocation_id].append(super()._append_event(invocation_id, attempt, event))
        return self.persisted_events[-1]

    async def events(self, invocation_id=None, after_sequence=None, session_id=None):
        if invocation_id is None:
            return await super().events(invocation_id, after_sequence, session_id)
        log = self._by_run[invocation_id]
        return log[bisect.bisect(log, after_sequence or 0, key=lambda event: event.sequence_number) :]


def store():
    if not settings()["database"]:
        return IndexedStore()
    from databricks_agentkit.runtime.durability.lakebase_runtime_store import LakebaseDurableRuntimeStore

    return LakebaseDurableRuntimeStore(lakebase=PlainPostgres(), schema="public")


if __name__ == "__main__":
    if settings()["quick"]:
        # The server has no argument for these.
        timers = {"poll_seconds": 0.05, "heartbeat_seconds": 0.5, "stale_seconds": 5, "scan_seconds": 0.5}
        Runtime.from_store = functools.partial(Runtime.from_store, **timers)
    app = DurableAgentServer(runtime_store=store())
    app.invoke(handle)
    app.recover(handle)
    serve(app)
