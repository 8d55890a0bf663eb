"""A small AG-UI client. It checks each event with the protocol's models, and keeps a thread's messages."""

import uuid

from ag_ui import core
from pydantic import TypeAdapter

from tests.support.api import Stream

EVENTS = TypeAdapter(core.Event)
APPROVED = {"approved": True}


def new_id():
    return str(uuid.uuid4())


def message(text, role="user", **fields):
    return {"id": new_id(), "role": role, "content": text, **fields}


def run_input(question="Why?", **props):
    return {"threadId": new_id(), "runId": new_id(), "messages": [message(question)], "forwardedProps": props}


def resume(interrupt_id, payload=APPROVED, status="resolved"):
    return [{"interruptId": interrupt_id, "status": status, "payload": payload}]


def code_of(last):
    """Of the failure that a run's last event tells of, or None."""
    return "cancelled" if last.get("outcome") == {"type": "cancelled"} else last.get("code")


class Run(Stream):
    def __init__(self, response, body, messages):
        super().__init__(response)
        self.body, self.messages = body, messages
        self._open = set()

    async def next(self):
        if event := await super().next():
            assert not EVENTS.validate_python(event).model_extra, event
            self._check_order(event)
            self._apply(event)
        return event

    async def end(self):
        while await self.next():
            pass
        assert self.events[-1]["type"] in ("RUN_FINISHED", "RUN_ERROR") and not (self._open or self.saw_done)
        return self.events[-1]

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    @property
    def texts(self):
        said = {}
        for event in self.of("TEXT_MESSAGE_CONTENT"):
            said[event["messageId"]] = said.get(event["messageId"], "") + event["delta"]
        return list(said.values())

    def _check_order(self, event):
        assert (event["type"] == "RUN_STARTED") == (len(self.events) == 1)
        thing, _, step = event["type"].rpartition("_")
        key = thing, event.get("messageId") or event.get("toolCallId") or event.get("subagentRunId")
        if thing in ("RUN", "") or step == "RESULT":
            return
        assert (key in self._open) != (step in ("START", "STARTED")), event
        if step in ("START", "STARTED", "END", "FINISHED", "ERROR"):
            self._open ^= {key}

    def _apply(self, event):
        def with_id(wanted, **new):
            if not any(each["id"] == wanted for each in self.messages):
                self.messages.append({"id": wanted, **new})
            return next(each for each in self.messages if each["id"] == wanted)

        call_id = event.get("toolCallId")
        match event["type"]:
            case "TEXT_MESSAGE_CONTENT":
                with_id(event["messageId"], role="assistant", content="")["content"] += event["delta"]
            case "TOOL_CALL_START":
                call = {"id": call_id, "type": "function", "function": {"name": event["toolCallName"], "arguments": ""}}
                with_id(call_id, role="assistant", toolCalls=[call])
            case "TOOL_CALL_ARGS":
                with_id(call_id)["toolCalls"][0]["function"]["arguments"] += event["delta"]
            case "TOOL_CALL_RESULT":
                with_id(event["messageId"], role="tool", toolCallId=call_id)["content"] = event["content"]


class Thread:
    def __init__(self, api, thread_id=None, model="supervisor"):
        self.api, self.id, self.path = api, thread_id or new_id(), f"/ag-ui/{model}"
        self.messages = []

    def body(self, question=None, **fields):
        self.messages += [message(question)] if question else []
        return {"threadId": self.id, "runId": new_id(), "messages": [*self.messages], **fields}

    async def run(self, question=None, **fields):
        body = self.body(question, **fields)
        response = await self.api.request("POST", self.path, body)
        assert response.status == 200, await response.text()
        return Run(response, body, self.messages)

    async def refusal(self, status, question=None, **fields):
        """Gives its code."""
        body = await self.api.post(self.path, self.body(question, **fields), status)
        return core.RunErrorEvent.model_validate(body).code
