"""An OpenAI SDK that is cut off sends its request again, with no idempotency key."""

import asyncio
import contextlib
import socket
import sys
import time
from urllib.parse import urlsplit

import openai
import pytest

from proxy.store.database import StoreUnavailableError
from proxy.web.replies import ID_HEADER
from tests.support import wire
from tests.support.api import Api, eventually
from tests.support.fleet import Fleet


async def leave_and_be_missed(api, leave):
    async def noticed():
        return not api.proxy.state.instance.presence.followed

    leave()
    await eventually(noticed)


@pytest.fixture
def first_try(agent, start_proxy):
    async def start(leave):
        api = await start_proxy(agent)
        opening = asyncio.create_task(api.using(X_Stainless_Retry_Count="0").stream())
        call = await agent.next_call()
        await call.send(wire.call())
        stream = await opening
        if leave:
            await leave_and_be_missed(api, stream.leave)
        return api, stream, call

    return start


async def test_a_retry_joins_the_turn_that_its_first_try_left(first_try, agent):
    api, first, call = await first_try(leave=True)
    again = await api.using(X_Stainless_Retry_Count="1").stream()
    await call.finish(wire.result(), *wire.said("Done"))
    assert ((await again.final())["id"], len(agent.calls)) == (first.id, 1)


async def test_so_does_a_retry_of_continue(first_try, agent):
    api, first, _ = await first_try(leave=False)
    await api.stop(first.id)
    path = f"/v1/responses/{first.id}/continue"
    asking = asyncio.create_task(api.using(X_Stainless_Retry_Count="0").request("POST", path, {"stream": True}))
    await (await agent.next_call()).send()
    left = await asking
    await leave_and_be_missed(api, left.close)
    again = await api.using(X_Stainless_Retry_Count="1").request("POST", path, {"stream": True})
    assert (again.headers[ID_HEADER], len(agent.calls)) == (left.headers[ID_HEADER], 2)


@pytest.mark.parametrize(
    ("leave", "headers", "question"),
    [
        (False, {}, "Why?"),
        (True, {"token": "other"}, "Why?"),
        (True, {"X_End_User": "other"}, "Why?"),
        (True, {"X_Stainless_Retry_Count": "0"}, "Why?"),
        (True, {}, "How?"),
    ],
    ids=["still followed", "another owner", "another user of one owner", "not a retry", "another body"],
)
async def test_any_other_request_gets_its_own_turn(first_try, agent, leave, headers, question):
    api, first, _ = await first_try(leave)
    opening = asyncio.create_task(api.using(**{"X_Stainless_Retry_Count": "1"} | headers).stream(question))
    await (await agent.next_call()).finish(*wire.said("Done"))
    assert (await (await opening).final())["id"] != first.id


@pytest.mark.parametrize("header", ["Idempotency_Key", "X_Stainless_Retry_Count"])
async def test_a_repeat_of_an_unstored_turn_that_was_dropped_runs_nothing(agent, start_proxy, header):
    api = await start_proxy(agent)
    store = api.proxy.state.instance.store
    body = {"input": "Why?", "store": False}
    asking = asyncio.create_task(api.using(**{header: "1"}).post("/v1/responses", body))
    call = await agent.next_call()
    await call.send(wire.call())
    await leave_and_be_missed(api, asking.cancel)
    await call.finish(wire.result(), *wire.said("Done"))

    async def is_dropped():
        await store.retention.drop_unstored(time.time() + 1, -1)
        return not await store.database.fetch("SELECT 1 FROM turns")

    await eventually(is_dropped)
    await store.retention.sweep(0, 0)
    refusal = await api.using(**{header: "1"}).post("/v1/responses", body, 409)
    assert (refusal["error_code"], len(agent.calls)) == ("idempotency_conflict", 1)
    anew = asyncio.create_task(api.using(**{header: "0"}).post("/v1/responses", body))
    await (await agent.next_call()).finish(*wire.said("Again"))
    assert (await anew)["status"] == "completed"


