"""Every field of the OpenAI SDK's Chat types is carried or refused by name. A field that the SDK gains fails here."""

import asyncio
import types
import typing
from collections import abc

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionMessage
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import get_type_hints, is_typeddict

from proxy.fronts.chat.request import CreateChatCompletion, responses_body
from proxy.fronts.parsing import checked
from proxy.turn.model.errors import RequestError
from tests.support import wire

# Open Responses has the penalties, which OpenAI's own API lacks.
RESPONSES_KEYS = {*get_type_hints(ResponseCreateParamsStreaming), "frequency_penalty", "presence_penalty", "longtask"}
# The first shapes the reply. The second is refused only where it tells users apart.
NOT_FOR_THE_AGENT = {("stream_options", "include_usage"), ("messages", "name")}
FUNCTION = {"type": "function", "function": {"name": "now"}}


def changes(kind, path=()):
    """For each field within a type: its path, and two values of the type that differ in that field alone."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        for each in inner:
            yield from () if each is type(None) else changes(each, path)
    elif origin is typing.Literal:
        yield path, inner[-1], inner[0]
    elif origin in (list, abc.Iterable, abc.Sequence) or "SequenceNotStr" in str(origin):
        yield from ((at, [one], [other]) for at, one, other in changes(inner[0], path))
    elif is_typeddict(kind):
        yield from changes_of_fields(kind, path)
    else:
        samples = {str: ("one", "two"), int: (77, 88), float: (0.5, 0.25), bool: (True, False)}
        yield path, *samples.get(kind, ({"one": 1}, {"two": 2}))


def changes_of_fields(kind, path):
    hints = get_type_hints(kind)
    required = {name for name, hint in get_type_hints(kind, include_extras=True).items() if "Required[" in str(hint)}
    least = {name: next(changes(hints[name]))[1] for name in required}
    for name, hint in hints.items():
        for at, one, other in changes(hint, (*path, name)):
            is_left_out = name not in required and at == (*path, name)
            yield at, least | {name: one}, least if is_left_out else least | {name: other}


def translated(body):
    return responses_body(checked(CreateChatCompletion, {"messages": [wire.user("Why?")]} | body), "auto")


def test_each_field_of_a_request_changes_what_the_agent_gets_or_is_refused():
    every = list(changes(CompletionCreateParamsStreaming))
    assert len({path for path, _, _ in every}) > 80
    dropped = set()
    for path, one, other in every:
        try:
            sent = translated(one)
        except RequestError as error:
            assert error.param.startswith(path[0]), path
            continue
        assert sent.keys() <= RESPONSES_KEYS, path
        if one != other and sent == translated(other):
            dropped.add(path)
    assert dropped == NOT_FOR_THE_AGENT


def test_a_function_is_whole_and_not_strict_unless_it_says_so():
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [FUNCTION]}}
    sent = translated({"tools": [FUNCTION], "tool_choice": allowed})
    named = {"type": "function", "name": "now"}
    assert sent["tools"] == [named | {"parameters": {"type": "object", "properties": {}}, "strict": False}]
    assert sent["tool_choice"] == {"type": "allowed_tools", "mode": "required", "tools": [named]}


def test_what_only_chat_allows_is_brought_within_open_responses():
    call = {"id": "c" * 65, "type": "function", "function": {"name": "now", "arguments": "{}"}}
    messages = [
        {"role": "assistant", "content": "Wait.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "Noon"},
    ]
    given = {"messages": messages, "max_tokens": 1, "presence_penalty": 0, "response_format": {"type": "json_object"}}
    sent = translated(given)
    said, called, result = sent["input"]
    assert said["type"] == "message" and called["call_id"] == result["call_id"] and len(called["call_id"]) == 64
    assert (sent["max_output_tokens"], sent["text"]["format"]["schema"]) == (16, {"type": "object"})
    assert "presence_penalty" not in sent


def test_names_that_tell_users_apart_are_refused():
    ann, bob = (wire.user("Hi") | {"name": name} for name in ("ann", "bob"))
    assert len(translated({"messages": [ann, ann]})["input"]) == 2
    with pytest.raises(RequestError, match=r"messages\[1\].name"):
        translated({"messages": [ann, bob]})


async def test_a_completion_has_each_field_that_a_response_can_fill(stack, start_proxy, agent):
    client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=(await start_proxy(agent)).url, api_key="a"))
    asking = client.chat.completions.create(
        model="m", messages=[wire.user("Why?")], tools=[FUNCTION], metadata={"a": "b"}
    )
    task = asyncio.ensure_future(asking)
    said = wire.message_item("See this.")
    said["content"][0]["annotations"] = [{"type": "url_citation", "url": "https://docs.example/a", "title": "A"}]
    said["content"].append({"type": "refusal", "refusal": " Not that."})
    judged = {"type": "moderation_result", "model": "guard", "flagged": False}
    judged |= {key: {} for key in ("categories", "category_scores", "category_applied_input_types")}
    ending = wire.completed(said, wire.call("c1", "now")["item"], moderation={"input": judged, "output": judged})
    await (await agent.next_call()).finish(ending)
    completion = ChatCompletion.model_validate((await task).to_dict())
    message = completion.choices[0].message
    assert {name for name in ChatCompletion.model_fields if not getattr(completion, name)} == {"system_fingerprint"}
    # A request that asks for either of these is refused.
    assert {name for name in ChatCompletionMessage.model_fields if not getattr(message, name)} == {
        "audio",
        "function_call",
    }
    cited = message.annotations[0].url_citation
    assert message.content[cited.start_index : cited.end_index] == "- [A](https://docs.example/a)"
    assert (message.refusal, completion.moderation.input.results[0].model) == (" Not that.", "guard")
