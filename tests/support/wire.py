"""What agents send, spelled out without any of the proxy's code."""

import json

DONE = b"data: [DONE]\n\n"


def frame(event):
    return event if isinstance(event, bytes) else b"data: " + json.dumps(event).encode() + b"\n\n"


def with_cursors(events):
    """As a DurableAgentServer's log has them."""
    return [b"id: %d\n%b" % (cursor, frame(event)) for cursor, event in enumerate(events, 1)]


def delta(text, item_id="m1"):
    return {"type": "response.output_text.delta", "item_id": item_id, "delta": text, "id": "resp_agent"}


def done(item, **extra):
    return {"type": "response.output_item.done", "item": item, "id": "resp_agent", **extra}


def added(item, **extra):
    return {"type": "response.output_item.added", "item": item, **extra}


def created():
    return {"type": "response.created", "response": {"id": "resp_agent", "output": []}}


def completed(*output, **fields):
    return {"type": "response.completed", "response": {"id": "resp_agent", "output": list(output), **fields}}


def message_item(text, item_id="m1"):
    return {"type": "message", "id": item_id, "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def message(text, item_id="m1"):
    return done(message_item(text, item_id))


def said(text, item_id="m1"):
    return [delta(text, item_id), message(text, item_id)]


def call(call_id="c1", name="run_sql", arguments="{}"):
    return done({"type": "function_call", "id": call_id, "call_id": call_id, "name": name, "arguments": arguments})


def result(call_id="c1", output="42"):
    return done({"type": "function_call_output", "call_id": call_id, "output": output})


def step(call_id="c1", output="42"):
    return [call(call_id), result(call_id, output)]


def approval(request_id="ap1"):
    item = {"type": "mcp_approval_request", "id": request_id, "name": "send", "arguments": "{}", "server_label": "mail"}
    return done(item)


def checkpoint(checkpoint_id="continue_1", step=1, **extra):
    return done({"type": "task_continue_request", "id": checkpoint_id, "step": step}, **extra)


def user(text):
    return {"type": "message", "role": "user", "content": text}


def text_of(item):
    content = item["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def texts(items):
    return [text_of(item) for item in items if item.get("type", "message") == "message"]


def results(items):
    return [item["output"] for item in items if item["type"] == "mcp_call" and item["status"] == "completed"]


def kinds(items):
    return [item.get("role") or item["type"] for item in items]


def notices(events, name=None):
    found = [event["longtask"] for event in events if event["type"] == "keepalive" and "longtask" in event]
    return [each for each in found if name in (None, each["event"])]


def characters_said(output, events):
    """As the simulator counts them: without spaces, and with the hand-offs that became notices."""
    markers = [f"<name>{each['agent']}</name>" for each in notices(events, "hand_off")]
    return len("".join("".join([*texts(output), *markers]).split()))


def streamed_text(events):
    return "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")


def restarted_run():
    """The log of a background run that began again."""
    return [created() | {"sequence_number": 0}, {"type": "response.resumed", "sequence_number": 1}]


def unphased(items):
    """A Response's output as it was streamed, when nobody could know yet what would follow a message."""
    return [{key: value for key, value in item.items() if key != "phase"} for item in items]
