"""The settings that a request gives in custom_inputs.simulator."""

import re
from typing import Literal

from pydantic import BaseModel, Field, ValidationError, field_validator

from proxy.simulator.scenarios import BY_NAME, Scenario
from proxy.simulator.wire import Invalid, Json, Refusal

HOLD_POINTS = ("headers", "text", "tool", "step", "checkpoint", "end")
_HOLD = re.compile(rf"({'|'.join(HOLD_POINTS)})(?::([1-9][0-9]{{0,8}}))?")
_Spoiling = Literal["lose_cursor", "ignore_cursor", "repeat", "skip", "restart", "not_found", "unavailable"]


class Options(BaseModel, frozen=True, strict=True, extra="forbid"):
    scenario: str | None = Field(None, pattern=f"^({'|'.join(BY_NAME)})$")
    task: str | None = Field(None, min_length=1, max_length=500)
    segments: int | None = Field(None, ge=1, le=100_000)
    steps: int | None = Field(None, ge=1, le=10_000)
    deltas: int | None = Field(None, ge=1, le=1_000_000)
    result_bytes: int | None = Field(None, ge=0, le=64 * 2**20)
    pace: float = Field(0, ge=0, le=86_400)
    delay: float | None = Field(None, ge=0, le=86_400)
    approvals: int | None = Field(None, ge=1, le=100)
    reject_steers: bool = False
    hold: frozenset[str] = frozenset()  # each as POINT:SEGMENT
    lifecycle: bool = False
    cut: frozenset[str] = frozenset()
    cut_every: int | None = Field(None, ge=1, le=1_000_000)
    on_resume: _Spoiling | None = None

    @field_validator("hold", "cut", mode="before")
    @classmethod
    def _points(cls, value: object) -> frozenset[str]:
        points = [_HOLD.fullmatch(str(name)) for name in (value if isinstance(value, list) else [value])]
        if not all(points):
            raise ValueError(f"It should be POINT or POINT:SEGMENT, or a list of them, from {', '.join(HOLD_POINTS)}")
        return frozenset(f"{point[1]}:{point[2] or 1}" for point in points if point)

    def require_meaningful_for(self, scenario: Scenario, background: bool) -> None:
        for name in self.model_fields_set:
            if name in ("cut_every", "on_resume") and not background:
                raise _invalid(name, "be used in background mode")
            if name == "approvals" and scenario.name != "approval":
                raise _invalid(name, f"be used with the approval scenario, not with {scenario.name}")
            if name in ("segments", "steps", "result_bytes") and scenario.name == "echo":
                raise _invalid(name, "be left out of the echo scenario")


def given_options(body: Json) -> object:
    custom_inputs = body.get("custom_inputs")
    return custom_inputs.get("simulator", {}) if isinstance(custom_inputs, dict) else {}


def parse_options(given: object, **defaults: object) -> Options:
    if not isinstance(given, dict):
        raise Invalid("custom_inputs.simulator must be an object.")
    for name, value in given.items():
        if name not in Options.model_fields or value is None:
            raise _invalid(name, f"be left out, or be one of these with a value: {', '.join(Options.model_fields)}")
    try:
        options = Options.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise _invalid(problem["loc"][0], problem["msg"].partition(" should ")[2] or "be valid") from None
    return options.model_copy(update={name: value for name, value in defaults.items() if name not in given})


def _invalid(name: object, rule: str) -> Refusal:
    return Invalid(f"custom_inputs.simulator.{name} must {rule}.")
