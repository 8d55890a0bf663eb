"""A socket shows a steered turn as several responses. Each has an id from which the turn's can be read."""

import re

_SUCCESSOR = re.compile(r"(resp_[0-9a-f]{32})-[1-9][0-9]{0,8}")


def successor_id(turn_id: str, number: int) -> str:
    return f"{turn_id}-{number}"


def turn_id_of(response_id: str) -> str:
    found = _SUCCESSOR.fullmatch(response_id)
    return found[1] if found else response_id
