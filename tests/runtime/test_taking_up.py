"""Continue and Resend take up the task of their own turn."""

from tests.support import wire


async def test_continue_names_a_task_that_others_have_followed_and_resend_then_asks_its_question(agent, start_proxy):
    api = await start_proxy(agent)
    conversation = (await api.post("/v1/conversations"))["id"]

    async def stopped(path, **body):
        turn_id = (await api.post(path, {"background": True, **body}))["id"]
        told = wire.texts((await agent.next_call()).history)[-1]
        await api.stop(turn_id)
        return f"/v1/responses/{turn_id}", told

    report, _ = await stopped("/v1/responses", input="Write the report", conversation=conversation)
    await stopped("/v1/responses", input="What time is it?", conversation=conversation)
    continued, told = await stopped(f"{report}/continue")
    assert told.startswith("Continue the task") and told.endswith("\n\nWrite the report")
    again, told = await stopped(f"{continued}/continue")
    assert told.endswith("already done.")
    assert (await stopped(f"{again}/resend"))[1] == "Write the report"
