"""What is particular to the Databricks Supervisor. The rest works for any Responses endpoint."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from proxy.protocol.wire.jsonio import Json, as_text

CHECKPOINT = "task_continue_request"
CHECKPOINT_REPLY = "task_continue_response"
PLATFORM_OUTPUT = "databricks_output"

LongTask = bool | Literal["client"]

_AGENT_MARKER = re.compile(r"\s*<name>([^<>]{0,200})</name>\s*")
_MARKER_SO_FAR = re.compile(r"\s{0,200}(?:<name>[^<>]{0,200})?(<.*)?", re.DOTALL)
_HAND_OFF_NOTE = re.compile(r"\s*(handed off|(successfully )?transferred) to\b", re.IGNORECASE)


@dataclass(frozen=True)
class AgentError:
    code: str
    message: str
    # OpenAI's errors have a broad type beside their code.
    type: str = ""

    def __str__(self) -> str:
        return ": ".join(part for part in (self.code, self.message) if part)


def checkpoint_reply(checkpoint: Json) -> Json:
    return {"type": CHECKPOINT_REPLY, "continue_request_id": checkpoint.get("id")}


def request_body(body: Json, long_task: LongTask) -> Json:
    """The body of a segment, without its history."""
    body = {**body, "stream": True}
    if long_task == "client":
        return body
    options = dict(body.pop("databricks_options", None) or {})
    if long_task:
        options["long_task"] = True
    else:
        options.pop("long_task", None)
    return {**body, "databricks_options": options} if options else body


def is_agent_marker(text: str) -> bool:
    return agent_named_by(text) is not None


def agent_named_by(text: str) -> str | None:
    """A whole message `<name>X</name>` hands the task to a sub-agent, or back."""
    found = _AGENT_MARKER.fullmatch(text)
    return found[1] if found else None


def may_become_marker(text: str) -> bool:
    found = _MARKER_SO_FAR.fullmatch(text)
    return found is not None and any(tag.startswith((found[1] or "").rstrip()) for tag in ("<name>", "</name>"))


def is_hand_off_note(output: Any) -> bool:
    return isinstance(output, str) and _HAND_OFF_NOTE.match(output) is not None


def error_in(event: Json) -> AgentError | None:
    """The error that an event or an HTTP body reports, in any of the platform's spellings."""
    kind = event.get("type")
    response = event["response"] if isinstance(event.get("response"), dict) else {}
    status = response.get("status") if kind in ("response.completed", "response.incomplete") else "completed"
    if kind == "response.failed" or status == "failed" or (status is None and response.get("error")):
        return describe(response.get("error") or event.get("error"))
    if kind == "response.cancelled" or status == "cancelled":
        return describe(response.get("error") or "the response was cancelled at the agent")
    if event.get("error"):
        error = describe(event["error"])
        return error if error.code else replace(error, code=as_text(event.get("code") or ""))
    if (
        kind in ("error", "response.error")
        or event.get("object") == "error"
        or (kind is None and event.get("error_code"))
    ):
        return describe(event)
    platform = event.get(PLATFORM_OUTPUT)
    if isinstance(platform, dict) and platform.get("error"):
        return describe(platform["error"])
    return None


def describe(error: Any) -> AgentError:
    if not isinstance(error, dict):
        return AgentError("", as_text(error or "the agent gave no reason"))
    # Without a code, the type of OpenAI's errors is the best sign of their cause.
    kind = "" if error.get("type") in ("error", "response.error") else error.get("type")
    code = error.get("error_code") or error.get("code") or kind or ""
    return AgentError(as_text(code), as_text(error.get("message") or error), as_text(kind or ""))
