"""Gives the turns that wait for a credential their owner's next one, whatever the request was about."""

import asyncio
import contextlib
import time

from proxy.runtime.instance import Instance
from proxy.store.database import StoreUnavailableError
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.rules import holder_choice, unattended
from proxy.upstream.headers import Credential

_SHORTEST_PAUSE = 0.5
# An owner who keeps showing a refused token takes at most this share of the time.
_SHARE = 0.1


class Waker:
    """Owns the searches under way, one for each owner and credential. No request waits for one."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        # Whether the credential was shown again since its search began.
        self._shown_again: dict[tuple[str, str], bool] = {}

    def wake(self, owner: str, credential: Credential) -> None:
        if credential.secrets and unattended.outlives_a_token(owner):
            key = (owner, credential.fingerprint)
            if key not in self._shown_again:
                self._instance.tasks.spawn(self._search_while_shown(owner, credential))
            self._shown_again[key] = True

    async def _search_while_shown(self, owner: str, credential: Credential) -> None:
        key = (owner, credential.fingerprint)
        try:
            while self._shown_again[key]:
                self._shown_again[key] = False
                began = time.monotonic()
                with contextlib.suppress(StoreUnavailableError):
                    await self._search(owner, credential)
                await asyncio.sleep(max(_SHORTEST_PAUSE, (time.monotonic() - began) / _SHARE))
        finally:
            del self._shown_again[key]

    async def _search(self, owner: str, credential: Credential) -> None:
        def wanted(turn: Turn) -> bool:
            return holder_choice.wakes_with(turn, credential.fingerprint)

        for turn_id in await self._instance.store.leases.waiting_for_credential_of([owner]):
            if not self._instance.leaving:
                with contextlib.suppress(RequestError):
                    await self._instance.drivers.take_if(turn_id, wanted, credential)
