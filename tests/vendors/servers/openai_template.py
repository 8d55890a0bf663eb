"""The OpenAI Agents template. Its model is called over Chat Completions, as the template sets it up."""

import json
import uuid

import agents
import httpx2
from openai import AsyncOpenAI

from tests.vendors.servers import template


def complete(request):
    body = json.loads(request.content)
    text, calls = template.reply_to([(each["role"], each.get("content")) for each in body["messages"]], body["model"])
    deltas = [{"content": text[:3]}, {"content": text[3:]}]
    for index, (name, args) in enumerate(calls):
        function = {"name": name, "arguments": json.dumps(args)}
        deltas.append({"tool_calls": [{"index": index, "id": f"call_{uuid.uuid4().hex}", "function": function}]})
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"})
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": body["model"]}
    frames = "".join(f"data: {json.dumps(chunk | {'choices': [choice]})}\n\n" for choice in choices)
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, text=frames + "data: [DONE]\n\n")


def memory_tools(actor):
    return [agents.function_tool(lambda: actor, name_override="whose_memory")]


client = httpx2.AsyncClient(transport=httpx2.MockTransport(complete))
agents.set_tracing_disabled(True)
agents.set_default_openai_api("chat_completions")
agents.set_default_openai_client(AsyncOpenAI(api_key="none", base_url="http://127.0.0.1", http_client=client))
template.load("agent-openai").memory_tools = memory_tools
template.run()
