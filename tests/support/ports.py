"""Ports for servers that a test stops, while their clients go on calling."""

import contextlib
import itertools
import os
import random
import socket

# Below the ports that the system hands out, and shared out among the workers. So no other test's server can turn up at
# the address of one that is down.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_OURS = range(10_000 + _WORKER, 32_768, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
_untried = itertools.cycle(random.SystemRandom().sample(_OURS, len(_OURS)))


def free_port():
    for port in itertools.islice(_untried, len(_OURS)):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError(f"no port from {_OURS.start} to {_OURS.stop} is free")
