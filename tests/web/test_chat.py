"""Chat Completions, through the OpenAI SDK."""

import asyncio
import json

import openai
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from proxy.fronts.chat.encoder import ChatEncoder
from proxy.protocol.model.chat_content import content_of
from proxy.protocol.wire import sse
from proxy.turn.model.record import Request, Turn
from proxy.turn.views.events import event_of
from tests.support import wire
from tests.support.api import scenario

WHY = [wire.user("Why?")]
STOPPED = "This answer was stopped; continue to pick it up from here."
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}


@pytest.fixture
def connect(stack, start_proxy):
    async def start(upstream, base="/v1", **settings):
        api = await start_proxy(upstream, **settings)
        client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=api.url + base, api_key="token"))
        return client, api.using("token")

    return start


async def whole(client, messages=WHY, **given):
    return await client.chat.completions.create(model="supervisor", messages=messages, **given)


async def streamed(client, messages=WHY, **given):
    usage = {"include_usage": True}
    chunks = await client.chat.completions.create(
        model="supervisor", messages=messages, stream=True, stream_options=usage, **given
    )
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    async for chunk in chunks:
        state.handle_chunk(openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict()))
    assert chunks.response.headers["X-Longtask-Response-Id"] == state.current_completion_snapshot.id
    return state.current_completion_snapshot


both_ways = pytest.mark.parametrize("ask", [whole, streamed])


async def answered(agent, asking, *events):
    """The completion, and the request that the agent got."""
    task = asyncio.ensure_future(asking)
    call = await agent.next_call()
    await call.finish(*events)
    return await task, call


@both_ways
async def test_the_long_task_is_one_answer_with_its_steps_as_reasoning(connect, simulator, ask):
    client, api = await connect(simulator)
    completion = await ask(client, extra_body=scenario())
    turn, (choice,) = await api.turn(completion.id), completion.choices
    assert turn["longtask"]["segments"] == 3 and choice.finish_reason == "stop" and not choice.message.tool_calls
    assert choice.message.content == content_of(turn["output"])
    assert all(text.strip() in choice.message.content for text in wire.texts(turn["output"]))
    names = [item["name"] for item in turn["output"] if item["type"] == "mcp_call"]
    assert names and choice.message.reasoning_content == "".join(f"Calling `{name}`\n\n" for name in names)
    assert completion.usage.total_tokens == turn["usage"]["total_tokens"]


@both_ways
async def test_messages_are_paragraphs_in_order_and_citations_are_links(connect, agent, ask):
    client, _ = await connect(agent)
    cited = wire.message_item("One two", "a")
    cited["content"][0]["annotations"] = [
        {"type": "url_citation", "url": "https://docs.example/a (1)", "title": "Q3 [draft]"},
        {"type": "url_citation", "url": "javascript:alert(1)", "title": "No"},
    ]
    deltas = [wire.delta("One", "a"), wire.delta("\nThree", "b"), wire.delta(" two", "a")]
    ends = [wire.message("\nThree four", "b"), wire.done(cited), wire.message("Five", "c")]
    completion, _ = await answered(agent, ask(client), *deltas, *ends)
    link = r"- [Q3 \[draft\]](https://docs.example/a%20%281%29)"
    assert completion.choices[0].message.content == f"One two\n\n{link}\n\nThree four\n\nFive"


async def test_a_finished_text_that_replaces_the_streamed_one_is_shown_too(connect, agent):
    client, _ = await connect(agent)
    completion, _ = await answered(agent, streamed(client), wire.delta("It is"), wire.message("Blocked."))
    assert completion.choices[0].message.content == "It is\n\nBlocked."


@given(st.lists(st.lists(st.text('a "\\\n\u2028é😀', max_size=4), max_size=4), max_size=3), st.randoms())
def test_streamed_content_is_that_of_the_output_however_frames_are_grouped(messages, random):
    output = [wire.message_item("".join(pieces), f"m{n}") for n, pieces in enumerate(messages)]
    events = [{"type": "response.created", "response": {"id": "r", "created_at": 1, "model": "m"}}]
    events += [wire.added(item, output_index=n) for n, item in enumerate(output)]
    lanes = [
        [
            *({"type": "response.output_text.delta", "output_index": n, "delta": each} for each in pieces),
            wire.done(output[n], output_index=n),
        ]
        for n, pieces in enumerate(messages)
    ]
    while lanes := [lane for lane in lanes if lane]:
        events.append(random.choice(lanes).pop(0))
    frames = list(map(event_of, events))
    encoder, sent = ChatEncoder(Turn("r", "ann", Request("r", "/", {}), 0, 0), False), b""
    while frames:
        count = random.choice([1, 1, 2, 5])
        sent, frames = sent + encoder.encode(frames[:count]), frames[count:]
    deltas = [json.loads(each)["choices"][0]["delta"] for each in sse.payloads_of(sent)]
    assert "".join(delta["content"] for delta in deltas) == content_of(output)


