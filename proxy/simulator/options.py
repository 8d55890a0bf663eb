"""The settings that a request gives in custom_inputs.simulator."""

import re
from dataclasses import dataclass, fields

from proxy.simulator.scenarios import BY_NAME, Scenario
from proxy.simulator.wire import Json, Refusal

HOLD_POINTS = ("headers", "text", "tool", "step", "checkpoint", "end")
_HOLD = re.compile(rf"({'|'.join(HOLD_POINTS)})(?::([1-9][0-9]{{0,8}}))?")
_COUNT_RANGES = {
    "segments": (1, 100_000),
    "steps": (1, 10_000),
    "deltas": (1, 1_000_000),
    "result_bytes": (0, 64 * 2**20),
    "approvals": (1, 100),
    "cut_every": (1, 1_000_000),
}
_CHOICES = {
    "scenario": tuple(BY_NAME),
    "on_resume": ("lose_cursor", "ignore_cursor", "repeat", "skip", "restart", "not_found", "unavailable"),
}


@dataclass(frozen=True)
class Options:
    scenario: str | None = None
    task: str | None = None
    segments: int | None = None
    steps: int | None = None
    deltas: int | None = None
    result_bytes: int | None = None
    pace: float | None = None
    delay: float | None = None
    approvals: int | None = None
    reject_steers: bool = False
    hold: frozenset[str] = frozenset()  # each as POINT:SEGMENT
    lifecycle: bool | None = None
    cut: frozenset[str] = frozenset()
    cut_every: int | None = None
    on_resume: str | None = None

    def require_meaningful_for(self, scenario: Scenario, background: bool) -> None:
        for name in ("cut_every", "on_resume"):
            if not background and getattr(self, name) is not None:
                raise _invalid(name, "used in background mode")
        if self.approvals is not None and scenario.name != "approval":
            raise _invalid("approvals", f"used with the approval scenario, not with {scenario.name}")
        for name in ("segments", "steps", "result_bytes"):
            if scenario.name == "echo" and getattr(self, name) is not None:
                raise _invalid(name, "left out of the echo scenario")


def task_label(body: Json) -> str | None:
    """The `task` option by itself, so that a refusal of the other options is still recorded under it."""
    given = _given(body)
    label = given.get("task") if isinstance(given, dict) else None
    return label if isinstance(label, str) and label else None


def parse_options(body: Json) -> Options:
    given = _given(body)
    if not isinstance(given, dict):
        raise Refusal("custom_inputs.simulator must be an object.", code="INVALID_PARAMETER_VALUE")
    for name, value in given.items():
        _check(name, value)
    settings: Json = given | {name: _points(name, given.get(name, [])) for name in ("hold", "cut")}
    return Options(**settings)


def _given(body: Json) -> object:
    custom_inputs = body.get("custom_inputs")
    return custom_inputs.get("simulator", {}) if isinstance(custom_inputs, dict) else {}


def _check(name: str, value: object) -> None:
    if name in _COUNT_RANGES:
        lowest, highest = _COUNT_RANGES[name]
        if type(value) is not int or not lowest <= value <= highest:
            raise _invalid(name, f"a whole number from {lowest} to {highest}")
    elif name in ("pace", "delay"):
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 86_400:
            raise _invalid(name, "a number from 0 to 86400")
    elif name in _CHOICES:
        if value not in _CHOICES[name]:
            raise _invalid(name, f"one of {', '.join(_CHOICES[name])}")
    elif name == "task":
        if not isinstance(value, str) or not 0 < len(value) <= 500:
            raise _invalid(name, "a string of 1 to 500 characters")
    elif name in ("reject_steers", "lifecycle"):
        if not isinstance(value, bool):
            raise _invalid(name, "true or false")
    elif name not in ("hold", "cut"):
        raise _invalid(name, f"left out: the options are {', '.join(field.name for field in fields(Options))}")


def _points(option: str, value: object) -> frozenset[str]:
    points = set()
    for name in value if isinstance(value, list) else [value]:
        point = _HOLD.fullmatch(name) if isinstance(name, str) else None
        if point is None:
            raise _invalid(option, f"POINT or POINT:SEGMENT, or a list of them, from {', '.join(HOLD_POINTS)}")
        points.add(f"{point[1]}:{point[2] or 1}")
    return frozenset(points)


def _invalid(name: str, wanted: str) -> Refusal:
    return Refusal(f"custom_inputs.simulator.{name} must be {wanted}.", code="INVALID_PARAMETER_VALUE")
