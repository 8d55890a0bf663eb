"""Tells a reply that was written from one that arrived, as far as TCP knows."""

import asyncio
import contextlib
import socket
import sys

from aiohttp import web

from proxy.gateway.repeats import Receipt

if sys.platform == "linux":
    import fcntl
    import termios

# Seconds between two looks. A reply that is not acknowledged at the last counts as lost.
_PAUSES = (0, 0.01, 0.04, 0.05, 0.1, 0.1, 0.2, 0.5, *[1] * 29)


def receipt_of(request: web.Request) -> Receipt:
    """Call it in the request's handler."""
    handler = asyncio.current_task()
    assert handler

    async def has_arrived() -> bool:
        if (transport := request.transport) is None:
            return False
        with contextlib.ExitStack() as held:
            connection = None
            # A copy outlasts a client that closes at once. It would hold up a reply that only a close can end.
            with contextlib.suppress(OSError):
                if request.keep_alive and not transport.is_closing():
                    connection = held.enter_context(transport.get_extra_info("socket").dup())
            await asyncio.wait([handler])
            for pause in () if handler.cancelled() else _PAUSES:
                await asyncio.sleep(pause)
                if not (connection and _unacknowledged(connection)):
                    return True
        return False

    return has_arrived


def _unacknowledged(connection: socket.socket) -> int:
    """The bytes that the peer's system has not confirmed. Only Linux tells."""
    if sys.platform != "linux":
        return 0
    return int.from_bytes(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
