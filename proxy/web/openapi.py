"""/openapi.json."""

import functools
import re
from collections.abc import Mapping

from aiohttp import web
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from proxy import __version__
from proxy.fronts.errors import Error
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model import failures
from proxy.turn.model.errors import STATUS_OF
from proxy.web.api import BASES, OPERATIONS, Operation
from proxy.web.replies import json_reply

_TEXT = {"type": "string"}
# The public names of the types whose own would be taken for a part of the record.
_NAMES = {"SteerView": "Steer", "PendingView": "PendingRequest", "FailureBlock": "Failure"}
_PLAIN_GETS = {
    "/healthz": "200 while the process runs",
    "/readyz": "200 while it takes new turns, else 503",
    "/metrics": "Prometheus metrics; on metrics_port instead, if that is set",
    "/openapi.json": "This document",
    "/playground/": "The chat page",
}


class _Schemas(GenerateJsonSchema):
    def normalize_name(self, name: str) -> str:
        return _NAMES.get(name) or super().normalize_name(name)


def _describe(operation: Operation, content: Mapping[type, Json]) -> Json:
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
            str(operation.status): {"description": "Done", "content": content[operation.result] | stream},
            "default": {"description": "The proxy's error, or the agent's own refusal", "content": content[Error]},
        },
    }
    if operation.body:
        described["requestBody"] = {"content": content[operation.body]}
    return described


@functools.cache
def document() -> Json:
    types = dict.fromkeys([Error, *(each for used in OPERATIONS for each in (used.result, used.body) if each)])
    references, definitions = TypeAdapter.json_schemas(
        [(each, "validation", TypeAdapter(each)) for each in types],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Schemas,
    )
    content = {each: {"application/json": {"schema": schema}} for (each, _), schema in references.items()}
    schemas = definitions["$defs"]
    schemas["Failure"]["properties"]["code"]["enum"] = list(failures.TABLE)
    schemas["ErrorDetail"]["properties"]["code"]["enum"] = list(STATUS_OF | failures.TABLE)
    at_root = {"servers": [{"url": "/"}]}
    paths: Json = {
        path: at_root | {"get": {"summary": summary, "responses": {"200": {"description": "Done"}}}}
        for path, summary in _PLAIN_GETS.items()
    }
    for operation in OPERATIONS:
        methods = paths.setdefault(operation.path, {} if operation.under_each_base else dict(at_root))
        methods[operation.method.lower()] = _describe(operation, content)
    return {
        "openapi": "3.1.0",
        "info": {"title": "longtask-proxy", "version": __version__},
        "servers": [{"url": base or "/"} for base in BASES],
        "security": [{"bearer": []}, {}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }


async def serve(request: web.Request) -> web.Response:
    return json_reply(document())
