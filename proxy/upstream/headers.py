"""Which headers travel on, and which of those may be stored."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

_HOP_BY_HOP = frozenset(
    "connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    "upgrade host expect".split()
)
# These describe the client's own request, which a segment is not.
_NOT_FOR_SEGMENTS = frozenset(
    "accept accept-encoding cache-control content-digest content-encoding content-length content-md5 content-type "
    "idempotency-key mcp-method mcp-name mcp-protocol-version mcp-session-id origin pragma priority referer".split()
)
_HARMLESS = frozenset(
    "accept-language dnt openai-beta traceparent tracestate user-agent x-amzn-trace-id x-cloud-trace-context "
    "x-databricks-org-id x-databricks-workspace-id x-forwarded-for x-forwarded-host x-forwarded-port "
    "x-forwarded-proto x-mlflow-return-trace-id x-real-ip x-request-id".split()
)
_HARMLESS_PREFIXES = ("x-stainless-", "x-b3-", "sec-")
_SECRET_NAMES = ("authorization", "cookie", "x-api-key", "api-key", "x-forwarded-access-token")


@dataclass(frozen=True)
class Credential:
    """The part of a caller's request that may be secret. It lives in memory only."""

    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    query: str = field(default="", repr=False)

    @property
    def secrets(self) -> dict[str, str]:
        return {name: self.headers[name] for name in _SECRET_NAMES if name in self.headers}

    @property
    def is_given(self) -> bool:
        """Any header that is not known to be harmless may be what lets the request in."""
        return bool(self.headers or self.query)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(ascii(self.secrets).encode()).hexdigest()[:16]

    def renewed_by(self, newer: "Credential") -> "Credential":
        return Credential({**self.headers, **newer.secrets}, self.query)


def end_to_end(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    pairs = list(headers)
    named = (value.lower().split(",") for name, value in pairs if name.lower() == "connection")
    dropped = _HOP_BY_HOP.union(each.strip() for names in named for each in names)
    return [(name, value) for name, value in pairs if name.lower() not in dropped]


def split_for_turn(headers: Iterable[tuple[str, str]], query: str) -> tuple[dict[str, str], Credential]:
    """The headers that are known to be harmless, and the rest."""
    harmless: dict[str, str] = {}
    private: dict[str, str] = {}
    for name, value in headers:
        name = name.lower()
        if name not in _NOT_FOR_SEGMENTS:
            target = harmless if name in _HARMLESS or name.startswith(_HARMLESS_PREFIXES) else private
            target[name] = f"{target[name]}{'; ' if name == 'cookie' else ', '}{value}" if name in target else value
    return harmless, Credential(private, query)


def workspace_header(workspace_id: str | None) -> dict[str, str]:
    """How a host with several workspaces is told which is meant."""
    return {"x-databricks-workspace-id": workspace_id} if workspace_id else {}


def bare_token(value: str) -> str:
    scheme, _, rest = value.strip().partition(" ")
    return rest.strip() if scheme.lower() == "bearer" else value.strip()