@both_ways
async def test_only_the_clients_own_tools_are_tool_calls(connect, agent, ask):
    client, _ = await connect(agent)
    events = [*wire.step("c1"), wire.call("c2", "weather", '{"city": "Oslo"}')]
    completion, call = await answered(agent, ask(client, tools=[WEATHER]), *events)
    assert call.body["tools"] == [
        {"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": False}
    ]
    (choice,) = completion.choices
    (asked,) = choice.message.tool_calls
    assert (choice.finish_reason, asked.id, asked.function.arguments) == ("tool_calls", "c2", '{"city": "Oslo"}')
    history = [*WHY, choice.message.to_dict(), {"role": "tool", "tool_call_id": "c2", "content": "Rain"}]
    _, call = await answered(agent, ask(client, history, tools=[WEATHER]), wire.message("Wet."))
    assert [each["call_id"] for each in call.history[1:]] == ["c1", "c1", "c2", "c2"]
    assert call.history[-1]["output"] == "Rain"


@both_ways
async def test_a_follow_up_gives_the_agent_its_tool_results_back(connect, agent, ask):
    client, _ = await connect(agent)
    cited = wire.message_item("It is 42.", "m2")
    cited["content"][0]["annotations"] = [{"type": "url_citation", "url": "https://docs.example/a", "title": "A"}]
    first, _ = await answered(agent, ask(client), *wire.said("Looking."), *wire.step(), wire.done(cited))
    said = first.choices[0].message.to_dict()
    for asker, answer, is_recognised in [
        (client, said, True),
        (client, said | {"content": said["content"].replace("42", "43")}, False),
        (client.with_options(api_key="another"), said, False),
    ]:
        _, call = await answered(agent, ask(asker, [*WHY, answer, wire.user("And then?")]), wire.message("No more."))
        steps = ["function_call", "function_call_output", "assistant"] if is_recognised else []
        assert wire.kinds(call.history) == ["user", "assistant", *steps, "user"]


@both_ways
async def test_an_approval_is_asked_and_answered_in_text(connect, agent, ask):
    client, _ = await connect(agent)
    first, _ = await answered(agent, ask(client), *wire.said("Ready."), wire.approval())
    (choice,) = first.choices
    assert choice.finish_reason == "stop" and "`send`" in choice.message.content and not choice.message.tool_calls
    for reply, is_granted in [("Approve", True), ("approve it later", False)]:
        _, call = await answered(
            agent, ask(client, [*WHY, choice.message.to_dict(), wire.user(reply)]), wire.message("OK")
        )
        (answer,) = (item for item in call.history if item.get("type") == "mcp_approval_response")
        assert (answer["approval_request_id"], answer["approve"]) == ("ap1", is_granted)


async def test_parameters_reach_the_agent_under_their_responses_names(connect, agent):
    client, _ = await connect(agent, long_task=False)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    messages = [{"role": "system", "content": "Be brief"}, wire.user([{"type": "text", "text": "This?"}, image])]
    schema = {"name": "answer", "schema": {"type": "object"}}
    given = {"max_tokens": 90, "temperature": 0.5, "n": 1, "stop": None, "reasoning_effort": "low"}
    asking = whole(client, messages, response_format={"type": "json_schema", "json_schema": schema}, **given)
    _, call = await answered(agent, asking, wire.message("{}"))
    parts = [
        {"type": "input_text", "text": "This?"},
        {"type": "input_image", "image_url": "data:image/png;base64,AA==", "detail": "auto"},
    ]
    assert call.path == "/serving-endpoints/responses"
    assert call.body == {
        "model": "supervisor",
        "stream": True,
        "input": [each | {"type": "message"} for each in (messages[0], wire.user(parts))],
        "max_output_tokens": 90,
        "temperature": 0.5,
        "reasoning": {"effort": "low"},
        "text": {"format": {"type": "json_schema", **schema}},
    }


async def test_what_cannot_be_honoured_is_refused_by_name(connect, agent):
    _, api = await connect(agent)
    for wrong, param in [
        ({"n": 2}, "n"),
        ({"logprobs": True}, "logprobs"),
        ({"stop": ["\n"]}, "stop"),
        ({"seed": 0}, "seed"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"background": True}, "background"),
        ({"messages": []}, "messages"),
        ({"messages": "Why?"}, "messages"),
        ({"messages": [{"role": "tool", "content": "1"}]}, "messages[0]"),
        ({"messages": [wire.user([{"type": "input_audio"}])]}, "messages[0].content"),
        ({"tools": [{"type": "custom"}]}, "tools[0].type"),
        ({"longtask": {"approvals": "client"}}, "longtask.approvals"),
    ]:
        assert (await api.post("/v1/chat/completions", {"messages": WHY} | wrong, 400))["error"]["param"] == param
    assert (await api.request("POST", "/v1/chat/completions", data=b"{")).status == 400
    assert not agent.calls


