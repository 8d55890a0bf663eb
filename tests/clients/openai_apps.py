"""Chat apps on openai for Python alone, with the loop for tools that OpenAI's guide shows."""

import asyncio
import json

PARAMETERS = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
TOOL = {"name": "run_sql", "parameters": PARAMETERS}


def responses_app(client, setup):
    declared = {"tools": [{"type": "function", **TOOL}]} if setup.has_tool else {}
    history = []

    def create():
        if not setup.streams:
            return client.responses.create(model="analyst", input=history, **declared)
        with client.responses.stream(model="analyst", input=history, **declared) as stream:
            return stream.get_final_response()

    def say(text):
        history.append({"role": "user", "content": text})
        while True:
            response = create()
            history.extend(response.output)
            calls = [item for item in response.output if item.type == "function_call" and setup.has_tool]
            if not calls:
                return response.output_text
            for call in calls:
                output = setup.run_sql(**json.loads(call.arguments))
                history.append({"type": "function_call_output", "call_id": call.call_id, "output": output})

    return lambda text: asyncio.to_thread(say, text)


def chat_app(client, setup):
    declared = {"tools": [{"type": "function", "function": TOOL}]} if setup.has_tool else {}
    history = []

    def create():
        if not setup.streams:
            return client.chat.completions.create(model="analyst", messages=history, **declared)
        with client.chat.completions.stream(model="analyst", messages=history, **declared) as stream:
            return stream.get_final_completion()

    def say(text):
        history.append({"role": "user", "content": text})
        while True:
            message = create().choices[0].message
            history.append(message)
            if not message.tool_calls:
                return message.content
            for call in message.tool_calls:
                output = setup.run_sql(**json.loads(call.function.arguments))
                history.append({"role": "tool", "tool_call_id": call.id, "content": output})

    return lambda text: asyncio.to_thread(say, text)
