"""What a reply that is not a stream says about the segment."""

import contextlib
import email.utils
import time
from collections.abc import Mapping
from dataclasses import dataclass

from proxy.config.settings import Route
from proxy.protocol import dialect, jsonio
from proxy.turn import failures
from proxy.turn.change import Outcome
from proxy.upstream.client import Reply
from proxy.upstream.headers import end_to_end, redacted

_NOT_PASSED_ON = ("content-length", "content-encoding", "set-cookie", "date", "server")


@dataclass(frozen=True)
class Refusal:
    """The agent's own reply, for a caller that can still be given it."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes


def is_stream(reply: Reply) -> bool:
    return reply.status == 200 and reply.content_type == "text/event-stream"


async def judge(reply: Reply, route: Route, sent_headers: Mapping[str, str], first: bool) -> tuple[Outcome, Refusal]:
    status = reply.status
    body = redacted((await reply.short_body()).decode("latin-1"), sent_headers).encode("latin-1")
    failure = failures.of_status(status, _detail(reply, body), first_segment=first, retry_statuses=route.retry_statuses)
    outcome = Outcome(
        "refused" if failures.is_refusal(status, route.retry_statuses) else "broken",
        failure=failure,
        status=status,
        retryable=status in route.retry_statuses,
        retry_after=_retry_after(reply.headers.get("Retry-After", "")),
    )
    headers = [
        (name, redacted(value, sent_headers))
        for name, value in end_to_end(reply.headers.items())
        if name.lower() not in _NOT_PASSED_ON
    ]
    return outcome, Refusal(status, headers, body)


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
