"""What a turn must remember when it leaves its driver and gets another."""

import asyncio

from tests.support import wire


async def test_a_steer_refused_after_a_restart_is_returned_and_the_turn_completes(agent, start_proxy):
    first = await start_proxy(agent, server={"drain": 100})
    api = first.using("token")
    turn_id = await api.start()
    call = await agent.next_call()
    await call.send()
    await api.steer(turn_id, "And Asia?")
    draining = asyncio.create_task(first.proxy.drain())
    await api.get("/readyz", expect=503)
    await call.finish(*wire.said("Whole"))
    await draining
    await first.shut_down()

    stream = await (await start_proxy(agent)).using("token").resume(turn_id)
    (await agent.next_call()).refuse(400)
    response = await stream.final()
    assert (response["status"], wire.texts(response["output"])) == ("completed", ["Whole"])
    assert [(each["text"], each["state"]) for each in response["longtask"]["steering"]] == [("And Asia?", "returned")]


async def test_edits_to_the_history_are_counted_once_however_often_the_turn_is_held(agent, begin):
    calls = [wire.call(f"c{number}")["item"] for number in range(60)]
    api, stream, call = await begin({"input": [*calls, wire.user("Why?")]}, approvals="hold")
    for request_id in ("ap1", "ap2"):
        await call.finish(wire.approval(request_id))
        await stream.until("waiting")
        await api.answer(stream.id, request_id, approve=True)
        call = await agent.next_call()
        await call.send(wire.result(request_id))
    await call.finish(*wire.said("Done"))
    edits = (await stream.final())["longtask"]["history_edits"]
    assert (edits["outcome_unknown"]["count"], len(edits["outcome_unknown"]["ids"])) == (60, 50)
