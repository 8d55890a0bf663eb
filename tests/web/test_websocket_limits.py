"""What a socket refuses, and how it ends."""

import asyncio

import aiohttp
import pytest

from proxy.fronts import parsing
from proxy.web.websocket import connection
from tests.support import wire
from tests.support.api import eventually
from tests.support.sockets import Socket


async def running(socket, agent, **body):
    await socket.create(**body)
    call = await agent.next_call()
    await call.send()
    return (await socket.until("response.in_progress"))["response"]["id"], call


async def refusal(stack, api, *path, **options):
    with pytest.raises(aiohttp.WSServerHandshakeError) as raised:
        await Socket.open(stack, api, *path, **options)
    return raised.value.status


async def test_a_bad_frame_gets_an_error_and_harms_no_lane(start_proxy, stack, agent):
    socket = await Socket.open(stack, await start_proxy(agent))
    _, call = await running(socket, agent, stream_id="good")
    create = '{"type": "response.create", "stream_id": "bad", '
    for frame, status, code, lane in [
        (b"{}", 400, "invalid_request", None),
        ("{", 400, "invalid_json", None),
        ("[]", 400, "invalid_json", None),
        ("[" * 5000, 400, "invalid_json", None),
        ("", 400, "invalid_request", None),
        (" " * (parsing.MAX_BODY + 1), 413, "request_too_large", None),
        ('{"type": "response.cancel", "stream_id": "bad"}', 400, "invalid_request", "bad"),
        ('{"type": "response.create", "input": "Hi", "stream_id": ["a"]}', 400, "invalid_stream_id", None),
        (create + '"input": 1}', 400, "invalid_request", "bad"),
        (create + '"input": "Hi", "generate": "no"}', 400, "invalid_request", "bad"),
        (create + '"input": "Hi", "model": "databricks-relayed"}', 400, "invalid_request", "bad"),
        (create + '"previous_response_id": "resp_none"}', 400, "previous_response_not_found", "bad"),
    ]:
        await (socket.plain.send_bytes if isinstance(frame, bytes) else socket.plain.send_str)(frame)
        event = await socket.next()
        assert (event["status"], event["error"]["code"], event.get("stream_id")) == (status, code, lane)
    await call.finish(wire.delta("x" * 70_000) | {"stream_id": "the agent's"})
    assert (await socket.until("response.output_text.delta"))["stream_id"] == "good"
    assert wire.texts((await socket.final())["output"]) == ["x" * 70_000]


async def test_lanes_queues_and_sockets_have_limits(start_proxy, stack, agent, monkeypatch):
    monkeypatch.setattr(connection, "MAX_LANES", 1)
    api = await start_proxy(agent, server={"max_turns": 1})
    socket = await Socket.open(stack, api)
    assert await refusal(stack, api) == 503
    await running(socket, agent)
    await socket.create(stream_id="more")
    assert (await socket.next())["error"]["param"] == "stream_id"
    for _ in range(connection.MAX_QUEUED + 1):
        await socket.create()
    assert (await socket.next())["error"]["code"] == "too_many_requests_queued"
    assert (await socket.steer("resp_none", "Hi"))["error"] and len(socket.events) == 5


async def test_an_upgrade_that_cannot_be_served_is_an_error(start_proxy, stack, agent):
    auth = {"identity": "keys", "keys": [{"name": "ada", "key_env": "KEY"}]}
    server = {"cors_origins": ["https://app.example"]}
    anyone = await start_proxy(agent, auth=auth, server=server, environ={"KEY": "a-long-enough-key-for-ada"})
    ada = anyone.using("a-long-enough-key-for-ada")
    assert await refusal(stack, anyone) == 401
    for origin in ("https://other.example", "null"):
        assert await refusal(stack, ada, origin=origin) == 403
    for path in ("/v1/conversations", "/healthz", "/serving-endpoints/other"):
        assert await refusal(stack, ada, path) == 404
    stripped = await ada.using(Sec_WebSocket_Key="AAAAAAAAAAAAAAAAAAAAAA==").get("/v1/responses", 400)
    assert "load balancer" in stripped["message"]
    for origin in ("https://app.example", ada.url):
        await Socket.open(stack, ada, "/serving-endpoints//responses", origin=origin)
    assert not agent.calls


