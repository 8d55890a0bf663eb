from tests.support import wire


async def test_an_observer_that_raises_does_not_disturb_the_turn(agent, start_proxy):
    def broken(run, message):
        raise RuntimeError("a fault in a tracer")

    api = await start_proxy(agent)
    api.proxy.state.instance.observers.insert(0, broken)
    stream = await api.resume(await api.start())
    await (await agent.next_call()).finish(*wire.said("Done"))
    assert (await stream.final())["status"] == "completed"
