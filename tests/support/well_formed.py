"""What every stream that a client reads must satisfy."""

TERMINAL = ("response.completed", "response.incomplete", "response.failed")
GAP = 1_000_000


def assert_well_formed(events, full=True, gaps=False):
    """Check a whole turn's events, and return its final Response."""
    types = [event["type"] for event in events]
    assert types[0] == "response.created" and types.count("response.created") == 1
    assert types[-1] in TERMINAL and sum(each in TERMINAL for each in types) == 1
    numbers = [event["sequence_number"] for event in events]
    assert numbers[0] == 0
    for before, after in zip(numbers, numbers[1:], strict=False):  # noqa: RUF007
        assert after == before + 1 or (gaps and after > before + GAP // 2), (before, after)

    turn_id = events[0]["response"]["id"]
    ids, open_items, open_parts, call_ids = [], set(), set(), set()
    for event in events:
        assert event.get("id", turn_id) == turn_id and event.get("error", True) is not None
        if "output_index" not in event:
            continue
        kind, index = event["type"], event["output_index"]
        item_id = event["item"]["id"] if "output_item" in kind else event["item_id"]
        if index == len(ids):
            assert kind == "response.output_item.added" or not full, event
            assert 0 < len(item_id) <= 64 and item_id not in ids, event
            ids.append(item_id)
            open_items.add(index)
        assert index in open_items and ids[index] == item_id, event
        part = (index, event.get("content_index"), event.get("summary_index"))
        if kind.endswith("_part.added"):
            open_parts.add(part)
        elif kind.endswith("_part.done"):
            open_parts.discard(part)
        elif kind.endswith(("_text.delta", "annotation.added")):
            assert part[1:] != (None, None) and (part in open_parts or not full), event
        elif kind == "response.output_item.done":
            open_items.remove(index)
            _assert_finished(event["item"], call_ids)
    assert not open_items and not (full and open_parts)
    assert events[-1]["response"]["id"] == turn_id
    return events[-1]["response"]


def _assert_finished(item, call_ids):
    assert item["type"] not in ("task_continue_request", "task_continue_response")
    if item["type"] == "message":
        assert item["role"] != "user"
        assert item["content"] and item["status"] in ("completed", "incomplete")
        assert all("annotations" in part for part in item["content"] if part["type"] == "output_text")
    if item["type"].endswith("_call") and item.get("call_id") is not None:
        assert 0 < len(item["call_id"]) <= 64 and item["call_id"] not in call_ids
        call_ids.add(item["call_id"])
