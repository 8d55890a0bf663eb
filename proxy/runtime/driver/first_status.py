"""What a turn's first caller waits for before its headers go out."""

import asyncio

from proxy.protocol.wire.jsonio import Json
from proxy.upstream.replies import Refusal


class FirstStatus:
    """Known once the agent has accepted or refused the first segment, or the turn has ended."""

    __slots__ = ("known", "refusal", "request_id", "response")

    def __init__(self) -> None:
        self.known: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # The agent's own reply, if the turn was discarded for it.
        self.refusal: Refusal | None = None
        # The agent's X-Request-Id, if it accepted in time.
        self.request_id: str | None = None
        # The final Response of a turn that ended before the agent accepted anything.
        self.response: Json | None = None

    def finish(self, refusal: Refusal | None = None, response: Json | None = None) -> None:
        if not self.known.done():
            self.refusal = refusal
            self.response = response
            self.known.set_result(None)
