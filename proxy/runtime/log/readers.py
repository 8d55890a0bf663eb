"""Follows a turn's log by cursor: from memory where it runs, from the store otherwise."""

from collections.abc import Awaitable, Callable

from proxy.protocol.wire.jsonio import Json
from proxy.runtime.context import Context
from proxy.runtime.driver.registry import DriverRegistry
from proxy.runtime.log.feed import BEYOND_EVERY_EVENT, NOWHERE, Feed, Sink
from proxy.runtime.log.remote_poller import RemotePoller
from proxy.runtime.tasks import MANY_ITEMS, off_loop
from proxy.runtime.timings import READER_PATIENCE
from proxy.store import turns
from proxy.store.events import LogPage
from proxy.store.retry import until_available
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.views.response import response_of

OnCredentialWanted = Callable[[], Awaitable[None]]


def stream_expired() -> RequestError:
    return RequestError("stream_expired", "The turn's events are no longer kept. Retrieve it without `stream`.")


async def shown(turn: Turn, items: list[Json]) -> Json:
    return await off_loop(len(items) > MANY_ITEMS, lambda: response_of(turn, items))


class Readers:
    """Gives each reader every frame once, wherever the turn runs and however often it moves."""

    def __init__(self, context: Context, drivers: DriverRegistry, poller: RemotePoller) -> None:
        self._context = context
        self._drivers = drivers
        self._poller = poller

    async def follow(
        self, turn_id: str, cursor: int, sink: Sink, on_credential_wanted: OnCredentialWanted | None = None
    ) -> Json | None:
        """Push every frame above `cursor`, to the turn's end. Gives the final Response if that is at hand."""
        feed: Feed | None = None
        while True:
            await sink.drain()
            if feed is None or (feed.closed and feed.response is None):
                feed = self._feed_of(turn_id)
            if feed and cursor + 1 >= feed.first:
                cursor = await feed.tap(cursor, sink)
                if feed.response and feed.is_over_for(cursor):
                    return feed.response
                continue
            stored_up_to = feed.first - 1 if feed else None
            page = await self._read(turn_id, cursor)
            if page.frames:
                sink.push(page.frames)
            cursor = page.cursor
            if page.at_end:
                # Others who read a large page meanwhile share it, for as long as this reader has it.
                await sink.drain()
                return None
            if page.frames:
                continue
            if page.stage is None:
                raise turns.not_found(turn_id)
            if page.stage in ("ended", "expired"):
                raise stream_expired()
            if stored_up_to is not None:
                # The numbers in between were skipped when the turn was taken by force.
                cursor = stored_up_to
                continue
            if page.stage == "credential" and on_credential_wanted:
                await on_credential_wanted()
            if not self._feed_of(turn_id):
                await self._poller.changed(turn_id, cursor, page.stage)

    async def final_response(self, turn_id: str, on_credential_wanted: OnCredentialWanted | None = None) -> Json:
        if response := await self.follow(turn_id, BEYOND_EVERY_EVENT, NOWHERE, on_credential_wanted):
            return response
        stored = await self._context.store.turns.get(turn_id)
        if stored is None:
            raise turns.not_found(turn_id)
        return await shown(stored.turn, stored.output or [])

    def _feed_of(self, turn_id: str) -> Feed | None:
        driver = self._drivers.get(turn_id)
        feed = driver.log.feed if driver else None
        return feed if feed and (feed.response or not feed.closed) else None

    async def _read(self, turn_id: str, cursor: int) -> LogPage:
        patience = READER_PATIENCE - self._context.health.down_for
        return await until_available(lambda: self._context.store.events.read(turn_id, cursor), patience)
