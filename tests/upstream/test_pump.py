import asyncio
import contextlib
import gc
import gzip
import itertools
import random
import weakref

import pytest

from proxy.upstream.client import Client, ConnectionLostError

CHUNKED = b"Transfer-Encoding: chunked\r\n"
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
    stack.push_async_exit(client)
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


def chunked(piece, size=b"%x"):
    return size % len(piece) + b"\r\n" + piece + b"\r\n"


async def pumped(stack, headers, reads):
    """What comes out of a body that arrives in exactly these reads."""
    client, pieces, closed = Client(), [], asyncio.Event()

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n%b\r\n" % headers)
        await closed.wait()
        writer.close()

    stack.push_async_exit(client)
    server = await stack.enter_async_context(await asyncio.start_server(answer, "127.0.0.1", 0))
    stack.callback(closed.set)
    reply = await client.send("GET", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/", {})
    transport = reply._response.connection.transport
    pumping = asyncio.ensure_future(reply.pump(pieces.append))
    await asyncio.sleep(0)
    # A socket may merge two writes into one read, so the reads are handed to its protocol.
    for data in reads:
        transport.get_protocol().data_received(data)
    closed.set()
    await pumping
    return b"".join(pieces)


@pytest.mark.parametrize("seed", range(20))
async def test_a_chunked_body_comes_out_whole_however_its_reads_are_cut(stack, seed):
    chance = random.Random(seed)
    # Some pieces hold what looks like a chunk, and the cuts often leave just that as a read.
    kinds = [b"data: {}\n\n", b"data: {}\r\n\r\n", b"x" * 171, chunked(b"inner"), chunked(b"one") + chunked(b"two")]
    pieces, reads = chance.choices(kinds, k=60), []
    for piece in pieces:
        data = chunked(piece, chance.choice([b"%x", b"%x", b"%X", b"0%x", b"%x;note"]))
        head = data.index(b"\n") + 1
        cuts = chance.choice([[], [], [], [head, len(data) - 2], [1], [chance.randrange(1, len(data))]])
        reads += [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)])]
        if len(reads) > 1 and chance.random() < 0.1:
            reads[-2:] = [b"".join(reads[-2:])]
    assert await pumped(stack, CHUNKED, [*reads, chunked(b"")]) == b"".join(pieces)


async def test_a_compressed_body_is_never_passed_on_as_it_came(stack):
    text = b"data: {}\n\n" * 20
    # Level 0 leaves the text as it is, so most chunks look like plain ones.
    packed = gzip.compress(text, compresslevel=0)
    reads = [chunked(packed[start : start + 10]) for start in range(0, len(packed), 10)]
    assert await pumped(stack, CHUNKED + b"Content-Encoding: gzip\r\n", [*reads, chunked(b"")]) == text


async def test_a_body_without_chunks_keeps_what_looks_like_one(stack):
    reads = [chunked(b"text")] * 3
    assert await pumped(stack, b"Connection: close\r\n", reads) == b"".join(reads)


async def test_a_connection_that_ends_between_two_chunks_is_lost(stack):
    with pytest.raises(ConnectionLostError):
        await pumped(stack, CHUNKED, [chunked(b"text")] * 3)
