"""Where a handler's events come from: a test, a simulator task, or a small agent of its own."""

import json
import uuid

import aiohttp

DELTA, ITEM = "response.output_text.delta", "response.output_item.done"


async def remote(url, body):
    """Post `body`, and give the events that stream back. `{"raise": TEXT}` raises."""
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=None), read_bufsize=2**24) as http,
        http.post(url, json=body) as response,
    ):
        if response.status != 200:
            raise RuntimeError(await response.text())
        async for line in response.content:
            if line.startswith(b"data: {"):
                event = json.loads(line.removeprefix(b"data: "))
                if "raise" in event:
                    raise RuntimeError(event["raise"])
                yield event


def responses_events(settings, history, custom_inputs):
    """The deltas and finished items of one run."""
    return _simulated(settings, history, custom_inputs) if settings["source"] == "simulator" else _own(history)


async def _simulated(settings, history, custom_inputs):
    first = next(text_of(item) for item in history if item.get("role") == "user")
    options = {"task": first[:500]} | settings["options"] | (custom_inputs or {}).get("simulator", {})
    body = {"input": history, "background": True, "stream": True, "custom_inputs": {"simulator": options}}
    async for event in remote(settings["url"] + "/responses", body):
        if event["type"] == "response.failed":
            raise RuntimeError(event["response"]["error"]["message"])
        if event["type"] in (DELTA, ITEM):
            yield {key: event[key] for key in ("type", "item_id", "delta", "item") if key in event}


async def _own(history):
    """It looks something up and answers. A question with `publish` needs approval, and one with `fail` fails."""
    questions = [text_of(item) for item in history if item.get("role") == "user"]
    last, name = history[-1], uuid.uuid4().hex[:8]
    if last.get("type") == "mcp_approval_response":
        if last["approve"]:
            yield _finished("function_call_output", call_id=last["approval_request_id"], output="Published.")
        answer = "It is published." if last["approve"] else "I left it unpublished."
    elif "publish" in questions[-1]:
        arguments = '{"page": 1}'
        yield _finished(
            "mcp_approval_request", id=f"call_{name}", name="publish", arguments=arguments, server_label="w"
        )
        return
    else:
        yield _finished("function_call", id=f"fc_{name}", call_id=f"call_{name}", name="look_up", arguments='{"q": 3}')
        if "fail" in questions[-1]:
            raise RuntimeError("The tool broke.")
        yield _finished("function_call_output", call_id=f"call_{name}", output="45.5")
        answer = f"Answer {len(questions)}: {questions[-1]}"
    for piece in (answer[:6], answer[6:]):
        yield {"type": DELTA, "item_id": f"msg_{name}", "delta": piece}
    yield _finished("message", id=f"msg_{name}", role="assistant", content=[{"type": "output_text", "text": answer}])


def _finished(kind, **fields):
    return {"type": ITEM, "item": {"type": kind, **fields}}


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
