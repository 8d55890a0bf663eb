"""/openapi.json."""

import functools
import re
from typing import Any, get_args

from aiohttp import web
from pydantic.json_schema import models_json_schema

from proxy import __version__
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model import failures
from proxy.turn.model.errors import STATUS_OF
from proxy.turn.model.record import Reason
from proxy.turn.model.states import State, WaitingFor
from proxy.web.api import BASES, OPERATIONS, Operation
from proxy.web.filters import Status
from proxy.web.replies import json_reply

_TEXT, _COUNT, _FLAG, _ANY_OBJECT = ({"type": each} for each in ("string", "integer", "boolean", "object"))
_MAYBE_TEXT, _MAYBE_TIME, _MAYBE_COUNT = ({"type": [each, "null"]} for each in ("string", "number", "integer"))
_PLAIN_GETS = {
    "/healthz": "200 while the process runs",
    "/readyz": "200 while it takes new turns, else 503",
    "/metrics": "Prometheus metrics; on metrics_port instead, if that is set",
    "/openapi.json": "This document",
    "/playground/": "The chat page",
}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(**properties: Any) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _array(items: Json) -> Json:
    return {"type": "array", "items": items}


def _one_of(*values: Any) -> Json:
    return {"enum": list(values)}


def _page(items: Json) -> Json:
    return _object(
        object=_one_of("list"), data=_array(items), first_id=_MAYBE_TEXT, last_id=_MAYBE_TEXT, has_more=_FLAG
    )


_WAITING_FOR = _one_of(*get_args(WaitingFor), None)
_SUMMARY = {
    "id": _TEXT,
    "object": _one_of("response"),
    "created_at": _COUNT,
    "status": _one_of(*get_args(Status)),
    "usage": _ANY_OBJECT,
    "longtask": _ref("Status"),
}
_RESULTS = {
    "Response": _object(**_SUMMARY, output=_array(_ref("Item")))
    | {"description": "An Open Responses object, with `longtask` added."},
    "ResponseSummary": _object(**_SUMMARY) | {"description": "A Response without its `output`."},
    "Segment": _object(
        index=_COUNT,
        reason=_one_of(*get_args(Reason), None),
        started_at=_MAYBE_TIME,
        ended_at=_MAYBE_TIME,
        outcome=_MAYBE_TEXT,
        status=_MAYBE_COUNT,
        attempts=_MAYBE_COUNT,
        restarts=_MAYBE_COUNT,
        steps=_MAYBE_COUNT,
        usage={"type": ["object", "null"]},
        request_id=_MAYBE_TEXT,
        trace_id=_MAYBE_TEXT,
    )
    | {"description": "Null is what is not known yet, or was not reported or recorded."},
    "Status": _object(
        state=_one_of(*get_args(State)),
        owner=_TEXT,
        route=_TEXT,
        agent_model=_MAYBE_TEXT,
        waiting_for=_WAITING_FOR,
        segments=_COUNT,
        checkpoints=_COUNT,
        steps=_COUNT,
        stalled_since=_MAYBE_TIME,
        ended_at=_MAYBE_TIME,
        stopped_by=_MAYBE_TEXT,
        agent_stopped={"type": ["boolean", "null"]},
        pending=_array(_ref("PendingRequest")),
        steering=_array(_ref("Steer")),
        never_returned=_array(_TEXT),
        next_actions=_array(_TEXT),
        history_edits={"type": "object", "additionalProperties": _object(count=_COUNT, ids=_array(_TEXT))},
        failure={"oneOf": [_ref("Failure"), {"type": "null"}]},
    ),
    "Failure": _object(
        code=_one_of(*failures.TABLE),
        severity=_one_of("info", "warning", "error"),
        message=_TEXT,
        action=_one_of("continue", "resend", None),
        detail=_TEXT,
    ),
    "PendingRequest": _object(
        id=_TEXT, kind=_one_of("approval", "question"), item=_ref("Item"), answer={"type": ["object", "null"]}
    ),
    "Steer": _object(
        id=_TEXT,
        text=_TEXT,
        state=_one_of("pending", "reading", "read", "withdrawn", "returned"),
        at=_one_of("checkpoint", "step"),
    ),
    "Item": _object(id=_TEXT),
    "Conversation": _object(
        id=_TEXT,
        object=_one_of("conversation"),
        created_at=_COUNT,
        metadata=_ANY_OBJECT,
        longtask=_object(
            state=_one_of("idle", "working", "stalled", "waiting"),
            waiting_for=_WAITING_FOR,
            stalled_since=_MAYBE_TIME,
            last_response_id=_MAYBE_TEXT,
            last_response_state=_MAYBE_TEXT,
            updated_at=_COUNT,
        ),
    ),
    "ChatCompletion": _object(
        id=_TEXT,
        object=_one_of("chat.completion"),
        created=_COUNT,
        choices=_array(_ANY_OBJECT),
        usage=_ANY_OBJECT,
        longtask=_ref("Status"),
    ),
    "ModelList": _object(object=_one_of("list"), data=_array(_object(id=_TEXT, object=_one_of("model")))),
    "Deleted": _object(id=_TEXT, object=_TEXT, deleted=_FLAG),
    "Error": _object(
        error=_object(type=_TEXT, code=_one_of(*STATUS_OF | failures.TABLE), message=_TEXT, param=_MAYBE_TEXT),
        error_code=_TEXT,
        message=_TEXT,
    ),
    "ResponseList": _page({"anyOf": [_ref("Response"), _ref("ResponseSummary")]}),
    "ItemList": _page(_ref("Item")),
    "ConversationList": _page(_ref("Conversation")),
    "SegmentList": _object(object=_one_of("list"), data=_array(_ref("Segment")), has_more=_FLAG),
}


def _json_content(name: str) -> Json:
    return {"application/json": {"schema": _ref(name)}}


def _describe(operation: Operation) -> Json:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": _TEXT}
        for name in re.findall(r"{(\w+)}", operation.path)
    ]
    if operation.query:
        fields = operation.query.model_json_schema()["properties"]
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    if operation.idempotent:
        parameters.append({"name": "Idempotency-Key", "in": "header", "schema": _TEXT})
    stream = {"text/event-stream": {"schema": _TEXT}} if operation.streams else {}
    described: Json = {
        "summary": operation.summary,
        "parameters": parameters,
        "responses": {
            str(operation.status): {"description": "Done", "content": _json_content(operation.result) | stream},
            "default": {
                "description": "The proxy's error, or the agent's own refusal",
                "content": _json_content("Error"),
            },
        },
    }
    if operation.body:
        described["requestBody"] = {"content": _json_content(operation.body.__name__)}
    return described


@functools.cache
def document() -> Json:
    at_root = {"servers": [{"url": "/"}]}
    paths: Json = {
        path: at_root | {"get": {"summary": summary, "responses": {"200": {"description": "Done"}}}}
        for path, summary in _PLAIN_GETS.items()
    }
    for operation in OPERATIONS:
        methods = paths.setdefault(operation.path, {} if operation.under_each_base else dict(at_root))
        methods[operation.method.lower()] = _describe(operation)
    models = dict.fromkeys(operation.body for operation in OPERATIONS if operation.body)
    _, bodies = models_json_schema(
        [(each, "validation") for each in models], ref_template="#/components/schemas/{model}"
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "longtask-proxy", "version": __version__},
        "servers": [{"url": base or "/"} for base in BASES],
        "security": [{"bearer": []}, {}],
        "paths": paths,
        "components": {
            "schemas": bodies["$defs"] | _RESULTS,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


async def serve(request: web.Request) -> web.Response:
    return json_reply(document())
