import asyncio
import socket
import sys

import pytest

from proxy.upstream.client import Client


@pytest.mark.skipif(sys.platform != "linux", reason="the option has another name elsewhere")
async def test_a_silent_connection_is_probed_after_a_minute(agent, stack):
    client = Client()
    stack.push_async_exit(client)
    sending = asyncio.create_task(client.send("POST", agent.url, {}))
    await (await agent.next_call()).send()
    reply = await sending
    stack.callback(reply.close)
    connected = reply._response.connection.transport.get_extra_info("socket")
    assert connected.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert connected.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 60
