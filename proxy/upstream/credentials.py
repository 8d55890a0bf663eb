"""A route's own credential."""

import asyncio
from collections.abc import Mapping
from typing import Any, Protocol

from proxy.config.settings import ConfigError, Route
from proxy.upstream.headers import Credential, bare_token

_SIGN_IN_TIMEOUT = 30


class CredentialError(Exception):
    pass


class OwnCredential(Protocol):
    async def headers(self, refused: Mapping[str, str] | None) -> dict[str, str]:
        """The headers for one segment; other than the `refused` ones, if others can be had."""


class FixedToken:
    def __init__(self, token: str) -> None:
        self._headers = {"authorization": f"Bearer {token}"}

    async def headers(self, refused: Mapping[str, str] | None) -> dict[str, str]:
        return self._headers


class DatabricksSignIn:
    """databricks-sdk's own chain: a profile, a service principal's OAuth, and the rest."""

    def __init__(self, route: Route) -> None:
        try:
            from databricks.sdk.config import Config
        except ModuleNotFoundError:
            raise ConfigError(
                f'route {route.name!r}: credentials = "databricks" needs databricks-sdk; '
                "install longtask-proxy with its databricks extra"
            ) from None
        # The URL of a Databricks App is not where one signs in.
        where = {"profile": route.profile} if route.profile else {"host": route.origin} if route.is_workspace else {}
        self._new_config: Any = lambda: Config(http_timeout_seconds=10, retry_timeout_seconds=10, **where)  # type: ignore[arg-type]
        self._config: Any = None
        self._lock = asyncio.Lock()

    async def headers(self, refused: Mapping[str, str] | None) -> dict[str, str]:
        try:
            async with asyncio.timeout(_SIGN_IN_TIMEOUT), self._lock:
                return await asyncio.to_thread(self._authenticate, refused)
        except Exception as error:  # the SDK raises no class of its own
            # What follows this word is a list of the SDK's settings.
            reason = str(error).partition("Config:")[0].strip() or type(error).__name__
            raise CredentialError(f"databricks-sdk could not sign in: {reason}") from None

    def _authenticate(self, refused: Mapping[str, str] | None) -> dict[str, str]:
        headers = self._current() if self._config else None
        if headers is None or (refused is not None and headers.items() <= refused.items()):
            # The SDK cannot be told that a token was refused; a new configuration asks for a new one.
            self._config = self._new_config()
            headers = self._current()
        return headers

    def _current(self) -> dict[str, str]:
        return {name.lower(): value for name, value in self._config.authenticate().items()}


def secret_from(environ: Mapping[str, str], variable: str, needed_by: str) -> str:
    secret = bare_token(environ.get(variable, ""))
    if not secret or not secret.isprintable():
        raise ConfigError(f"{needed_by}: the environment variable {variable} must be set, to one line of text")
    return secret


def own_credential(route: Route, environ: Mapping[str, str]) -> OwnCredential | None:
    if route.token_env:
        return FixedToken(secret_from(environ, route.token_env, f"route {route.name!r}"))
    return DatabricksSignIn(route) if route.credentials == "databricks" else None


async def segment_headers(
    caller: Credential, own: OwnCredential | None, refused: Mapping[str, str] | None = None
) -> dict[str, str]:
    if own is None:
        return dict(caller.headers)
    return {name: value for name, value in caller.headers.items() if name not in caller.secrets} | await own.headers(
        refused
    )
