"""From a request's headers to a caller, and to the headers that may go upstream."""

import ipaddress
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from multidict import CIMultiDict

from proxy.config.settings import ConfigError, Settings, Workspace
from proxy.gateway.callers import Caller, digest
from proxy.turn.history import end_users
from proxy.turn.model.errors import RequestError
from proxy.upstream.credentials import secret_from
from proxy.upstream.headers import bare_token, end_to_end, split_for_turn
from proxy.upstream.users import Directory

KEY_HEADER = "X-Longtask-Key"
VISITOR_HEADER = "X-Longtask-Visitor"
_SHORTEST_VISITOR = 32
_IDENTITY_HEADERS = ("x-forwarded-user", "x-forwarded-email", "x-forwarded-preferred-username")

Headers = Iterable[tuple[str, str]]


def key_names_of(settings: Settings, environ: Mapping[str, str]) -> dict[str, str]:
    """By each key's digest, so the time that a look-up takes says nothing of a key."""
    names: dict[str, str] = {}
    for key in settings.auth.keys:
        first = names.setdefault(digest(secret_from(environ, key.key_env, f"key {key.name!r}")), key.name)
        if first != key.name:
            raise ConfigError(f"keys {first!r} and {key.name!r} have the same value; give each its own")
    return names


class Identity:
    """Tells callers apart, under one version of the settings."""

    def __init__(
        self, settings: Settings, directory: Directory, key_names: Mapping[str, str], former: Sequence[Workspace] = ()
    ) -> None:
        auth = settings.auth
        # Under another identity the token may be a proxy key, which no workspace is shown.
        self._former = [each for each in former if auth.asks_workspaces and each not in settings.asked_workspaces]
        self._settings = settings
        self._directory = directory
        self._auth = auth
        self._key_names = key_names
        self._trusted = [ipaddress.ip_network(each) for each in auth.trusted_proxies]
        own = (KEY_HEADER, VISITOR_HEADER, auth.user_header, *_IDENTITY_HEADERS)
        self._never_upstream = {name.lower() for name in own}

    def under(self, settings: Settings, key_names: Mapping[str, str]) -> "Identity":
        """The identity that follows this one at a reload. Owners still reach their turns on a route that it removed."""
        return Identity(settings, self._directory, key_names, [*self._former, *self._settings.asked_workspaces])

    async def caller(self, headers: Headers, query: str, peer: str | None) -> Caller:
        """Raises for one whom the proxy turns away."""
        given = CIMultiDict(headers)
        token = bare_token(given.get(self._auth.token_header, ""))
        harmless, credential = split_for_turn(self.outgoing(given.items()), query)
        name = self._name(given, token, peer)
        visitor = "" if name or token else given.get(VISITOR_HEADER, "")
        if 0 < len(visitor) < _SHORTEST_VISITOR:
            message = f"{VISITOR_HEADER} must be a random secret of {_SHORTEST_VISITOR} characters or more."
            raise RequestError("invalid_request", message)
        user_headers = end_users.digest_of_headers(given.items())
        caller = Caller(self._settings, self._directory, harmless, credential, name, token, visitor, user_headers)
        caller = replace(caller, former_workspaces=self._former)
        if self._auth.allow and not await caller.is_among(self._auth.allow):
            raise RequestError("caller_not_allowed", "This caller is not on the proxy's allow list.")
        return caller

    def outgoing(self, headers: Headers) -> list[tuple[str, str]]:
        """End-to-end headers, less proxy keys and identity headers, with the caller's token as `Authorization`."""
        token_header = self._auth.token_header.lower()
        kept = [
            (name, value)
            for name, value in end_to_end(headers)
            if name.lower() not in self._never_upstream and digest(bare_token(value)) not in self._key_names
        ]
        for name, value in kept:
            if name.lower() == token_header != "authorization":
                others = [pair for pair in kept if pair[0].lower() not in (token_header, "authorization")]
                return [*others, ("Authorization", f"Bearer {bare_token(value)}")]
        return kept

    def _name(self, headers: CIMultiDict[str], token: str, peer: str | None) -> str | None:
        auth = self._auth
        if auth.identity == "keys":
            if name := self._key_names.get(digest(bare_token(headers.get(KEY_HEADER, "")) or token)):
                return name
            raise RequestError("invalid_key", f"Send one of the proxy's keys, in {auth.token_header} or {KEY_HEADER}.")
        if auth.identity == "header":
            names = headers.getall(auth.user_header, [])
            if len(names) == 1 and names[0].strip() and self._is_trusted(peer):
                return names[0].strip()
            raise RequestError("credential_required", f"A trusted proxy must name the caller in {auth.user_header}.")
        if not token and not self._settings.on_loopback:
            raise RequestError("credential_required", f"Send a token in the {auth.token_header} header.")
        return None

    def _is_trusted(self, peer: str | None) -> bool:
        if not peer:
            return False
        address = ipaddress.ip_address(peer)
        address = getattr(address, "ipv4_mapped", None) or address
        return any(address in network for network in self._trusted)
