"""An app that shows and keeps only text, before an agent that keeps the history itself."""

import json

from proxy.protocol.model.chat_content import content_of
from tests.agents.conftest import only
from tests.protocol import sdk
from tests.runtime.talk import assistant
from tests.support.wire import kinds, user

KEEPING = only("durable", "genie")


async def say(api, history, text, **body):
    """Adds the question and the text of its answer to the app's `history`."""
    stream = await api.stream([*history, user(text)], **body)
    response = await stream.final()
    history += [user(text), assistant(content_of(response["output"]))]
    return response, stream.events


@KEEPING
async def test_a_chat_without_the_agents_tools_stays_in_one_session(kind):
    api, history, last = await kind.proxy(tools_in_stream=False), [], None
    chosen = await kind.playing("short")
    for question in ("First?", "Second?", "Third?"):
        response, events = await say(api, history, question, **chosen)
        assert response["status"] == "completed" and response["previous_response_id"] == last
        assert "mcp_call" not in json.dumps(events) and sdk.read(events).output_text
        assert not response["longtask"]["never_returned"]
        last = response["id"]
    assert (await kind.simulator.task("task"))["user_messages"] == ["First?", "Second?", "Third?"]
    shown, _ = await say(api, history, "Fourth?", longtask={"tools_in_stream": True}, **chosen)
    assert "mcp_call" in kinds(shown["output"])


@KEEPING
async def test_a_session_is_never_found_by_another_owner(kind):
    api, history, chosen = await kind.proxy(), [], await kind.playing("echo")
    await say(api.using("ann"), history, "First?", **chosen)
    body = {"input": [*history, user("Second?")], **chosen}
    reply = await api.using("bob").post("/v1/responses", body)
    assert not reply.get("previous_response_id")


@only("durable")
async def test_an_approval_in_text_resumes_the_session(kind, agent):
    kind.vendor.relay_to(agent)
    api = await kind.proxy(approvals="text", tools_in_stream=False)
    action = {"name": "publish", "args": {"to": "finance"}}
    asking = [
        {"type": "message", "message": {"role": "assistant", "content": "", "tool_calls": [action]}},
        {"type": "interrupt", "id": "i1", "value": {"action_requests": [action | {"call_id": "k1"}]}},
    ]
    result = {"type": "message", "message": {"role": "tool", "name": "publish", "content": "ok"}}
    answer = {"type": "message", "message": {"role": "assistant", "content": "Done."}}
    for reply, decision in [("Approve", "approve"), ("deny", "reject"), ("Not yet", "reject")]:
        history, bodies = [], []
        for text, events in [(f"Publish, then I say {reply}", asking), (reply, [result, answer]), ("Thanks", [answer])]:
            turn_id = await api.start([*history, user(text)])
            await (call := await agent.next_call()).end(*events)
            output = (await (await api.resume(turn_id)).final())["output"]
            assert kinds(output) == ["assistant"]
            history += [user(text), assistant(content_of(output))]
            bodies.append(call.body)
            if events is asking and reply == "Approve":
                # Asking again does not lose the session.
                await say(api, history, "Use my notes.\napprove")
        assert all(word in history[1]["content"] for word in ("`publish`", "finance", "`approve`"))
        assert [(each["type"], each["call_id"]) for each in bodies[1]["input"]["resume"]["decisions"]] == [
            (decision, "k1")
        ]
        assert bodies[2]["input"] == [{"role": "user", "content": "Thanks"}]
        assert len({body["session_id"] for body in bodies}) == 1


@KEEPING
async def test_a_branch_or_a_history_that_two_turns_match_gets_a_new_session(kind):
    api, history, chosen = await kind.proxy(), [], await kind.playing("echo")
    store = api.proxy.state.instance.store
    first, _ = await say(api, history, "Hi", **chosen)
    second, _ = await say(api, list(history), "Second?", **chosen)
    edited, _ = await say(api, list(history), "Else?", **chosen)
    twin, _ = await say(api, [], "Hi", **chosen)
    unsure, _ = await say(api, history, "Which?", **chosen)
    sessions = [
        (await store.turns.get(each["id"])).turn.agent_session for each in (first, second, edited, twin, unsure)
    ]
    assert sessions[0] == sessions[1] and len(set(sessions)) == 4
    assert "history_ambiguous" in unsure["longtask"]["history_edits"]


@only("genie")
async def test_genie_is_told_of_a_new_system_prompt_in_its_session(kind):
    api, history, chosen = await kind.proxy(), [{"role": "system", "content": "It is 9:00."}], await kind.playing()
    first, _ = await say(api, history, "First?", **chosen)
    history[0] = {"role": "system", "content": "It is 9:01."}
    second, _ = await say(api, history, "Second?", **chosen)
    told = (await kind.simulator.task("task"))["user_messages"][-1]
    assert second["previous_response_id"] == first["id"] and "9:01" in told and "First?" not in told
