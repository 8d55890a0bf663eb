"""An agent tells of one item several times. The later word wins, unless it is empty."""

from typing import Any

from proxy.protocol.wire.jsonio import Json

_PART_LISTS = ("content", "summary")


def is_empty(value: Any) -> bool:
    return value is None or (not value and isinstance(value, str | list | dict))


def is_blank(item: Json, key: str) -> bool:
    """Adapters write `{}` for arguments that they do not have."""
    value = item.get(key)
    return is_empty(value) or (key == "arguments" and value == "{}")


def merged(earlier: Json, later: Json) -> Json:
    """`later`, with what it lacks taken from `earlier`. It is `later` itself if it lacks nothing."""
    found: Json = {}
    for key, old in earlier.items():
        new = later.get(key)
        if key == "status" or is_empty(old):
            continue
        if is_blank(later, key):
            found[key] = old
        elif key in _PART_LISTS and isinstance(old, list) and isinstance(new, list):
            found[key] = _merged_parts(old, new)
        elif key in ("action", "operation") and isinstance(old, dict) and isinstance(new, dict):
            found[key] = merged(old, new) if old.get("type") == new.get("type") else new
    return later | found if any(value != later.get(key) for key, value in found.items()) else later


def _merged_parts(earlier: list[Any], later: list[Any]) -> list[Any]:
    """The later list says how many parts there are, unless none of its parts says anything."""
    parts = [
        merged(old, new) if isinstance(old, dict) and isinstance(new, dict) and _same_type(old, new) else new
        for old, new in zip(earlier, later, strict=False)
    ]
    if any(map(_says_something, later)):
        return parts + later[len(parts) :]
    return [new if _says_something(new) else old for old, new in zip(earlier, parts, strict=False)] + earlier[
        len(parts) :
    ]


def _same_type(old: Json, new: Json) -> bool:
    return bool(old.get("type") == new.get("type"))


def _says_something(part: Any) -> bool:
    if not isinstance(part, dict):
        return not is_empty(part)
    return any(key != "type" and not is_empty(value) for key, value in part.items())


def substance(value: Any) -> Any:
    """A value less its empty fields, to tell whether a second telling adds anything."""
    if isinstance(value, dict):
        return {key: substance(each) for key, each in value.items() if not is_empty(each)}
    return list(map(substance, value)) if isinstance(value, list) else value
