"""Remembers what came before each checkpoint, to refuse a follow-up that lost or changed any of it."""

import uuid
from dataclasses import dataclass

from cachetools import LRUCache

from proxy.simulator.history import TRIM_MARK, HistoryError, text_of
from proxy.simulator.wire import Json, encode

_BUDGET_BYTES = 64 * 2**20
_LONGEST_KEPT_TEXT = 2048
_TEXT_KEYS = ("content", "output")


@dataclass(slots=True)
class Checkpoint:
    parent: str | None
    # Only the items after the parent, so that a task's memory grows with its length and not with the square of it.
    items: list[Json]
    rate_limits_left: int


class Checkpoints:
    def __init__(self) -> None:
        self._issued = LRUCache[str, Checkpoint](
            _BUDGET_BYTES, lambda each: min(len(encode(each.items)), _BUDGET_BYTES)
        )

    def issue(self, items: list[Json], earlier: list[int], step: int, rate_limits: int) -> Json:
        """Return a new checkpoint to follow `items`, in which the task's other checkpoints are at `earlier`."""
        checkpoint = {"type": "task_continue_request", "id": f"continue_{uuid.uuid4().hex[:16]}", "step": step}
        parent, start = (items[earlier[-1]]["id"], earlier[-1] + 1) if earlier else (None, 0)
        kept = [_condensed(item) for item in _without_spent_approvals(items[start:])] + [checkpoint]
        self._issued[str(checkpoint["id"])] = Checkpoint(parent, kept, rate_limits)
        return checkpoint

    def verify(self, items: list[Json], positions: list[int]) -> Checkpoint | None:
        """Check the history up to each checkpoint at `positions`, and return the last of them."""
        checkpoint = None
        parent = None
        start = 0
        for position in positions:
            checkpoint_id = items[position]["id"]
            checkpoint = self._issued.get(checkpoint_id)
            if checkpoint is None:
                raise HistoryError(f"Item {position}: unknown checkpoint '{checkpoint_id}'.")
            if checkpoint.parent != parent:
                raise HistoryError(f"The checkpoint before '{checkpoint_id}' was lost or reordered.")
            received = items[start : position + 1]
            if received != checkpoint.items:
                _explain_difference(checkpoint.items, received, start)
            parent = checkpoint_id
            start = position + 1
        return checkpoint


def _explain_difference(expected: list[Json], received: list[Json], start: int) -> None:
    # Both lists end with their only copy of the checkpoint, so different lengths show up as a mismatch.
    for index, (kept, item) in enumerate(zip(expected, received, strict=False), start):
        if kept != item and not _stands_for(kept, _condensed(item)):
            raise HistoryError(
                f"Item {index}: an item before a checkpoint was lost, altered or reordered. "
                f"Expected {encode(kept).decode():.300}, got {encode(item).decode():.300}."
            )


def _without_spent_approvals(items: list[Json]) -> list[Json]:
    results = {item["call_id"] for item in items if item.get("type") == "function_call_output"}
    return [
        item
        for item in items
        if item.get("type") != "mcp_approval_response" or item["approval_request_id"] not in results
    ]


def _condensed(item: Json) -> Json:
    """The item, with a digest in place of a long text."""
    text = text_of(item)
    if len(text) <= _LONGEST_KEPT_TEXT:
        return item
    mark = TRIM_MARK if TRIM_MARK in text else ""
    return item | {key: f"digest {hash(text)} {mark}" for key in _TEXT_KEYS if key in item}


def _stands_for(kept: Json, item: Json) -> bool:
    if kept == item:
        return True
    may_be_trimmed = kept.get("type") == "function_call_output" or kept.get("role") == "assistant"
    is_trimmed = TRIM_MARK in text_of(item) or TRIM_MARK in text_of(kept)
    blank = dict.fromkeys(_TEXT_KEYS)
    return may_be_trimmed and is_trimmed and kept | blank == item | blank
