"""The settings, their defaults, and the rules between them."""

import hashlib
import re
from typing import Annotated, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from proxy.config import spellings
from proxy.config.route import Route
from proxy.config.section import HeaderName, Name, Port, Seconds, Section, VariableName

# The context in which to validate settings that will serve nobody, such as the doctor's.
NO_CALLERS = "no callers"


class ConfigError(Exception):
    """Names the source, the key and the fix, one problem a line."""


class Workspace(NamedTuple):
    """One that is asked whose a token is. An owner names only the origin, as a user has one id on all of a host."""

    origin: str
    id: str | None = None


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
            if earlier := next((each for each in self.routes[:index] if each.hides(route)), None):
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
