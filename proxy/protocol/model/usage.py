"""Token counts and costs, summed over segments."""

from typing import Any

from proxy.protocol.wire.jsonio import Json


def no_usage() -> Json:
    return {
        "input_tokens": 0,
        "output_tokens": 0,
        "total_tokens": 0,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }


def usage_for_clients(reported: Json) -> Json:
    """With every count that the SDKs require."""
    usage = add_usage(no_usage(), reported)
    if not _is_number(reported.get("total_tokens")):
        usage["total_tokens"] = usage["input_tokens"] + usage["output_tokens"]
    return usage


def add_usage(total: Json, more: Any) -> Json:
    """Numbers are summed, at any depth. Of anything else, such as a currency, the last is kept."""
    summed = dict(total)
    for key, value in more.items() if isinstance(more, dict) else ():
        before = summed.get(key)
        if _is_number(before):
            if _is_number(value):
                summed[key] = _sum(before, value)
        elif isinstance(before, dict):
            summed[key] = add_usage(before, value)
        elif value is not None or key not in summed:
            summed[key] = value
    return summed


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


def _sum(one: Any, other: Any) -> Any:
    # Fifteen digits are all that a float holds, and 0.1 + 0.2 should read 0.3.
    return one + other if type(one) is type(other) is int else float(f"{one + other:.15g}")


def tokens_in(usage: Json, kind: str) -> float:
    """The agent may report anything, and one huge number would drown a total for good."""
    count = usage.get(f"{kind}_tokens")
    return count if isinstance(count, int | float) and 0 <= count < 10**12 else 0
