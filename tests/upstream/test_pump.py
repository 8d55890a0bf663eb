import asyncio
import contextlib
import gc
import weakref

from proxy.upstream.client import Client, ConnectionLostError

WHOLE_ANSWER = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\ne\r\ndata: [DONE]\n\n\r\n"


class Closer:
    """Closes the reply at its first piece, as a segment does at [DONE]."""

    def __init__(self, reply):
        self.reply, self.pieces = reply, []

    def __call__(self, piece):
        self.reply.close()
        self.pieces.append(piece)


async def test_a_reply_that_is_closed_in_the_packet_of_its_headers_is_let_go(stack):
    closed = asyncio.Event()

    async def answer_and_stay(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(WHOLE_ANSWER)
        await reader.read()
        writer.close()
        closed.set()

    client = Client()
    stack.push_async_callback(client.close)
    server = await stack.enter_async_context(await asyncio.start_server(answer_and_stay, "127.0.0.1", 0))
    take = Closer(await client.send("GET", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/", {}))
    with contextlib.suppress(ConnectionLostError):
        await take.reply.pump(take)
    assert take.pieces == [b"data: [DONE]\n\n"]
    await closed.wait()
    left = weakref.ref(take)
    del take
    gc.collect()
    assert left() is None
