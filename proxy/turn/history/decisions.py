"""A request for approval is decided once, whether by an item or in text."""

from collections.abc import Iterable, Mapping, Sequence

from proxy.protocol.model.items import APPROVAL_REQUEST, APPROVAL_RESPONSE, Entry, call_key, type_of
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError


def made_in(items: Iterable[Json | None]) -> dict[str, bool]:
    """Whether each request that these items answer is approved, by its id."""
    return {call_key(item): bool(item.get("approve")) for item in items if item and type_of(item) == APPROVAL_RESPONSE}


def require_clear(items: Iterable[Json]) -> None:
    """Some agents would take the text "false" for a yes, and others the text "true" for a no."""
    if any(type_of(item) == APPROVAL_RESPONSE and not isinstance(item.get("approve"), bool | None) for item in items):
        raise RequestError("invalid_request", f"input: `approve` of an {APPROVAL_RESPONSE} is true or false.", "input")


def require_same(first: Mapping[str, bool], again: Mapping[str, bool]) -> None:
    """A request that the first answer left out was denied."""
    for key, approves in again.items():
        if first.get(key, False) != approves:
            raise already("denied" if approves else "approved")


def require_unchanged(new: Sequence[Entry], earlier: Sequence[Entry]) -> None:
    """An agent may use an id again, so only the decision since its newest request counts."""
    if not made_in(entry.shown for entry in new):
        return
    standing: dict[str, bool] = {}
    for number, entry in enumerate([*earlier, *new]):
        made = made_in([entry.shown])
        if type_of(entry.sent or {}) == APPROVAL_REQUEST:
            for item in filter(None, (entry.shown, entry.sent)):
                standing.pop(call_key(item), None)
        elif number < len(earlier):
            standing |= made
        elif made.keys() <= standing.keys():
            require_same(standing, made)


def already(how: str) -> RequestError:
    return RequestError("already_answered", f"This request was {how} already, and that cannot be changed.")
