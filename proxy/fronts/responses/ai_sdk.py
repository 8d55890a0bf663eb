"""Databricks' provider for the AI SDK. It raises on a whole reply with any part that it does not know."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from proxy.fronts.responses.encoder import ResponsesEncoder
from proxy.gateway.ask import Ask
from proxy.protocol.model.items import (
    APPROVAL_REQUEST,
    APPROVAL_RESPONSE,
    CALL,
    RESULT,
    call_key,
    is_message,
    string_at,
    type_of,
)
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json


class AiSdkEncoder(ResponsesEncoder):
    def result(self, response: Json) -> Json:
        return response | {"output": list(_readable(response["output"]))}


def _readable(output: Sequence[Json]) -> Iterator[Json]:
    """What is left out is in the stored turn, and the agent gets it back with the next question."""
    asked = set()
    for item in output:
        kind = type_of(item)
        if is_message(item, "assistant"):
            yield item | {"content": [each for part in _listed(item, "content") for each in _as_text(part)]}
        elif kind == "reasoning":
            yield item | {"summary": [part for part in _listed(item, "summary") if part.get("type") == "summary_text"]}
        elif kind in (CALL, APPROVAL_REQUEST):
            asked.add(call_key(item))
            yield item if kind == CALL else item | {"server_label": string_at(item, "server_label")}
        elif kind in (RESULT, APPROVAL_RESPONSE) and call_key(item) in asked:
            # It seeks the call in this reply alone, and that of an approved tool was in the last.
            yield item


def _as_text(part: Json) -> Iterator[Json]:
    if text := string_at(part, "text") or string_at(part, "refusal"):
        annotations = list(filter(_is_whole_link, _listed(part, "annotations")))
        yield part | {"type": "output_text", "text": text, "annotations": annotations}


def _is_whole_link(annotation: Json) -> bool:
    match annotation:
        case {"type": "url_citation", "url": str(), "title": str(), "start_index": int(), "end_index": int()}:
            return True
    return False


def _listed(parent: Json, key: str) -> list[Json]:
    values = parent.get(key)
    return [each for each in values if isinstance(each, dict)] if isinstance(values, list) else []


def without_doubles(ask: Ask) -> Ask:
    """At a stream's end it notes each call to the app's tools once more, and sends both back with the one result."""
    kept = []
    edits = []
    seen: Counter[bytes] = Counter()
    for item in ask.input:
        if type_of(item) not in (CALL, RESULT):
            seen.clear()
        seen[content := jsonio.dumps(item)] += 1
        if seen[content] % 2:
            kept.append(item)
        else:
            edits.append(("resent_item_dropped", call_key(item)))
    return replace(ask, input=kept, edits=edits)
