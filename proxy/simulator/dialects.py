"""How a script's events and items look on the wire: bare, or as a complete Responses stream.

A dialect owns one `response`. Its `history` has the finished items, as a later request must hold them. Each method
gives the events to send for one thing that the agent does.
"""

import itertools
import time
import uuid

from proxy.simulator.history import text_of
from proxy.simulator.wire import Json, Refusal, encode

_BYTES_PER_TOKEN = 4


def new_response_id() -> str:
    return f"resp_{uuid.uuid4().hex[:16]}"


class Bare:
    """The Supervisor's stream: deltas and finished items, with no lifecycle events, indexes or numbers."""

    def __init__(self, request_id: str) -> None:
        self._request_id = request_id
        self.history: list[Json] = []
        self.response: Json = {
            "id": new_response_id(),
            "object": "response",
            "status": "completed",
            "output": self.history,
        }

    def opening(self) -> list[Json]:
        return []

    def event(self, event: Json) -> list[Json]:
        self.response.update(event.get("response", {}))
        return [{**event, "id": self.response["id"]}]

    def item(self, item: Json, last: bool) -> list[Json]:
        self.history.append(item)
        event = {"type": "response.output_item.done", "item": item}
        if last:
            request = {"databricks_request_id": self._request_id}
            event["databricks_output"] = self.response["databricks_output"] = request
        return self.event(event)

    def failure(self, failure: Refusal) -> list[Json]:
        return [{"error_code": failure.code, "message": str(failure)}]

    def closing(self) -> list[Json]:
        return []


class Lifecycle:
    """A complete Responses stream. `fields` go into the response, and the events count from `first_number`."""

    def __init__(self, request_items: list[Json], first_number: int = 0, **fields: object) -> None:
        self.history: list[Json] = []
        self._output: list[Json] = []
        self.response: Json = {
            "id": new_response_id(),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "model": "simulated-agent",
            "error": None,
            "incomplete_details": None,
            "output": self._output,
            "parallel_tool_calls": False,
            "tool_choice": "auto",
            "tools": [],
            "usage": None,
            **fields,
        }
        self._input_tokens = len(encode(request_items)) // _BYTES_PER_TOKEN
        self._numbers = itertools.count(first_number)
        self._ending: Json = {"status": "completed"}
        self._streaming = False  # whether a message has been added and is not done
        self._characters = 0
        self._annotations = 0

    def opening(self) -> list[Json]:
        return [self._about_response("created"), self._about_response("in_progress")]

    def event(self, event: Json) -> list[Json]:
        if event["type"] == "response.incomplete":
            self._ending = event["response"]
            return []
        item_id = event["item_id"]
        events = self._open_message(item_id)
        if "delta" in event:
            self._characters += len(event["delta"])
            return [*events, self._about_part("output_text.delta", item_id, delta=event["delta"], logprobs=[])]
        citation = _with_offsets(event["annotation"], self._characters)
        fields = {"annotation": citation, "annotation_index": self._annotations}
        self._annotations += 1
        return [*events, self._about_part("output_text.annotation.added", item_id, **fields)]

    def item(self, item: Json, last: bool) -> list[Json]:
        match item["type"]:
            case "message":
                events, item = self._finish_message(item)
            case "function_call":
                item = item | {"status": "completed"}
                named = {"item_id": item["id"], "output_index": len(self._output)}
                whole = {"name": item["name"], "arguments": item["arguments"]}
                events = [
                    self._added(item | {"arguments": "", "status": "in_progress"}),
                    self._numbered("function_call_arguments.delta", **named, delta=item["arguments"]),
                    self._numbered("function_call_arguments.done", **named, **whole),
                ]
            case "function_call_output":
                item = item | {"id": f"fco_{len(self._output)}", "status": "completed"}
                events = [self._added(item | {"output": "", "status": "in_progress"})]
            case _:
                events = [self._added(item)]
        self.history.append(item)
        return [*events, self._done(item)]

    def failure(self, failure: Refusal) -> list[Json]:
        self._ending = {"status": "failed", "error": {"code": "server_error", "message": str(failure)}}
        return []

    def closing(self) -> list[Json]:
        output_tokens = len(encode(self._output)) // _BYTES_PER_TOKEN
        usage = {
            "input_tokens": self._input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": self._input_tokens + output_tokens,
        }
        self.response.update(self._ending, usage=usage)
        return [self._about_response(self.response["status"])]

    def _open_message(self, item_id: str) -> list[Json]:
        if self._streaming:
            return []
        self._streaming = True
        self._characters = 0
        self._annotations = 0
        empty = {"type": "message", "id": item_id, "role": "assistant", "status": "in_progress", "content": []}
        return [self._added(empty), self._about_part("content_part.added", item_id, part=_part("", []))]

    def _finish_message(self, item: Json) -> tuple[list[Json], Json]:
        item_id = item["id"]
        text = text_of(item)
        events = [] if self._streaming else self.event({"type": "delta", "item_id": item_id, "delta": text})
        self._streaming = False
        part = _part(text, [_with_offsets(each, len(text)) for each in item["content"][0].get("annotations", [])])
        events.append(self._about_part("output_text.done", item_id, text=text, logprobs=[]))
        events.append(self._about_part("content_part.done", item_id, part=part))
        return events, {"status": "completed", **item, "content": [part]}

    def _added(self, item: Json) -> Json:
        return self._numbered("output_item.added", output_index=len(self._output), item=item)

    def _done(self, item: Json) -> Json:
        self._output.append(item)
        return self._numbered("output_item.done", output_index=len(self._output) - 1, item=item)

    def _about_part(self, name: str, item_id: str, **fields: object) -> Json:
        return self._numbered(name, item_id=item_id, output_index=len(self._output), content_index=0, **fields)

    def _about_response(self, name: str) -> Json:
        return self._numbered(name, response=self.response | {"output": list(self._output)})

    def _numbered(self, kind: str, /, **fields: object) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}


Dialect = Bare | Lifecycle


def _part(text: str, annotations: list[Json]) -> Json:
    return {"type": "output_text", "text": text, "annotations": annotations, "logprobs": []}


def _with_offsets(citation: Json, text_length: int) -> Json:
    return citation | {"start_index": 0, "end_index": text_length}
