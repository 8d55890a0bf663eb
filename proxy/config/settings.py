"""The settings, their defaults, and the rules between them."""

import difflib
import fnmatch
import hashlib
import re
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from proxy.config import agent_address, spellings
from proxy.config.kinds import UNUSABLE, AgentKind
from proxy.turn.model.record import Approvals, SteerAt, WhenBusy

# The context in which to validate settings that will serve nobody, such as the doctor's.
NO_CALLERS = "no callers"


class ConfigError(Exception):
    """Names the source, the key and the fix, one problem a line."""


Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Port = Annotated[int, Field(ge=0, le=65535)]
Name = Annotated[str, Field(min_length=1)]
HeaderName = Annotated[str, AfterValidator(spellings.header_name)]
VariableName = Annotated[str, AfterValidator(spellings.variable_name)]


class Workspace(NamedTuple):
    """One that is asked whose a token is. An owner names only the origin, as a user has one id on all of a host."""

    origin: str
    id: str | None = None


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        for key, value in given.items() if isinstance(given, dict) else ():
            if key not in fields:
                raise ValueError(f"unknown key {key!r}; {cls._advice_on(key, list(fields))}")
            if isinstance(value, bool) and fields[key].annotation in (int, float, float | None, Port | None):
                raise ValueError(f"{key} takes a number, not true or false")
        return given

    @classmethod
    def _advice_on(cls, key: str, known: list[str]) -> str:
        for table, section in (
            ("[server]", Server),
            ("[store]", Store),
            ("[auth]", Auth),
            ("[limits]", Limits),
            ("[[routes]]", Route),
            ("[[webhooks]]", Webhook),
        ):
            if key in section.model_fields and section is not cls and cls not in (Overrides, RequestOverrides):
                return f"it belongs under {table}"
        close = difflib.get_close_matches(key.strip().lower(), known, 1)
        return f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(known)}"

    def _needs(self, key: str, condition: bool, when: str, *, required: bool = True) -> None:
        """A key that belongs to one mode: an error if that mode lacks it, or another would ignore it."""
        if condition and required and not getattr(self, key):
            raise ValueError(f"{when} needs {key}")
        if not condition and getattr(self, key):
            raise ValueError(f"{key} applies only with {when}")


class Server(Section):
    host: Name = "127.0.0.1"
    port: Port = 8080
    heartbeat: Seconds = 15
    drain: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    mcp_wait: Seconds = 50
    max_turns: int = Field(default=10000, ge=1)
    playground: bool = True
    metrics_port: Port | None = None
    cors_origins: list[Annotated[str, AfterValidator(spellings.origin)]] = []
    allowed_hosts: list[Annotated[str, AfterValidator(spellings.host_name)]] = []
    relay_paths: list[Annotated[str, Field(pattern="^/")]] = [
        "/serving-endpoints/*",
        "/ai-gateway/*",
        "/api/2.0/serving-endpoints/*",
        "/oidc/*",
        "/.well-known/*",
    ]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.port and self.metrics_port == self.port:
            raise ValueError("metrics_port is the same as port; leave it out to serve /metrics on the main port")
        return self


class Store(Section):
    url: str = "sqlite:///longtask.db"
    keep_events: Seconds = 3600
    keep_turns: Seconds = 604800
    schema_name: str | None = Field(default=None, alias="schema", pattern=r"^[a-z_][a-z0-9_]{0,62}$")
    password_command: Name | list[Name] | None = None
    key_env: VariableName | None = None

    @property
    def is_postgres(self) -> bool:
        return self.url.startswith(("postgresql://", "postgres://"))

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        if not re.fullmatch("sqlite://(/.+)?|postgres(ql)?://.*", url):
            raise ValueError("write sqlite:///FILE, sqlite:// or postgresql://USER@HOST/DATABASE")
        return url

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.is_postgres and (self.schema_name or self.password_command):
            raise ValueError("schema and password_command apply only with a postgresql:// url")
        return self


class Key(Section):
    name: Name
    key_env: VariableName


class Auth(Section):
    identity: Literal["auto", "databricks", "token", "header", "keys"] = "auto"
    token_header: HeaderName = "Authorization"
    workspace: Annotated[str, AfterValidator(spellings.workspace_url)] | None = None
    header: HeaderName | None = None
    trusted_proxies: list[Annotated[str, AfterValidator(spellings.network)]] = []
    keys: list[Key] = []
    admins: list[Name] = []
    operators: list[Name] = []
    allow: list[Name] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._needs("header", self.identity == "header", 'identity = "header"', required=False)
        self._needs("trusted_proxies", self.identity == "header", 'identity = "header"')
        self._needs("workspace", self.asks_workspaces, 'identity = "databricks" or "auto"', required=False)
        self._needs("keys", self.identity == "keys", 'identity = "keys"')
        for key in ("admins", "operators", "allow"):
            self._needs(key, self.identity != "token", "an identity that gives callers names", required=False)
        return self

    @property
    def asks_workspaces(self) -> bool:
        return self.identity in ("auto", "databricks")

    @property
    def gives_names(self) -> bool:
        return self.identity in ("keys", "header")

    @property
    def named_workspace(self) -> Workspace | None:
        if self.workspace is None:
            return None
        return Workspace(self.workspace.partition("?")[0], spellings.workspace_id_in(self.workspace))

    @property
    def user_header(self) -> str:
        return self.header or "X-Forwarded-User"


