"""A route's own credential."""

import asyncio
import re
from collections.abc import Mapping
from typing import Any, Protocol

from proxy.config.route import Route
from proxy.config.settings import ConfigError
from proxy.upstream.client import NotSentError
from proxy.upstream.headers import bare_token

_SIGN_IN_TIMEOUT = 30
# By name, because requests and databricks-sdk are optional. The SDK trips on the last two over a gateway's error page.
_PASSING_ERRORS = frozenset(
    "ConnectionError Timeout TimeoutError ChunkedEncodingError TooManyRequests TemporarilyUnavailable InternalError "
    "DeadlineExceeded KeyError JSONDecodeError".split()
)
# Older releases of the SDK pass on the token endpoint's words, and not its status.
_PASSING_WORDS = re.compile(r"unavailable|too many requests|limit.exceeded|server.error|bad gateway", re.IGNORECASE)


class CredentialError(Exception):
    """Signing in was refused, or is not set up. Trying again would not help."""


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
            kind = NotSentError if _may_pass(error) else CredentialError
            raise kind(f"databricks-sdk could not sign in: {reason}") from None

    def _authenticate(self, refused: Mapping[str, str] | None) -> dict[str, str]:
        headers = self._current() if self._config else None
        if headers is None or (refused is not None and headers.items() <= refused.items()):
            # The SDK cannot be told that a token was refused; a new configuration asks for a new one.
            self._config = None
            self._config = self._new_config()
            headers = self._current()
        return headers

    def _current(self) -> dict[str, str]:
        return {name.lower(): value for name, value in self._config.authenticate().items()}


def _may_pass(error: BaseException | None) -> bool:
    """Whether signing in failed for the moment only. The SDK wraps the cause, and does not ask for a token twice."""
    if error is None:
        return False
    if isinstance(status := getattr(error, "status_code", None), int):
        return status in (408, 429) or status >= 500
    if any(kind.__name__ in _PASSING_ERRORS for kind in type(error).__mro__):
        return True
    return _may_pass(error.__cause__) if error.__cause__ else bool(_PASSING_WORDS.search(str(error)))


def secret_from(environ: Mapping[str, str], variable: str, needed_by: str) -> str:
    secret = bare_token(environ.get(variable, ""))
    if not secret or not secret.isprintable():
        raise ConfigError(f"{needed_by}: the environment variable {variable} must be set, to one line of text")
    return secret


def own_credential(route: Route, environ: Mapping[str, str]) -> OwnCredential | None:
    if route.token_env:
        return FixedToken(secret_from(environ, route.token_env, f"route {route.name!r}"))
    return DatabricksSignIn(route) if route.credentials == "databricks" else None
