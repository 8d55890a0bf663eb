"""The wait of a turn's first caller for the agent's first status."""

import asyncio

from proxy.protocol.jsonio import Json
from proxy.upstream.replies import Refusal


class Opening:
    __slots__ = ("_deciding", "_over", "caller_waiting", "refusal", "response")

    def __init__(self, caller_waiting: bool) -> None:
        self.caller_waiting = caller_waiting
        self.refusal: Refusal | None = None
        # The final Response of a turn that ended before the agent accepted anything.
        self.response: Json | None = None
        self._deciding = False
        self._over = asyncio.get_running_loop().create_future()

    def hold(self) -> None:
        """The turn may be about to be discarded, so its id must not go out now."""
        self._deciding = self.caller_waiting

    def finish(self, refusal: Refusal | None = None, response: Json | None = None) -> None:
        if not self._over.done():
            self.caller_waiting, self.refusal, self.response = False, refusal, response
            self._over.set_result(None)

    async def wait(self, timeout: float) -> None:
        try:
            await asyncio.wait([self._over], timeout=timeout)
            if self._deciding:
                await asyncio.wait([self._over], timeout=timeout)
        finally:
            self.caller_waiting = False
