"""What a reply that is not a stream says about the segment."""

import contextlib
import email.utils
import time
from collections.abc import Mapping
from dataclasses import dataclass

from proxy.protocol import dialect, jsonio
from proxy.turn import failures
from proxy.upstream.client import Reply
from proxy.upstream.headers import end_to_end, redacted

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


async def refusal_of(reply: Reply, sent_headers: Mapping[str, str]) -> Refusal:
    body = redacted((await reply.short_body()).decode("latin-1"), sent_headers).encode("latin-1")
    headers = [
        (name, redacted(value, sent_headers))
        for name, value in end_to_end(reply.headers.items())
        if name.lower() not in _NOT_PASSED_ON
    ]
    return Refusal(
        reply.status, headers, body, _detail(reply, body), _retry_after(reply.headers.get("Retry-After", ""))
    )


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


def _retry_after(value: str) -> float | None:
    if value.isascii() and value.replace(".", "", 1).isdigit():
        return float(value)
    date = email.utils.parsedate_tz(value)
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
