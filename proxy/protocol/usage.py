"""Token counts, summed over segments."""

from typing import Any

from proxy.protocol.jsonio import Json


def no_usage() -> Json:
    return {
        "input_tokens": 0,
        "output_tokens": 0,
        "total_tokens": 0,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }


def add_usage(total: Json, more: Any) -> Json:
    summed = dict(total)
    for key, value in more.items() if isinstance(more, dict) else ():
        if type(value) is int and type(summed.get(key, 0)) is int:
            summed[key] = summed.get(key, 0) + value
        elif isinstance(value, dict) and isinstance(summed.get(key, {}), dict):
            summed[key] = add_usage(summed.get(key, {}), value)
    return summed
