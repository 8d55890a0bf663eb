"""One turn over Chat, a socket, MCP or AG-UI, for runs that check what each reader saw."""

import asyncio
import contextlib
import json
import uuid
from dataclasses import dataclass

import aiohttp

from proxy.turn.model.errors import STATUS_OF
from tests.support import ag_ui, mcp
from tests.support.api import Stream
from tests.support.well_formed import TERMINAL

_BROKEN = (aiohttp.ClientError, TimeoutError)


@dataclass
class Seen:
    """`ending` is "completed", the code of a failure or an error, or None if the connection broke first."""

    turn_id: str | None = None
    text: str = ""
    ending: str | None = None


async def turn_over_chat(api, body, patience=30):
    """The text is Chat's `content`, so it has a blank line between messages, and citations as links."""
    seen = Seen()
    body = {"messages": [{"role": "user", "content": "Why?"}], "stream": True, **body}
    timeout = aiohttp.ClientTimeout(sock_read=patience)
    with contextlib.suppress(*_BROKEN):
        async with await api.request("POST", "/v1/chat/completions", body, timeout=timeout) as response:
            seen.turn_id = response.headers.get("X-Longtask-Response-Id")
            if response.status != 200:
                seen.ending = (await response.json())["error_code"]
                return seen
            stream = Stream(response)
            while chunk := await stream.next():
                if "error" in chunk:
                    seen.ending = chunk["error"]["code"]
                    break
                (choice,) = chunk["choices"]
                seen.text += choice["delta"].get("content", "")
                if choice["finish_reason"]:
                    seen.ending = _ending_of(chunk)
    return seen


async def turn_over_websocket(api, body, patience=30):
    """The text is the deltas, joined."""
    seen, timeout = Seen(), aiohttp.ClientWSTimeout(ws_receive=patience, ws_close=1)
    with contextlib.suppress(*_BROKEN):
        opening = api.session.ws_connect(
            f"{api.url}/v1/responses", headers=api.headers, timeout=timeout, max_msg_size=0
        )
        async with await asyncio.wait_for(opening, patience) as socket:
            await socket.send_json({"type": "response.create", "input": "Why?", **body})
            while seen.ending is None and (message := await socket.receive()).type is aiohttp.WSMsgType.TEXT:
                event = json.loads(message.data)
                if event["type"] == "response.created":
                    seen.turn_id = event["response"]["id"]
                elif event["type"] == "response.output_text.delta":
                    seen.text += event["delta"]
                elif event["type"] == "error":
                    seen.ending = event["error"]["code"]
                elif event["type"] in TERMINAL:
                    seen.ending = _ending_of(event["response"])
    return seen


async def turn_over_mcp(any_api, model, question, patience=30):
    """Each call goes to `any_api()`, and is repeated if it breaks. The text is the answer."""
    seen, timeout = Seen(), aiohttp.ClientTimeout(sock_read=patience)
    while seen.ending is None:
        call = {"name": model, "arguments": {"input": question}}
        # The same session and id make a repeated start join the turn.
        how = {"session": question, "request_id": 1}
        if seen.turn_id:
            call, how = {"name": "longtask_wait", "arguments": {"id": seen.turn_id}}, {}
        reply = None
        with contextlib.suppress(*_BROKEN):
            reply = await mcp.request(any_api(), "tools/call", call, timeout=timeout, **how)
        if turn := (reply or {}).get("result", {}).get("structuredContent"):
            seen.turn_id = turn["id"]
            if turn["state"] not in ("running", "waiting"):
                seen.text, seen.ending = turn["answer"], _ending_of({"longtask": turn})
        else:
            assert reply is None or STATUS_OF[reply["error"]["data"]["code"]] == 503, reply
            await asyncio.sleep(0.1)
    return seen


async def turn_over_ag_ui(api, body, patience=30):
    """The text is the messages, joined. The Idempotency-Key names the thread and the run."""
    seen, timeout = Seen(), aiohttp.ClientTimeout(sock_read=patience)
    key = api.headers["Idempotency-Key"]
    given = ag_ui.run_input(**body) | {"threadId": str(uuid.uuid5(uuid.NAMESPACE_OID, key)), "runId": key}
    with contextlib.suppress(*_BROKEN):
        async with await api.request("POST", f"/ag-ui/{body['model']}", given, timeout=timeout) as response:
            seen.turn_id = response.headers.get("X-Longtask-Response-Id")
            if response.status != 200:
                seen.ending = (await response.json())["error_code"]
                return seen
            run = ag_ui.Run(response, given, [])
            while seen.ending is None and (event := await run.next()):
                if event["type"] == "TEXT_MESSAGE_CONTENT":
                    seen.text += event["delta"]
                elif event["type"] in ("RUN_FINISHED", "RUN_ERROR"):
                    seen.ending = ag_ui.code_of(event) or _ending_of(event["metadata"])
    return seen


def _ending_of(ended):
    failure = ended["longtask"]["failure"]
    return failure["code"] if failure else "completed"
