"""From a request's headers to a caller, and to the headers that may go upstream."""

import hmac
import ipaddress
from collections.abc import Mapping, Sequence

from aiohttp import web

from proxy.config.settings import ConfigError, Settings, Workspace
from proxy.gateway.callers import Caller, digest
from proxy.turn.model.errors import RequestError
from proxy.upstream.credentials import secret_from
from proxy.upstream.headers import bare_token, end_to_end, split_for_turn
from proxy.upstream.users import Directory

KEY_HEADER = "X-Longtask-Key"
_IDENTITY_HEADERS = ("x-forwarded-user", "x-forwarded-email", "x-forwarded-preferred-username")


class Identity:
    """Tells callers apart, under one version of the settings."""

    def __init__(
        self, settings: Settings, directory: Directory, environ: Mapping[str, str], former: Sequence[Workspace] = ()
    ) -> None:
        auth = settings.auth
        # Under another identity the token may be a proxy key, which no workspace is shown.
        self._former = [each for each in former if auth.asks_workspaces and each not in settings.asked_workspaces]
        self._settings = settings
        self._directory = directory
        self._auth = auth
        self._keys = [(key.name, digest(secret_from(environ, key.key_env, f"key {key.name!r}"))) for key in auth.keys]
        for name, known in self._keys:
            if (first := next(each for each, other in self._keys if other == known)) != name:
                raise ConfigError(f"keys {first!r} and {name!r} have the same value; give each its own")
        self._trusted = [ipaddress.ip_network(each) for each in auth.trusted_proxies]
        self._never_upstream = {KEY_HEADER.lower(), auth.user_header.lower(), *_IDENTITY_HEADERS}

    def under(self, settings: Settings, environ: Mapping[str, str]) -> "Identity":
        """The identity that follows this one at a reload. Owners still reach their turns on a route that it removed."""
        return Identity(settings, self._directory, environ, [*self._former, *self._settings.asked_workspaces])

    async def caller(self, request: web.Request) -> Caller:
        token = bare_token(request.headers.get(self._auth.token_header, ""))
        harmless, credential = split_for_turn(self.outgoing(request), request.rel_url.raw_query_string)
        name = self._name(request, token)
        caller = Caller(
            self._settings, self._directory, harmless, credential, name, token, former_workspaces=self._former
        )
        if self._auth.allow and not await caller.is_among(self._auth.allow):
            raise RequestError("caller_not_allowed", "This caller is not on the proxy's allow list.")
        return caller

    def outgoing(self, request: web.Request) -> list[tuple[str, str]]:
        """End-to-end headers, less proxy keys and identity headers, with the caller's token as `Authorization`."""
        token_header = self._auth.token_header.lower()
        headers = [
            (name, value)
            for name, value in end_to_end(request.headers.items())
            if name.lower() not in self._never_upstream and not self._key_name(bare_token(value))
        ]
        for name, value in headers:
            if name.lower() == token_header != "authorization":
                others = [pair for pair in headers if pair[0].lower() not in (token_header, "authorization")]
                return [*others, ("Authorization", f"Bearer {bare_token(value)}")]
        return headers

    def _name(self, request: web.Request, token: str) -> str | None:
        auth = self._auth
        if auth.identity == "keys":
            if name := self._key_name(bare_token(request.headers.get(KEY_HEADER, "")) or token):
                return name
            raise RequestError("invalid_key", f"Send one of the proxy's keys, in {auth.token_header} or {KEY_HEADER}.")
        if auth.identity == "header":
            names = request.headers.getall(auth.user_header, [])
            if len(names) == 1 and names[0].strip() and self._is_trusted(request.remote):
                return names[0].strip()
            raise RequestError("credential_required", f"A trusted proxy must name the caller in {auth.user_header}.")
        if not token and not self._settings.on_loopback:
            raise RequestError("credential_required", f"Send a token in the {auth.token_header} header.")
        return None

    def _key_name(self, shown: str) -> str | None:
        return next((name for name, known in self._keys if hmac.compare_digest(known, digest(shown))), None)

    def _is_trusted(self, peer: str | None) -> bool:
        if not peer:
            return False
        address = ipaddress.ip_address(peer)
        address = getattr(address, "ipv4_mapped", None) or address
        return any(address in network for network in self._trusted)
