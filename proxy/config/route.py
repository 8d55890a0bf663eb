"""The settings of one route, and those of them that a request may override."""

import fnmatch
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from proxy.config import agent_address, spellings
from proxy.config.kinds import UNUSABLE, AgentKind
from proxy.config.section import Name, Seconds, Section, VariableName
from proxy.turn.model.record import Approvals, SteerAt, WhenBusy

_FOUNDATION_MODELS = "databricks-"


class Overrides(Section):
    """The settings of a route that a request may override in its `longtask` object."""

    steer_at: SteerAt = "checkpoint"
    when_busy: WhenBusy = "reject"
    approvals: Approvals = "auto"
    question_tools: list[Name] = []
    next_actions: bool = False
    failure_text: bool = True
    events: Literal["auto", "full", "bare"] = "auto"
    tool_items: Literal["auto", "calls", "hosted"] = "auto"
    answer_only: bool = False
    tools_in_output: bool = True
    tools_in_stream: bool = True
    notices: bool = True


class RequestOverrides(Overrides):
    """A request's `longtask` object. It may lower the route's two limits, and never raise them."""

    max_segments: int | None = Field(default=None, ge=1, strict=True)
    max_duration: Seconds | None = Field(default=None, strict=True)


class Route(Overrides):
    name: Name = "supervisor"
    upstream: Annotated[str, AfterValidator(spellings.upstream_url)]
    workspace_id: Annotated[str, BeforeValidator(spellings.workspace_id)] | None = None
    agent: AgentKind = "supervisor"
    description: Name | None = None
    match: Name | None = None
    endpoint: Name | None = None
    mode: Literal["turns", "relay"] = "turns"
    long_task: bool | Literal["client"] = True
    history_key: Literal["input", "messages"] = "input"
    on_time_limit: Literal["continue", "leave"] = "continue"
    time_limit_pattern: Annotated[Name, AfterValidator(spellings.pattern)] | None = None
    chat: bool = False
    credentials: Literal["forward", "token", "databricks"] = "forward"
    token_env: VariableName | None = None
    profile: Name | None = None
    max_segments: int = Field(default=100, ge=1)
    max_duration: Seconds = 43200
    max_request_bytes: int = Field(default=4194304, ge=1)
    on_overflow: Literal["trim", "fail"] = "trim"
    retry_statuses: list[Annotated[int, Field(ge=400, le=599)]] = [429, 503]
    retry_for: float = Field(default=120, ge=0, allow_inf_nan=False)
    idle_timeout: float = Field(default=900, ge=0, allow_inf_nan=False)
    stall_after: Seconds = 240
    abandon_after: Seconds = 30
    credential_wait: float = Field(default=86400, ge=0, allow_inf_nan=False)
    recover: int = Field(default=0, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _read_address(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and isinstance(pasted := given.get("upstream"), str)):
            return given
        try:
            found = agent_address.keys_in(pasted, given.get("agent"))
        except ValueError:
            # The field says the same, with its own name.
            return given
        if workspace_id := spellings.workspace_id_in(pasted):
            found["workspace_id"] = workspace_id
        for key in found.keys() - {"upstream"}:
            if str(given.get(key) or found[key]) != found[key]:
                raise ValueError(f"{key} differs from the one that upstream names, {found[key]}; leave one out")
        if given.get("mode") == "relay":
            found.pop("endpoint", None)
        return given | found

    @field_validator("upstream")
    @classmethod
    def _check_upstream(cls, pasted: str) -> str:
        agent_address.keys_in(pasted, None)
        return pasted

    @field_validator("long_task", mode="before")
    @classmethod
    def _check_long_task(cls, value: Any) -> Any:
        if str(value).lower() not in ("true", "false", "client"):
            raise ValueError('write true, false or "client"')
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._needs("token_env", self.credentials == "token", 'credentials = "token"')
        self._needs("profile", self.credentials == "databricks", 'credentials = "databricks"', required=False)
        if self.credentials != "forward" and self.match is None:
            raise ValueError("a route with its own credential needs match, to say which endpoints it is lent for")
        if self.mode == "relay":
            for key in sorted(self.model_fields_set - {"name", "upstream", "workspace_id", "match", "mode"}):
                if getattr(self, key) != Route.model_fields[key].default:
                    raise ValueError(f'{key} does not apply with mode = "relay", which passes requests untouched')
        if unusable := sorted(self.model_fields_set.intersection(UNUSABLE[self.agent])):
            raise ValueError(f'agent = "{self.agent}" has no use for {", ".join(unusable)}; remove that')
        if self.agent == "genie" and not self.is_workspace:
            raise ValueError('agent = "genie" needs the address of a workspace, with no path; put its id in endpoint')
        self._needs(
            "time_limit_pattern", self.on_time_limit == "continue", 'on_time_limit = "continue"', required=False
        )
        if self.long_task is False and (self.time_limit_pattern or "on_time_limit" in self.model_fields_set):
            raise ValueError("on_time_limit and time_limit_pattern apply only with long_task on")
        return self

    @property
    def origin(self) -> str:
        return "/".join(self.upstream.split("/", 3)[:3])

    @property
    def is_workspace(self) -> bool:
        return self.upstream == self.origin

    @property
    def on_databricks(self) -> bool:
        return spellings.is_workspace(urlsplit(self.upstream).hostname or "")

    @property
    def on_apps(self) -> bool:
        return spellings.is_app(urlsplit(self.upstream).hostname or "")

    def matches(self, name: str) -> bool:
        return fnmatch.fnmatchcase(name, self.match) if self.match else not name.startswith(_FOUNDATION_MODELS)

    def hides(self, later: "Route") -> bool:
        """Whether it is sure to take every name that a later route asks for."""
        if self.match in ("*", later.match):
            return True
        pattern = later.match or "*"
        if not self.match:
            start, *wild = re.split(r"[*?\[]", pattern)
            return self.matches(start) and not (wild and _FOUNDATION_MODELS.startswith(start))
        # A pattern stands for its names, if no `*` in it can meet a rule about single characters.
        is_exact = "*" not in pattern or not any(char in self.match for char in "?[")
        return is_exact and self.matches(pattern)
