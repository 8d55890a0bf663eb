"""Makes up what an agent means, over all of the SDK's types, and tells it as well or as badly as real agents do."""

import itertools

from tests.protocol.sdk import EVENTS, ITEMS, sample

# Each type of call, and the type of its result.
RESULT_OF = {
    kind: result
    for kind in ITEMS
    for result in (f"{kind}_output", f"{kind.removesuffix('_call')}_output")
    if result in ITEMS
}
REPLIES = (*RESULT_OF.values(), "mcp_approval_response")
# The prefix of the events that stream a field, by the item's type.
STREAMED = {
    "function_call": ("response.function_call_arguments", "arguments"),
    "custom_tool_call": ("response.custom_tool_call_input", "input"),
    "mcp_call": ("response.mcp_call_arguments", "arguments"),
    "code_interpreter_call": ("response.code_interpreter_call_code", "code"),
}
OTHER_PREFIXES = {
    "shell_call": "response.shell_call_command.",
    "shell_call_output": "response.shell_call_output_content.",
}
AUDIO = [kind for kind in EVENTS if kind.startswith("response.audio.")]
# Open Responses lets a vendor add types, and spells the events of reasoning in its own way.
EXTENSION = "acme:lookup"
KINDS = [kind for kind in [*ITEMS, EXTENSION] if kind not in REPLIES]

SPOILED_ADDRESSES = ["none", "new ids", "one id", "last id", "no ids", "no indexes", "index 0"]
SPOILED_VALUES = ["none", "empty done", "empty listing", "only listed", "stale done", "no done", "no listing"]


class Agent:
    def __init__(self, rng, addresses="none", values="none"):
        self.rng, self.addresses, self.values = rng, addresses, values
        self._numbers = itertools.count()

    def mean(self, kind):
        """One item, or a call and its result."""
        if kind == "mcp_approval_request":
            request = self._item(kind)
            return [request, self._item("mcp_approval_response") | {"approval_request_id": request["id"]}]
        if kind not in RESULT_OF:
            return [self._item(kind)]
        key = {"call_id": f"call_{next(self._numbers)}"}
        return [self._item(kind) | key, self._item(RESULT_OF[kind]) | key]

    def _item(self, kind):
        item = sample(ITEMS[kind], self.rng) if kind in ITEMS else {"type": kind, "hits": [1, {"a": 2}]}
        if kind in STREAMED:
            item[STREAMED[kind][1]] = sample(str, self.rng)
        if kind in ("function_call", "function_call_output"):
            item["status"] = "completed"
        return item | {"id": f"item_{next(self._numbers)}"}

    def lifecycle(self, items):
        """The events of one Response. Up to three items are open at once."""
        events = [self._whole(f"response.{name}", []) for name in ("created", "queued", "in_progress")]
        waiting, running = list(enumerate(items)), []
        while waiting or running:
            is_reply = waiting and waiting[0][1]["type"] in REPLIES
            if waiting and (not running or (len(running) < 3 and not is_reply and self.rng.random() < 0.4)):
                running.append(self._told(*waiting.pop(0), items))
                events.append(running[-1].pop(0))
            else:
                chosen = self.rng.choice(running)
                events.append(chosen.pop(0))
            running = [each for each in running if each]
        events.append(sample(EVENTS[self.rng.choice(AUDIO)], self.rng))
        listed = [self._named(_emptied(each) if self.values == "empty listing" else each, items) for each in items]
        return [*events, self._whole("response.completed", [] if self.values == "no listing" else listed)]

    def _whole(self, kind, output):
        return {"type": kind, "response": {"id": "resp_agent", "output": output}}

    def _told(self, index, item, items):
        inner = [] if self.values == "only listed" else list(self._inner(item))
        inner = [event | {"item_id": self._named(item, items).get("id")} for event in inner]
        finished = {"empty done": _emptied, "only listed": _emptied, "stale done": _stale}.get(self.values, dict)(item)
        events = [
            {"type": "response.output_item.added", "item": self._named(_emptied(item), items)},
            *inner,
            {"type": "response.output_item.done", "item": self._named(finished, items)},
        ]
        if self.values == "no done" and item["type"] in ("message", "reasoning"):
            events.pop()
        place = {"no indexes": None, "index 0": 0}.get(self.addresses, index)
        return [_without_nulls(event | {"output_index": place}) for event in events]

    def _named(self, item, items):
        # An approval is answered by its id, so no working agent spoils that.
        if item["type"] == "mcp_approval_request":
            return item
        ids = {
            "new ids": f"new_{next(self._numbers)}",
            "one id": "__fake_id__",
            "last id": items[-1]["id"],
            "no ids": None,
        }
        return _without_nulls(item | {"id": ids.get(self.addresses, item["id"])})

    def _inner(self, item):
        kind = item["type"]
        if kind in ("message", "reasoning"):
            for name in ("summary", "content"):
                for index, part in enumerate(item.get(name, ())):
                    yield from self._part(part, {f"{name}_index": index})
        if kind in STREAMED:
            prefix, key = STREAMED[kind]
            yield from _streamed(prefix, key, item[key], {})
        prefix = OTHER_PREFIXES.get(kind, f"response.{kind}.")
        yield from (sample(model, self.rng) for name, model in EVENTS.items() if name.startswith(prefix))
        if kind == EXTENSION:
            yield {"type": f"{EXTENSION}.progress", "hits": 1}

    def _part(self, part, address):
        key = "refusal" if part["type"] == "refusal" else "text"
        frame = "response.reasoning_summary_part" if "summary_index" in address else "response.content_part"
        name = {
            "summary_text": "reasoning_summary_text",
            "reasoning_text": self.rng.choice(["reasoning_text", "reasoning"]),
        }.get(part["type"], part["type"])
        yield {"type": f"{frame}.added", "part": {"type": part["type"], key: ""}, **address}
        *deltas, end = _streamed(f"response.{name}", key, part[key], address)
        yield from deltas
        for annotation in part.get("annotations", ()):
            yield {"type": "response.output_text.annotation.added", "annotation": annotation, **address}
        yield end
        yield {"type": f"{frame}.done", "part": part, **address}


def _streamed(prefix, key, text, address):
    deltas = [{"type": f"{prefix}.delta", "delta": piece, **address} for piece in (text[:3], text[3:7], text[7:])]
    return [*deltas, {"type": f"{prefix}.done", key: text, **address}]


def _emptied(item):
    keys = {"message": ["content"], "reasoning": ["summary", "content"]}.get(item["type"], [])
    blanks = {key: [] for key in keys if key in item}
    return item | blanks | ({STREAMED[item["type"]][1]: ""} if item["type"] in STREAMED else {})


def _stale(item):
    """As it stood before a guardrail or an adapter corrected it."""
    if item["type"] == "message":
        return item | {"content": [{"type": "output_text", "text": "A draft", "annotations": []}]}
    return item | ({STREAMED[item["type"]][1]: "{}"} if item["type"] in STREAMED else {})


def _without_nulls(value):
    return {key: each for key, each in value.items() if each is not None}
