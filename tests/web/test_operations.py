from tests.support import wire

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


async def test_probes_need_no_credential_and_a_draining_instance_is_alive_but_unready(agent, start_proxy):
    api = await start_proxy(
        agent, auth={"identity": "keys", "keys": [{"name": "a", "key_env": "A"}]}, environ={"A": "k"}
    )
    assert await api.get("/readyz") == {"status": "ready"}
    await api.proxy.drain()
    assert (await api.get("/readyz", expect=503))["error_code"] == "shutting_down"
    assert await api.get("/healthz") == {"status": "ok"} and not agent.calls


async def test_the_playground_can_be_turned_off(agent, start_proxy):
    assert (await (await start_proxy(agent)).request("GET", "/playground/")).status == 200
    without = await start_proxy(agent, server={"playground": False}, store={"url": "sqlite://"})
    await without.get("/playground/", expect=404)


async def test_traceparent_goes_with_every_segment(agent, start_proxy):
    await (await start_proxy(agent)).using(traceparent=TRACEPARENT).start()
    await (await agent.next_call()).finish(*wire.step(), wire.checkpoint())
    await agent.next_call()
    assert [call.headers["traceparent"] for call in agent.calls] == [TRACEPARENT] * 2
