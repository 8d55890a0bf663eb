"""`proxy.start`: the proxy on a thread of a script or a notebook."""

import asyncio
import contextlib
import os
import threading
from concurrent.futures import Future, InvalidStateError
from pathlib import Path
from typing import Any

from proxy.app import running
from proxy.config.loading import load_embedded
from proxy.config.settings import Settings
from proxy.logs import logger
from proxy.turn.model.inputs import StopRequested

_open: set["Embedded"] = set()


def start(
    upstream: str | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    store: str | None = None,
    auth: dict[str, Any] | None = None,
    **route: Any,
) -> "Embedded":
    """Run the proxy on a free loopback port, until `close()` or the end of a `with` block.

    `upstream` is the workspace, or the agent's exact URL. Other keywords are the route's settings, and `auth` has
    those of `[auth]`. `config` names a file of settings. Turns are kept in memory, unless `store` is a store's URL.
    """
    route |= {} if upstream is None else {"upstream": upstream}
    return Embedded(load_embedded(Path(config).expanduser() if config else None, store, auth or {}, route))


class Embedded(contextlib.AbstractContextManager["Embedded"]):
    """Owns a thread, and the event loop on it. Point a client at `url`."""

    def __init__(self, settings: Settings) -> None:
        self._listening: Future[str] = Future()
        self._closing: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, args=[settings], name="longtask-proxy", daemon=True)
        _open.add(self)
        try:
            self._thread.start()
            self.url = self._listening.result()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Stop the running turns, and wait until their agents were told. Calling it again does no harm."""
        with contextlib.suppress(InvalidStateError):
            self._closing.set_result(None)
        if self._thread.is_alive():
            self._thread.join()
        _open.discard(self)

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<longtask-proxy at {self.url}{', closed' if self._closing.done() else ''}>"

    def _run(self, settings: Settings) -> None:
        try:
            # Not asyncio.run, which notebooks patch.
            with asyncio.Runner() as runner:
                runner.run(self._serve(settings))
        except BaseException as error:
            if self._listening.done():
                logger.exception("proxy_crashed")
            else:
                self._listening.set_exception(error)

    async def _serve(self, settings: Settings) -> None:
        serving = asyncio.current_task()
        assert serving is not None
        closing = asyncio.wrap_future(self._closing)
        # A start may wait long for its store.
        closing.add_done_callback(lambda _: self._listening.done() or serving.cancel())
        async with running(settings, os.environ) as proxy:
            self._listening.set_result(proxy.url)
            await closing
            # A plain shutdown would leave runs to a next instance, and none will come.
            for driver in proxy.state.instance.drivers:
                driver.post(StopRequested("the program closed its proxy"))


def _close_all() -> None:
    for each in list(_open):
        each.close()


# `atexit` runs too late: by then Python has ended the thread pools, and with them the store's thread.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]
