"""Ids toward the client. It keeps a thread for longer than the store may, so each names its turn."""

import re

_SCOPED = re.compile(r"(resp_\w+):(.+)", re.DOTALL)


def scoped(turn_id: str, name: object) -> str:
    return f"{turn_id}:{name}"


def parts_of(given: str) -> tuple[str, str]:
    """The turn and the name in it. An id that the client made up has no turn."""
    found = _SCOPED.fullmatch(given)
    return (found[1], found[2]) if found else ("", given)
