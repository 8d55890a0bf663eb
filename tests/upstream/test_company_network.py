"""HTTP proxies, a company's own CA, and netrc. Every server here is on loopback."""

import asyncio
import base64
import contextlib
import os
import socket
import ssl

import pytest
import trustme
from aiohttp import web

from proxy.simulator import Simulator
from proxy.upstream import client as client_module
from proxy.upstream.client import Client, NotSentError
from tests.support.api import Api, scenario


@pytest.fixture
def get(monkeypatch, stack):
    """One request by a client that starts with these variables, to a server that it takes for a remote one."""
    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    async def request(url, remote=True, **environ):
        for name, value in environ.items():
            monkeypatch.setenv(name, value)
        if remote:
            monkeypatch.setattr(client_module, "is_loopback", lambda host: False)
        client = Client()
        stack.push_async_exit(client)
        with contextlib.closing(await client.send("GET", url, {})) as reply:
            return reply.status

    return request


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


@pytest.fixture
async def tls_simulator(stack, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    runner = web.AppRunner(Simulator().app)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    return f"https://127.0.0.1:{runner.addresses[0][1]}"


@pytest.mark.parametrize("prefix", ["http://ann:p%40ss@", "ann:p%40ss@"])
async def test_http_proxy_is_honoured_with_its_password(agent, get, closed_port, prefix):
    url = f"http://127.0.0.1:{closed_port}/a"
    asking = asyncio.create_task(get(url, HTTP_PROXY=agent.url.replace("http://", prefix)))
    call = await agent.next_call()
    call.refuse(418)
    assert await asking == 418 and call.request.raw_path == url
    assert call.headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'ann:p@ss').decode()}"


async def test_https_proxy_is_asked_for_a_tunnel_and_its_refusal_means_not_sent(get, stack, closed_port):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    proxy = await stack.enter_async_context(await asyncio.start_server(refuse, "127.0.0.1", 0))
    with pytest.raises(NotSentError, match="the HTTP proxy answered 407"):
        await get(f"https://127.0.0.1:{closed_port}/", HTTPS_PROXY=f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    assert asked[0].startswith(b"CONNECT 127.0.0.1:%d " % closed_port)


@pytest.mark.parametrize("port", ["{}", "port"])
async def test_a_proxy_that_is_down_or_mistyped_is_named_without_its_password(simulator, get, closed_port, port):
    with pytest.raises(NotSentError, match="HTTP proxy") as error:
        await get(simulator.url, HTTP_PROXY=f"http://ann:SECRET@127.0.0.1:{port.format(closed_port)}")
    assert "SECRET" not in str(error.value)


@pytest.mark.parametrize("how", [{"NO_PROXY": "example.com, 127.0.0.1"}, {"remote": False}])
async def test_no_proxy_and_loopback_go_direct(simulator, get, closed_port, how):
    assert await get(f"{simulator.url}/simulator/tasks", HTTP_PROXY=f"127.0.0.1:{closed_port}", **how) == 200


async def test_netrc_is_not_read(agent, get, tmp_path):
    (tmp_path / "netrc").write_text("default login ann password SECRET\n")
    asking = asyncio.create_task(get(agent.url, NETRC=str(tmp_path / "netrc")))
    call = await agent.next_call()
    call.refuse(401)
    assert await asking == 401 and "Authorization" not in call.headers


async def test_an_unknown_ca_is_refused_with_the_fix(tls_simulator, get):
    with pytest.raises(NotSentError, match=r"certificate verify failed.*SSL_CERT_FILE"):
        await get(tls_simulator)


async def test_ssl_cert_file_makes_a_ca_known(tls_simulator, servers, http, tmp_path):
    server = servers.proxy(tls_simulator, environ={"SSL_CERT_FILE": str(tmp_path / "ca.pem")})
    assert (await (await Api(http, server.url).stream(**scenario())).final())["longtask"]["segments"] == 3
