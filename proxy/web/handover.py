"""Passes the listening sockets from one process to its successor, so that the port never closes.

They meet at a Unix socket in a folder of their user's. The successor asks, and gets copies of the sockets. Once it
serves on them it says so, and only then does the other stop accepting. So one that fails to start changes nothing.
"""

import asyncio
import contextlib
import os
import socket
import sys
import tempfile
import zlib
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from proxy.logs import logger

_REPLACE = b"R"
_IF_LEAVING = b"L"
_SERVING = b"S"
_ANSWER_WITHIN = 5
_START_WITHIN = 600
_MOST_SOCKETS = 16


class Handover:
    """Owns the line to the predecessor, and then the place where a successor asks."""

    def __init__(self, host: str, port: int) -> None:
        self.inherited: list[socket.socket] = []
        self._name = f"{port}-{zlib.crc32(ascii(host).encode())}"
        self._predecessor: socket.socket | None = None
        self._place: Path | None = None

    def ask(self, replace: bool) -> None:
        """Blocks. Only a process that is leaving gives its sockets, unless it is to be replaced."""
        with contextlib.suppress(OSError):
            place = self._meeting_place()
            self._predecessor = line = socket.socket(socket.AF_UNIX)
            line.settimeout(_ANSWER_WITHIN)
            line.connect(str(place))
            line.sendall(_REPLACE if replace else _IF_LEAVING)
            self.inherited = [socket.socket(fileno=each) for each in socket.recv_fds(line, 1, _MOST_SOCKETS)[1]]

    def relieve(self) -> None:
        """Blocks until the predecessor takes no more work. It may have exited meanwhile."""
        for each in self.inherited:
            each.close()
        if self._predecessor:
            with contextlib.suppress(OSError), self._predecessor:
                self._predecessor.sendall(_SERVING)
                self._predecessor.recv(1)

    def offer(self) -> socket.socket | None:
        try:
            place = self._meeting_place()
            place.unlink(missing_ok=True)
            door = socket.create_server(str(place), family=socket.AF_UNIX)
        except OSError as error:
            logger.warning("no_handover", cause=str(error))
            return None
        door.setblocking(False)
        self._place = place
        return door

    async def await_successor(
        self,
        door: socket.socket,
        servers: Sequence[asyncio.Server],
        is_leaving: Callable[[], bool],
        step_down: Callable[[], Awaitable[None]],
    ) -> None:
        loop = asyncio.get_running_loop()
        with door:
            while True:
                try:
                    line, _ = await loop.sock_accept(door)
                except OSError:
                    # The process is out of open files for the moment.
                    await asyncio.sleep(1)
                    continue
                with line, contextlib.suppress(OSError):
                    wish = await asyncio.wait_for(loop.sock_recv(line, 1), _ANSWER_WITHIN)
                    if wish != _REPLACE and not is_leaving():
                        continue
                    socket.send_fds(line, [wish], [each.fileno() for server in servers for each in server.sockets])
                    if await asyncio.wait_for(loop.sock_recv(line, 1), _START_WITHIN) == _SERVING:
                        self.close(servers)
                        await step_down()
                        return

    def close(self, servers: Sequence[asyncio.Server] = ()) -> None:
        """In one step, so that a newcomer finds either somebody to ask or a free port."""
        if self._place:
            self._place.unlink(missing_ok=True)
            self._place = None
        for each in (*servers, *self.inherited, self._predecessor):
            if each:
                each.close()

    def _meeting_place(self) -> Path:
        if sys.platform == "win32":
            raise OSError("Windows has no Unix sockets")
        folder = Path(tempfile.gettempdir(), f"longtask-proxy-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise PermissionError(f"{folder} must belong to this user alone")
        return folder / self._name
