"""What a reply that is not a stream says about the segment."""

import contextlib
import email.utils
import time
from dataclasses import dataclass

from proxy.protocol.model import dialect
from proxy.protocol.wire import jsonio
from proxy.turn.model import failures
from proxy.upstream.client import Reply
from proxy.upstream.headers import end_to_end
from proxy.upstream.redaction import Redactor

_NOT_PASSED_ON = ("content-length", "content-encoding", "set-cookie", "date", "server")


@dataclass(frozen=True)
class Refusal:
    """The agent's own reply, for a caller that can still be given it, and what it says."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes
    detail: str
    retry_after: float | None


def is_stream(reply: Reply) -> bool:
    return reply.status == 200 and reply.content_type == "text/event-stream"


async def refusal_of(reply: Reply, redactor: Redactor) -> Refusal:
    body = redactor.body(await reply.short_body())
    headers = [
        # An agent may well answer with the media type that a custom header named.
        (name, redactor.text(value, tokens_only=name.lower() == "content-type"))
        for name, value in end_to_end(reply.headers.items())
        if name.lower() not in _NOT_PASSED_ON
    ]
    detail = redactor.text(_detail(reply, body))
    return Refusal(reply.status, headers, body, detail, retry_after_of(reply))


def _detail(reply: Reply, body: bytes) -> str:
    if 300 <= reply.status < 400:
        target = reply.headers.get("Location", "").partition("?")[0]
        return f"HTTP {reply.status}, a redirect to {target}: check the upstream address and the credential"
    if reply.content_type == "text/html":
        return f"HTTP {reply.status} with a web page, not a stream: check the upstream address and the credential"
    said = body[: failures.MAX_DETAIL].decode(errors="replace").strip()
    with contextlib.suppress(ValueError):
        parsed = jsonio.loads(body)
        if isinstance(parsed, dict) and (error := dialect.error_in(parsed)):
            said = str(error)
        elif reply.status < 300:
            said = ""
    if reply.status < 300:
        return f"HTTP {reply.status} with {reply.content_type}, not a stream. {said}".strip()
    return f"HTTP {reply.status}: {said}" if said else f"HTTP {reply.status}"


def retry_after_of(reply: Reply) -> float | None:
    value = reply.headers.get("Retry-After", "")
    if value.isascii() and value.replace(".", "", 1).isdigit():
        return float(value)
    date = email.utils.parsedate_tz(value)
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