async def test_stop_gives_the_sentence_and_then_raises(connect, agent):
    client, api = await connect(agent)
    asking = asyncio.ensure_future(client.chat.completions.create(model="supervisor", messages=WHY, stream=True))
    await (await agent.next_call()).send(wire.delta("Half"))
    text = ""
    with pytest.raises(openai.APIError, match=STOPPED) as raised:
        async for chunk in await asking:
            assert chunk.choices[0].finish_reason is None
            text += chunk.choices[0].delta.content
            if text == "Half":
                await api.stop(chunk.id)
    assert (text, raised.value.code) == (f"Half\n\n{STOPPED}", "cancelled")


@pytest.mark.parametrize("heartbeat", [60, 0.05])
async def test_a_failure_without_a_stream_has_no_half_answer_and_is_not_sent_again(connect, agent, heartbeat):
    client, _ = await connect(agent, server={"heartbeat": heartbeat})
    async with asyncio.timeout(30):
        reply = asyncio.ensure_future(
            client.chat.completions.with_streaming_response.create(model="supervisor", messages=WHY).__aenter__()
        )
        call = await agent.next_call()
        await call.send(wire.delta("Half"))
        if heartbeat < 1:
            await reply
        await call.finish({"type": "error", "code": "BROKEN", "message": "no"})
        if heartbeat < 1:
            whole = await (await reply).parse()
            assert (whole.choices[0].finish_reason, whole.error["code"]) == ("error", "agent_error")
            message = whole.choices[0].message
            assert message.content == message.refusal == whole.longtask["failure"]["message"]
        else:
            with pytest.raises(openai.InternalServerError):
                await reply
    assert len(agent.calls) == 1


async def test_heartbeats_keep_a_slow_completion_alive(connect, agent):
    _, api = await connect(agent, server={"heartbeat": 0.05})
    reply = await api.request("POST", "/chat/completions", {"messages": WHY})
    assert await reply.content.readexactly(2) == b"\n\n"
    await (await agent.next_call()).finish(wire.message("Late"))
    assert json.loads(await reply.content.read())["choices"][0]["message"]["content"] == "Late"


@both_ways
async def test_the_output_limit_is_length(connect, simulator, ask):
    client, _ = await connect(simulator)
    assert (await ask(client, extra_body=scenario("output_limit"))).choices[0].finish_reason == "length"


@both_ways
async def test_the_agents_refusal_keeps_its_status(connect, agent, ask):
    client, _ = await connect(agent)
    asking = asyncio.ensure_future(ask(client))
    (await agent.next_call()).refuse(403)
    with pytest.raises(openai.PermissionDeniedError):
        await asking


async def test_relayed_prefixes_serve_chat_only_for_a_route_that_asks(connect, agent):
    other = {"name": "other", "match": "mas-*", "endpoint": "mas-1", "upstream": agent.url, "chat": True}
    client, api = await connect(agent, "/serving-endpoints", match="supervisor", routes=[other])
    assert [model.id async for model in client.models.list()] == ["mas-1"]
    assert [model["id"] for model in (await api.get("/api/v1/models"))["data"]] == ["supervisor", "mas-1"]
    _, call = await answered(agent, client.chat.completions.create(model="mas-1", messages=WHY), wire.message("Hi"))
    assert call.history == [WHY[0] | {"type": "message"}]
    for path, model in [("/serving-endpoints", "supervisor"), ("/v1", "databricks-small")]:
        body = {"model": model, "messages": WHY, "n": 2}
        asking = asyncio.ensure_future(api.post(f"{path}/chat/completions", body))
        call = await agent.next_call()
        call.respond(web.json_response({"relayed": True}))
        assert (call.path, call.body, await asking) == ("/serving-endpoints/chat/completions", body, {"relayed": True})


async def test_a_model_that_is_neither_served_nor_relayed_is_not_found(connect, agent):
    _, api = await connect(agent, match="supervisor", server={"relay_paths": []})
    refused = await api.post("/v1/chat/completions", {"model": "other", "messages": WHY}, 404)
    assert refused["error"]["code"] == "model_not_found" and not agent.calls


async def test_both_calls_need_a_key(connect, agent):
    auth = {"identity": "keys", "keys": [{"name": "ada", "key_env": "KEY"}]}
    _, api = await connect(agent, auth=auth, environ={"KEY": "a-long-enough-key-for-ada"})
    await api.get("/v1/models", 401)
    await api.post("/v1/chat/completions", {"messages": WHY}, 401)


@pytest.mark.parametrize("stream", [False, True])
async def test_the_agents_request_id_is_passed_on(connect, agent, stream):
    _, api = await connect(agent)
    asking = asyncio.ensure_future(api.request("POST", "/v1/chat/completions", {"messages": WHY, "stream": stream}))
    body, headers = wire.frame(wire.message("Hi")) + wire.frame(wire.DONE), {"X-Request-Id": "req-1"}
    (await agent.next_call()).respond(web.Response(body=body, headers=headers, content_type="text/event-stream"))
    async with await asking as reply:
        assert (reply.status, reply.headers["X-Request-Id"]) == (200, "req-1")