async def test_an_idle_socket_is_pinged(start_proxy, stack, agent):
    socket = await Socket.open(stack, await start_proxy(agent, server={"heartbeat": 0.02}), autoping=False)
    assert [(await socket.plain.receive(30)).type.name for _ in range(3)] == ["PING"] * 3


async def test_the_time_limit_waits_for_a_running_response(start_proxy, stack, agent, monkeypatch):
    api = await start_proxy(agent)
    monkeypatch.setattr(connection, "LIFETIME", 0.5)
    busy = await Socket.open(stack, api)
    _, call = await running(busy, agent)
    idle = await Socket.open(stack, api)
    assert (await idle.next())["error"]["code"] == "websocket_connection_limit_reached"
    await busy.create(stream_id="late")
    assert (await busy.next())["error"]["code"] == "websocket_connection_limit_reached"
    await call.finish(wire.message("Whole"))
    assert (await busy.final())["status"] == "completed"
    assert (await busy.next())["error"]["code"] == "websocket_connection_limit_reached"
    assert await busy.close_code() == await idle.close_code() == 1000


async def test_a_drain_closes_each_socket_once_it_is_idle(start_proxy, stack, agent):
    api = await start_proxy(agent, server={"drain": 600})
    busy, idle = await Socket.open(stack, api), await Socket.open(stack, api)
    await idle.create(generate=False, store=False)
    await idle.final()
    _, call = await running(busy, agent)
    draining = asyncio.ensure_future(api.proxy.drain())
    assert await idle.close_code() == 1012 and await refusal(stack, api) == 503
    await busy.create(stream_id="late")
    assert (await busy.next())["error"]["code"] == "shutting_down"
    await call.finish(wire.message("Whole"))
    assert (await busy.final())["status"] == "completed" and await busy.close_code() == 1012
    await asyncio.wait_for(draining, 30)


async def test_a_shutdown_names_the_turn_that_goes_on(start_proxy, stack, agent):
    api = await start_proxy(agent, approvals="hold")
    socket = await Socket.open(stack, api)
    turn_id, call = await running(socket, agent, stream_id="a")
    await call.finish(wire.approval())
    await socket.until("keepalive")
    assert (await socket.steer(turn_id, "Hi"))["error"]["code"] == "response_not_active"
    leaving = asyncio.ensure_future(api.shut_down())
    event = await socket.next()
    assert (event["error"]["code"], event["stream_id"]) == ("stream_interrupted", "a")
    assert turn_id in event["error"]["message"] and await socket.close_code() == 1012
    await leaving


async def test_a_client_that_does_not_read_is_dropped_and_resumes_over_http(start_proxy, stack, agent, monkeypatch):
    monkeypatch.setattr("proxy.web.live._LONGEST_CONGESTION", 0.1)
    api = await start_proxy(agent)
    socket = await Socket.open(stack, api)
    turn_id, call = await running(socket, agent)
    await call.send(*(event for n in range(16) for event in wire.step(f"c{n}", "x" * 2**20)))

    async def is_dropped():
        return not api.proxy.state.gateway.seats.tasks

    await eventually(is_dropped)
    await call.finish(wire.message("Whole"))
    events = await (await api.resume(turn_id, after=0)).rest()
    assert wire.texts(events[-1]["response"]["output"]) == ["Whole"]


async def test_a_frame_too_large_to_read_closes_the_socket_and_the_turn_goes_on(start_proxy, stack, agent, monkeypatch):
    monkeypatch.setattr("proxy.web.websocket.upgrade._MAX_FRAME", 1000)
    api = await start_proxy(agent)
    socket = await Socket.open(stack, api)
    turn_id, call = await running(socket, agent)
    await socket.create("x" * 1000)
    assert await socket.close_code() == 1009
    await call.finish(wire.message("Whole"))
    assert wire.texts((await (await api.resume(turn_id)).final())["output"]) == ["Whole"]


async def test_an_owners_limit_refuses_one_lane_and_says_when_to_try_again(start_proxy, stack, agent):
    socket = await Socket.open(stack, await start_proxy(agent, limits={"turns_per_owner": 1}))
    _, call = await running(socket, agent)
    await socket.create(stream_id="more")
    event = await socket.next()
    assert (event["status"], event["error"]["code"], event["stream_id"]) == (429, "owner_limit_reached", "more")
    assert float(event["error"]["headers"]["retry-after"]) > 0
    await call.finish(wire.message("Whole"))
    assert (await socket.final())["status"] == "completed"