class Wire:
    """Between a real SDK and the proxy. A test may cut what is open, or have the next connection fail."""

    def __init__(self, api):
        self.api = api
        self.writers = []
        self.to_refuse = 0
        self.to_choke = 0
        self.is_open = asyncio.Event()
        self.is_open.set()

    async def client(self, stack):
        server = await asyncio.start_server(self._carry, "127.0.0.1", 0)
        stack.callback(server.close)
        stack.callback(self.cut)
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        return await stack.enter_async_context(openai.AsyncOpenAI(base_url=url, api_key="token"))

    def cut(self):
        while self.writers:
            self.writers.pop().transport.abort()

    async def _choke(self, request):
        """Pass the request on, and break when the first bytes of its reply come."""
        loop = asyncio.get_running_loop()
        with socket.socket() as far:
            far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            far.setblocking(False)
            await loop.sock_connect(far, ("127.0.0.1", urlsplit(self.api.url).port))
            await loop.sock_sendall(far, request)
            await loop.sock_recv(far, 1)

    async def _carry(self, reader, writer):
        await self.is_open.wait()
        if self.to_refuse:
            self.to_refuse -= 1
            writer.transport.abort()
            return
        if self.to_choke:
            self.to_choke -= 1
            await self._choke(await reader.readuntil(b"}"))
            writer.transport.abort()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", urlsplit(self.api.url).port)
        self.writers += [writer, far_writer]

        async def copy(source, target):
            with contextlib.suppress(ConnectionError):
                while data := await source.read(2**16):
                    target.write(data)

        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


async def cut_off(api, agent, stack):
    """An SDK's call that the agent works on. Its connection is gone, and its retry waits for `is_open`."""
    link = Wire(api)
    asking = asyncio.create_task((await link.client(stack)).responses.create(model="m", input="Why?"))
    call = await agent.next_call()
    await call.send(*wire.step())
    link.is_open.clear()
    await leave_and_be_missed(api, link.cut)
    [turn] = (await api.using("token").get("/v1/responses"))["data"]
    return link, asking, call, turn["id"]


async def until_it_is(api, state):
    async def probe():
        return (await api.using("token").get(f"/v1/responses?state={state}"))["data"]

    await eventually(probe)


async def test_a_real_retry_gets_the_answer_that_came_while_it_was_away(agent, start_proxy, stack):
    api = await start_proxy(agent)
    link, asking, call, turn_id = await cut_off(api, agent, stack)
    await call.finish(*wire.said("Done"))
    await until_it_is(api, "completed")
    link.is_open.set()
    assert ((await asking).id, (await asking).output_text, len(agent.calls)) == (turn_id, "Done", 1)


async def test_a_real_retry_joins_a_turn_that_waits_for_an_approval(agent, start_proxy, stack):
    api = await start_proxy(agent, approvals="hold")
    link, asking, call, turn_id = await cut_off(api, agent, stack)
    await call.finish(wire.approval())
    await until_it_is(api, "waiting")
    link.is_open.set()

    async def is_followed():
        return api.proxy.state.instance.presence.followed

    assert [*await eventually(is_followed)] == [turn_id]
    await api.using("token").answer(turn_id, "ap1", approve=True)
    await (await agent.next_call()).finish(wire.result("ap1"), *wire.said("Done"))
    assert ((await asking).id, len(agent.calls)) == (turn_id, 2)


async def test_a_real_retry_is_told_of_a_crash_and_starts_nothing(agent, servers, http, stack):
    fleet = Fleet(servers, http, agent.url)
    await fleet.grow(1)
    link = Wire(fleet.serving[0])
    asking = asyncio.create_task((await link.client(stack)).responses.create(model="m", input="Why?"))
    await agent.next_call()
    link.is_open.clear()
    link.api = await fleet.crash(fleet.serving[0])
    link.cut()
    link.is_open.set()
    with pytest.raises(openai.APIStatusError, match="504 - The gateway was interrupted"):
        await asking
    assert len(agent.calls) == 1


