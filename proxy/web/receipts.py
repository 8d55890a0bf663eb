"""Tells a reply that was written from one that arrived, as far as TCP knows."""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Awaitable

from aiohttp import web

from proxy.gateway.repeats import Receipt

if sys.platform == "linux":
    import fcntl
    import termios

# Seconds between two looks. A reply that is not acknowledged at the last counts as lost.
_PAUSES = (0.002, 0.01, 0.04, 0.05, 0.1, 0.1, 0.2, 0.5, *[1] * 29)


def receipt_of(request: web.Request) -> Receipt:
    """Call it in the request's handler."""
    handler = asyncio.current_task()
    assert handler

    def watch() -> Awaitable[bool]:
        transport = request.transport if request.transport and not request.transport.is_closing() else None
        connection = None
        # A copy outlasts a client that closes at once. It would hold up a reply that only a close can end.
        with contextlib.suppress(OSError):
            if transport and request.keep_alive:
                connection = transport.get_extra_info("socket").dup()
        return _has_arrived(handler, transport, connection)

    return watch


async def _has_arrived(
    handler: asyncio.Task[object], transport: asyncio.Transport | None, connection: socket.socket | None
) -> bool:
    with connection or contextlib.nullcontext():
        await asyncio.wait([handler])
        if transport is None or handler.cancelled():
            return False
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            is_unsent = not transport.is_closing() and transport.get_write_buffer_size()
            if not (is_unsent or (connection and _unacknowledged(connection))):
                return True
    return False


def _unacknowledged(connection: socket.socket) -> int:
    """The bytes that the peer's system has not confirmed. Only Linux tells."""
    if sys.platform != "linux":
        return 0
    return int.from_bytes(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
