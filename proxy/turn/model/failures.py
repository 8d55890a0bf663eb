"""Every way in which a turn ends without an answer, and what to do about each."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

from proxy.protocol.model.dialect import AgentError
from proxy.turn.model.states import State

MAX_DETAIL = 2000
Severity = Literal["info", "warning", "error"]
Action = Literal["continue", "resend"]


class FailureBlock(TypedDict):
    code: str
    severity: Severity
    message: str
    action: Action | None
    detail: str


class FailureKind(NamedTuple):
    state: State
    severity: Severity
    action: Action | None
    message: str


def _broken(message: str) -> FailureKind:
    return FailureKind("failed", "error", "resend", message)


def _needs_change(message: str) -> FailureKind:
    return FailureKind("failed", "warning", None, message)


# Apps send these sentences back inside their histories, where they are recognised by their text.
TABLE = {
    "cancelled": FailureKind(
        "cancelled", "info", "continue", "This answer was stopped; continue to pick it up from here."
    ),
    "turn_not_run": FailureKind(
        "cancelled", "info", "resend", "This message was queued and did not run; send it again if you still want it."
    ),
    "agent_output_limit_exceeded": FailureKind(
        "incomplete", "warning", "continue", "The agent reached its output limit; continue to get the rest."
    ),
    "turn_limit_reached": FailureKind(
        "incomplete", "warning", "continue", "The task reached the limit for one turn; continue to let it go on."
    ),
    "agent_credential_expired": FailureKind(
        "failed", "warning", "continue", "The credential expired during the task; sign in again, then continue."
    ),
    "agent_unreachable": _broken("The agent could not be reached; send the question again."),
    "agent_rate_limited": _broken("The agent is taking too many requests; send the question again in a moment."),
    "agent_timeout": _broken("The agent took too long over one step; send the question again."),
    "agent_connection_lost": _broken("The connection to the agent was lost; send the question again."),
    "agent_error": _broken("The agent failed while working on this; send the question again."),
    "agent_protocol_error": _broken("The agent's reply was not a Responses stream; send the question again."),
    "agent_no_answer": _broken("The agent finished without an answer; send the question again."),
    "proxy_interrupted": _broken("The gateway was interrupted during the task; send the question again."),
    "turn_not_stored": FailureKind(
        "failed", "error", "continue", "The gateway could not store part of this task; continue from what was kept."
    ),
    "turn_unreadable": _needs_change("The gateway cannot read this turn from its store; restore it or delete it."),
    "agent_unavailable": _needs_change("The agent's endpoint is missing or stopped; check its name and start it."),
    "agent_access_denied": _needs_change("The agent refused the credential; use one that may query this endpoint."),
    "agent_request_rejected": _needs_change("The agent rejected the request; change it as the detail says."),
    "request_too_large": _needs_change("The history is too large for the agent; shorten it or start a new one."),
}
SENTENCES = frozenset(kind.message for kind in TABLE.values())
RECOVERABLE = ("agent_timeout", "agent_connection_lost", "proxy_interrupted")

_STOPPED_ENDPOINT = re.compile(r"endpoint\b.{0,80}\b(is|was|been) stopped", re.IGNORECASE)
_TOO_LARGE = re.compile(
    r"(request|payload|body).{0,40}(too large|size.{0,40}(exceed|limit))|\b4,?194,?304\b", re.IGNORECASE
)
# How OpenAI, Anthropic, Google, Bedrock and vLLM say that the model's context is full.
_CONTEXT_FULL = re.compile(
    r"context[ _]?(length|window|limit|size)[ _]?(is[ _])?exceeded|maximum context length|string_above_max_length"
    r"|exceeds?\b.{0,40}\bcontext (length|window|limit|size)|(prompt|input) is too long|request_too_large"
    r"|input token count.{0,40}exceeds|context_too_large",
    re.IGNORECASE,
)
# The same history would be refused again.
_REJECTED_CODE = re.compile(
    r"invalid_(request|prompt|image|base64|value|parameter)|content_(filter|policy)|_policy(_violation)?$"
    r"|^(image_|empty_image|unsupported_)|insufficient_quota|billing_|BadRequestError|MALFORMED_REQUEST|^400$",
    re.IGNORECASE,
)
_DENIED_CODE = re.compile(r"permission_(denied|error)|invalid_api_key|^403$", re.IGNORECASE)
_MISSING_CODE = re.compile(r"(model|endpoint)_not_found", re.IGNORECASE)
# MLflow's agent server reports an exception as its text. That of OpenAI's SDK has the model's reply in it.
_QUOTED_CODE = re.compile(r"Error code: \d{3} - .*?'(?:error_)?code': '(\w+)'")
_TIMEOUT_CODE = re.compile(r"DEADLINE_EXCEEDED|TIMEOUT", re.IGNORECASE)


@dataclass(frozen=True)
class Failure:
    code: str
    detail: str

    def __post_init__(self) -> None:
        if self.code not in TABLE:
            raise ValueError("no failure has this code")

    @property
    def kind(self) -> FailureKind:
        return TABLE[self.code]

    def block(self) -> FailureBlock:
        kind = self.kind
        return {
            "code": self.code,
            "severity": kind.severity,
            "message": kind.message,
            "action": kind.action,
            "detail": self.detail[:MAX_DETAIL],
        }


def is_refusal(status: int, retry_statuses: Collection[int]) -> bool:
    """Whether a status proves that the agent did not start on the request."""
    return status in retry_statuses or (400 <= status < 500 and status != 408)


def denied_code(first_segment: bool) -> str:
    return "agent_access_denied" if first_segment else "agent_credential_expired"


def of_status(status: int, detail: str, *, first_segment: bool, retry_statuses: Collection[int]) -> Failure:
    if status in (401, 403):
        code = denied_code(first_segment)
    elif status == 404 or _STOPPED_ENDPOINT.search(detail):
        code = "agent_unavailable"
    elif status == 429:
        code = "agent_rate_limited"
    elif status in retry_statuses:
        code = "agent_unreachable"
    elif status in (408, 504):
        code = "agent_timeout"
    elif status >= 500:
        code = "request_too_large" if _CONTEXT_FULL.search(detail) else "agent_error"
    elif status < 400:
        code = "agent_protocol_error"
    else:
        code = "request_too_large" if status == 413 or _is_about_size(detail) else "agent_request_rejected"
    return Failure(code, detail)


def of_stream_error(error: AgentError) -> Failure:
    quoted = _QUOTED_CODE.match(error.message[:MAX_DETAIL])
    cause = error.code or (quoted[1] if quoted else "")
    if cause == "max_output_tokens":
        code = "agent_output_limit_exceeded"
    elif _TIMEOUT_CODE.search(cause):
        code = "agent_timeout"
    elif cause == "rate_limit_exceeded":
        # Its message may say "request too large", of the tokens that are left for this minute.
        code = "agent_error"
    elif cause == "413" or _is_about_size(str(error)):
        code = "request_too_large"
    elif _DENIED_CODE.search(cause):
        code = "agent_access_denied"
    elif _MISSING_CODE.search(cause):
        code = "agent_unavailable"
    else:
        is_rejected = any(map(_REJECTED_CODE.search, (cause, error.type)))
        code = "agent_request_rejected" if is_rejected else "agent_error"
    return Failure(code, str(error))


def _is_about_size(detail: str) -> bool:
    return any(pattern.search(detail[:MAX_DETAIL]) for pattern in (_TOO_LARGE, _CONTEXT_FULL))