async def test_a_real_retry_does_not_get_the_answer_that_an_earlier_call_got(agent, start_proxy, stack):
    link = Wire(await start_proxy(agent))
    for refused, answer in enumerate(["Old", "New"]):
        link.to_refuse = refused
        link.cut()
        asking = asyncio.create_task((await link.client(stack)).responses.create(model="m", input="Why?"))
        await (await agent.next_call()).finish(*wire.said(answer))
        assert ((await asking).output_text, link.to_refuse) == (answer, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a peer has acknowledged")
async def test_a_real_retry_gets_the_answer_that_was_written_but_did_not_arrive(agent, servers, http, stack):
    # A process of its own, because its event loop writes later than the tests' does.
    server = await asyncio.to_thread(servers.proxy, agent.url)
    link = Wire(Api(http, server.url))
    # The first is all written when its connection breaks, and the second only in part.
    for size in (8000, 2**20):
        link.to_choke = 1
        asking = asyncio.create_task((await link.client(stack)).responses.create(model="m", input=f"Say {size}"))
        await (await agent.next_call()).finish(*wire.said("x" * size))
        rerun = asyncio.create_task(agent.next_call())
        await asyncio.wait([asking, rerun], return_when=asyncio.FIRST_COMPLETED)
        assert rerun.cancel() and len((await asking).output_text) == size


def lose_one_answer(monkeypatch, part, name, is_stored):
    """The store's next such write gets no answer, as when its connection breaks around the commit."""
    real = getattr(part, name)

    async def write(*args, **options):
        monkeypatch.setattr(part, name, real)
        if is_stored:
            await real(*args, **options)
        raise StoreUnavailableError("the connection was lost")

    monkeypatch.setattr(part, name, write)


@pytest.mark.parametrize("is_stored", [True, False])
async def test_a_real_retry_steers_once_and_adds_its_items_once(agent, start_proxy, stack, monkeypatch, is_stored):
    anybody = await start_proxy(agent)
    api, store = anybody.using("token"), anybody.proxy.state.instance.store
    client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key="token"))
    conversation = await client.conversations.create(items=[wire.user("Hi")])
    turn_id = await api.start()
    await agent.next_call()

    async def write():
        steer = await client.post(f"/responses/{turn_id}/steer", body={"input": "Hurry"}, cast_to=object)
        return steer["text"], await client.conversations.items.create(conversation.id, items=[wire.user("Yes")])

    lose_one_answer(monkeypatch, store.turns, "change", is_stored)
    lose_one_answer(monkeypatch, store.conversations, "change_items", is_stored)
    steered, added = await write()
    items = (await api.get(f"/v1/conversations/{conversation.id}/items"))["data"]
    assert (steered, wire.texts(items), added.data[0].id) == ("Hurry", ["Yes", "Hi"], items[0]["id"])
    # A first try is never taken for a repeat.
    assert (await write())[0] == "Hurry\nHurry"
    assert len((await api.get(f"/v1/conversations/{conversation.id}/items"))["data"]) == 3


async def test_a_retried_background_start_gets_its_turn_only_if_the_reply_was_not_sent(agent, start_proxy, monkeypatch):
    anybody = await start_proxy(agent)
    first, retry = (anybody.using("token", X_Stainless_Retry_Count=count) for count in "01")

    async def never_sent(handle):
        raise StoreUnavailableError("the reply was lost")

    with monkeypatch.context() as patch:
        patch.setattr("proxy.gateway.handle.Handle.so_far", never_sent)
        await first.post("/v1/responses", {"input": "Why?", "background": True}, 503)
    (lost,) = (await first.get("/v1/responses"))["data"]
    assert await retry.start() == lost["id"]

    async def is_delivered():
        return not await anybody.proxy.state.instance.store.database.fetch("SELECT 1 FROM turns WHERE digest <> ''")

    await eventually(is_delivered)
    assert await retry.start() != lost["id"]
