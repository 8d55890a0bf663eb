"""A script as a Genie agent tells it: reasoning, SQL and one message, each whole, with no deltas."""

import json

from proxy.simulator import story
from proxy.simulator.dialects import Lifecycle
from proxy.simulator.history import text_of
from proxy.simulator.wire import Json, Refusal


class GenieDialect(Lifecycle):
    """`history` keeps the script's own items, from which the conversation's next response reads its position."""

    def failure(self, failure: Refusal) -> list[Json]:
        """The response completes, and only a `system` message says that it failed."""
        content = [{"type": "output_text", "text": str(failure)}]
        told = {"id": f"{self.response['id']}_error", "type": "message", "role": "system", "content": content}
        return [self._added(told), self._done(told)]

    def opening(self) -> list[Json]:
        return [self._about_response("created")]

    def event(self, event: Json) -> list[Json]:
        return super().event(event) if event["type"] == "response.incomplete" else []

    def item(self, item: Json, last: bool) -> list[Json]:
        self.history.append(item)
        if item["type"] == "message" and not last and text_of(item).startswith("<name>"):
            return []
        told = {"id": f"{self.response['id']}_{len(self._output)}", "status": "completed", **self._told(item, last)}
        # Only a result's first event differs from its second.
        stub = {"output": "", "status": "in_progress"} if told["type"] == "function_call_output" else {}
        return [self._added(told | stub), self._done(told)]

    def _told(self, item: Json, last: bool) -> Json:
        text = text_of(item)
        if item["type"] == "message" and last:
            return {"type": "message", "role": "assistant", "content": _parts(text)}
        if item["type"] == "message":
            return {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": text.strip()}]}
        linked = {"type": item["type"], "call_id": f"{self.response['id']}_{item['call_id']}"}
        if item["type"] == "function_call_output":
            return linked | {"id": f"{linked['call_id']}_output", "output": text}
        query = json.loads(item["arguments"])["query"] if item["name"] == "run_sql" else story.TABLE_SQL
        return linked | {"name": "execute_sql", "arguments": json.dumps({"title": item["name"], "sql": query})}


def _parts(text: str) -> list[Json]:
    """The table is a part of its own, with its query and rows."""
    parts: list[Json] = [{"type": "output_text", "text": piece} for piece in text.partition(story.TABLE) if piece]
    for part in parts:
        if part["text"] == story.TABLE:
            names, _, *rows = (
                [cell.strip(" *") for cell in line.split("|")[1:-1]] for line in story.TABLE.splitlines()
            )
            part["metadata"] = {
                "sql": story.TABLE_SQL,
                "columns": [{"name": name, "type": "STRING"} for name in names],
                "preview_rows": rows,
                "total_row_count": len(rows),
            }
    return parts