class Limits(Section):
    """For each owner. 0 is no limit."""

    turns_per_owner: int = Field(default=0, ge=0, le=10**9)
    starts_per_minute: int = Field(default=0, ge=0, le=10**9)
    # Unset, it is a share of what the instance can keep open.
    readers_per_owner: int | None = Field(default=None, ge=0, le=10**9)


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
        return fnmatch.fnmatchcase(name, self.match) if self.match else not name.startswith("databricks-")


HookType = Literal[
    "response.completed",
    "response.failed",
    "response.incomplete",
    "response.cancelled",
    "longtask.waiting",
    "longtask.stalled",
]


class Webhook(Section):
    url: Annotated[str, AfterValidator(spellings.receiver_url)] = Field(repr=False)
    secret_env: VariableName
    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    turns: Literal["background", "all"] = "background"
    events: list[HookType] | None = None
    routes: list[Name] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.events == [] or self.routes == []:
            raise ValueError("an empty list of events or routes would send nothing; leave the key out to send all")
        return self

    @property
    def receiver(self) -> str:
        """What the store, the log and the metrics call it. The address itself may hold a secret."""
        return self.name or f"{urlsplit(self.url).hostname}-{hashlib.sha256(self.url.encode()).hexdigest()[:8]}"


class Settings(Section):
    server: Server = Server()
    store: Store = Store()
    auth: Auth = Auth()
    limits: Limits = Limits()
    routes: list[Route] = []
    webhooks: list[Webhook] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.routes:
            raise ValueError("there is no route; give --upstream URL, or a [[routes]] table with an upstream")
        auth = self.auth
        names = [route.name for route in self.routes]
        if (auth.admins or auth.operators or auth.allow) and auth.asks_workspaces and not self.asked_workspaces:
            fix = "auth.identity or auth.workspace" if auth.identity == "auto" else "auth.workspace"
            raise ValueError(f"auth.admins, auth.operators and auth.allow need callers with names; set {fix}")
        for index, route in enumerate(self.routes):
            if names.count(route.name) > 1:
                raise ValueError(f"two routes are named {route.name!r}; give each its own name")
            if earlier := next((each for each in self.routes[:index] if each.match in ("*", route.match)), None):
                raise ValueError(
                    f"route {route.name!r} is never used, because {earlier.name!r} comes first and matches the same "
                    "names; give each its own match"
                )
        return self

    @model_validator(mode="after")
    def _check_callers(self, info: ValidationInfo) -> Self:
        if self.auth.gives_names or info.context == NO_CALLERS:
            return self
        for route in self.routes:
            # Loopback is no protection, since a local nginx or a tunnel brings strangers there.
            if route.credentials != "forward" and not self.auth.allow:
                raise ValueError(
                    f"route {route.name!r} would lend its credential to anyone who reaches the proxy; "
                    'set auth.identity to "keys" or "header", or list the callers in auth.allow'
                )
            if route.on_apps and route.mode == "turns" and not self.workspace_of(route):
                raise ValueError(
                    f"route {route.name!r} leads to Databricks Apps, whose callers would lose their turns with each "
                    "new token; name the App's workspace in auth.workspace (LONGTASK_AUTH_WORKSPACE), "
                    'or set auth.identity to "keys" or "header"'
                )
        return self

    @model_validator(mode="after")
    def _check_webhooks(self) -> Self:
        for index, webhook in enumerate(self.webhooks):
            if webhook.receiver in (each.receiver for each in self.webhooks[:index]):
                raise ValueError(f"webhooks[{index}]: an earlier one has the same name or url; give each its own name")
            for name in webhook.routes or ():
                if not (route := self.route_named(name)) or route.mode != "turns":
                    raise ValueError(f"webhooks[{index}].routes: no route that runs turns is named {name!r}")
        return self

    @property
    def on_loopback(self) -> bool:
        return spellings.is_loopback(self.server.host)

    @property
    def asked_workspaces(self) -> list[Workspace]:
        """All that are asked whose a token is."""
        return list(dict.fromkeys(filter(None, [*map(self.workspace_of, self.routes), self.auth.named_workspace])))

    def workspace_of(self, route: Route) -> Workspace | None:
        """The one that says whose this route's turns are. An App's host cannot."""
        auth = self.auth
        own = Workspace(route.origin, route.workspace_id)
        if auth.asks_workspaces and route.on_databricks:
            return own
        is_asked = auth.identity == "databricks" and not route.on_apps
        return auth.named_workspace or (own if is_asked else None)

    def route_for(self, endpoint: str) -> Route | None:
        return next((route for route in self.routes if route.matches(endpoint)), None)

    def route_named(self, name: str) -> Route | None:
        return next((route for route in self.routes if route.name == name), None)
