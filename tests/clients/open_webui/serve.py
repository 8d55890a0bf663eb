"""python serve.py PORT: Open WebUI, which may look up and connect to nothing but loopback."""

import os
import socket
import sys

import uvicorn


def refuse_other_hosts(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX:
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost"):
        print(f"OTHER HOST {host}", file=sys.stderr, flush=True)
        raise OSError(f"the client tests stay on loopback, and {host} was asked for")


sys.addaudithook(refuse_other_hosts)
# As its own command does, so that it finds its pages in the package.
os.environ["FROM_INIT_PY"] = "true"
print(f"http://127.0.0.1:{sys.argv[1]}", flush=True)
os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
# uvloop opens sockets without telling the hook.
uvicorn.run("open_webui.main:app", host="127.0.0.1", port=int(sys.argv[1]), loop="asyncio")
