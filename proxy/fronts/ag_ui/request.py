"""A `RunAgentInput` as an `Ask`."""

import functools
import json
from dataclasses import replace
from typing import Any

from ag_ui import core

from proxy.fronts.ag_ui.encoder import Run, RunEncoder
from proxy.fronts.ag_ui.ids import parts_of
from proxy.fronts.interface import Asked, Call
from proxy.fronts.parsing import Body, Id, checked, parse_json
from proxy.fronts.responses.request import ask_of
from proxy.gateway.callers import digest
from proxy.protocol.model.items import CALL, CLIENT_ID, call_result
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.threads import Reply, Thread
from proxy.turn.model.errors import RequestError

# The keys of a Responses request that `forwardedProps` may set. Frameworks keep things of their own there too.
_FORWARDED = ("custom_inputs", "databricks_options", "metadata", "user", "safety_identifier", "background", "longtask")
# A run ends at a request, and a tool's result and a hand-off are items of their own.
_FIXED = {"approvals": "client", "tool_items": "calls"}


class _Names(Body, extra="ignore"):
    threadId: Id
    runId: Id


def parse(call: Call) -> Asked:
    model = call.path.rpartition("/")[2]
    route = call.settings.route_for(model)
    if route is None or route.mode != "turns":
        raise RequestError("model_not_found", "No route runs turns for this model. GET /models lists those.", "model")
    body = parse_json(call.body)
    checked(_Names, body)
    given = checked(core.RunAgentInput, body)
    items = [item for number, each in enumerate(given.messages) for item in _items_of(each, f"messages[{number}]")]
    if context := "\n\n".join(f"{each.description}:\n{each.value}" for each in given.context or ()):
        items.append({"type": "message", "role": "system", "content": context})
    asked = {"model": model, "input": items, "stream": True, **_forwarded(given.forwarded_props)}
    if given.tools:
        asked["tools"] = [_tool_of(each) for each in given.tools]
    ask = ask_of(route, "/responses", asked, {})
    replies = {parts_of(each.interrupt_id): _reply_of(each) for each in given.resume or ()}
    if len(replies) < len(given.resume or ()):
        raise RequestError("invalid_request", "resume: it answers one interrupt twice.", "resume")
    ask = replace(
        ask,
        request=replace(ask.request, digest=_digest_of(model, given, replies)),
        thread=Thread(given.thread_id, replies),
        idempotency_key=json.dumps(["ag-ui", given.thread_id, given.run_id]),
    )
    return Asked(ask, True, functools.partial(RunEncoder, Run(given.thread_id, given.run_id, replies)))


def _digest_of(model: str, given: core.RunAgentInput, replies: dict[tuple[str, str], Reply]) -> str:
    """What a repeat must match. After a reload the history may have a part of the run itself, and a new context."""
    own = (each for each in reversed(given.messages) if each.role in ("user", "tool") and not parts_of(each.id)[0])
    newest = next(own, None)
    return digest(ascii([model, newest and newest.model_dump(include={"content"}), sorted(replies.items())]))


def _forwarded(props: Any) -> Json:
    props = props if isinstance(props, dict) else {}
    if props.get("store") is False:
        raise RequestError("invalid_request", "forwardedProps.store: a thread is always stored.", "store")
    options = props.get("longtask") or {}
    if isinstance(options, dict):
        if name := next((name for name, value in _FIXED.items() if options.get(name, value) != value), None):
            raise RequestError("invalid_request", f"longtask.{name}: AG-UI has one form of these.", f"longtask.{name}")
        options = options | _FIXED
    return {key: props[key] for key in _FORWARDED if key in props} | {"longtask": options}


def _tool_of(tool: core.Tool) -> Json:
    parameters = tool.parameters or {"type": "object", "properties": {}}
    return {"type": "function", "name": tool.name, "description": tool.description, "parameters": parameters}


def _reply_of(entry: core.ResumeEntry) -> Reply:
    """A grant with anything beside it, such as other arguments, is not a grant of what was asked."""
    match entry.payload if entry.status == "resolved" else None:
        case {"approved": True, **rest} if not rest:
            return Reply(approves=True)
        case {"text": str(text)}:
            return Reply(text=text)
    return Reply()


def _items_of(message: core.Message, param: str) -> list[Json]:
    match message:
        case core.SystemMessage() | core.DeveloperMessage():
            return [{"type": "message", "role": message.role, "content": message.content}]
        case core.UserMessage():
            return [
                {
                    "type": "message",
                    "role": "user",
                    "content": _content_of(message.content, param),
                    CLIENT_ID: message.id,
                }
            ]
        case core.AssistantMessage():
            said = [{"type": "message", "role": "assistant", "content": message.content}] if message.content else []
            return said + [
                {"type": CALL, "call_id": parts_of(call.id)[1], "name": call.function.name}
                | {"arguments": call.function.arguments or "{}"}
                for call in message.tool_calls or ()
            ]
        case core.ToolMessage():
            output = _content_of(message.content, param)
            if message.error and isinstance(output, str):
                output = f"Error: {message.error}\n\n{output}".strip()
            elif message.error:
                output = [{"type": "input_text", "text": f"Error: {message.error}"}, *output]
            return [call_result(parts_of(message.tool_call_id)[1], "") | {"output": output}]
    # Reasoning and activities are for the page alone.
    return []


def _content_of(content: str | list[Any], param: str) -> str | list[Json]:
    return content if isinstance(content, str) else [_part_of(part, param) for part in content]


def _part_of(part: Any, param: str) -> Json:
    if isinstance(part, core.TextPart):
        return {"type": "input_text", "text": part.text}
    if not isinstance(part, core.ImagePart | core.DocumentPart):
        raise RequestError("invalid_request", f"{param}.content: an agent takes text, images and documents.", param)
    source = part.source
    value = f"data:{source.mime_type};base64,{source.value}" if source.type == "data" else source.value
    if isinstance(part, core.ImagePart):
        return {"type": "input_image", "file_id" if source.type == "file" else "image_url": value, "detail": "auto"}
    if source.type == "data":
        name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
        return {"type": "input_file", "file_data": value, "filename": name or "document"}
    return {"type": "input_file", "file_id" if source.type == "file" else "file_url": value}
