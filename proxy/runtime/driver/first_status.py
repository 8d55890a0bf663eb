"""What a turn's first caller waits for before its headers go out."""

import asyncio
from dataclasses import dataclass, field

from proxy.protocol.wire.jsonio import Json
from proxy.upstream.replies import Refusal


@dataclass
class FirstStatus:
    """Known once the agent has accepted or refused the first segment, or the turn has ended."""

    known: asyncio.Future[None] = field(default_factory=asyncio.Future)
    # The agent's own reply, if the turn was discarded for it.
    refusal: Refusal | None = None
    # The agent's X-Request-Id, if it accepted in time.
    request_id: str | None = None
    # The final Response of a turn that ended before the agent accepted anything.
    response: Json | None = None

    def finish(self, refusal: Refusal | None = None, response: Json | None = None) -> None:
        if not self.known.done():
            self.refusal = refusal
            self.response = response
            self.known.set_result(None)
