"""A PostgreSQL URL as libpq takes it. The driver would send the parameters that it does not know to the server."""

import os
import re
import ssl
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from proxy.store.database import StoreSetupError

# The server's end of a connection does the same under these names.
_AS_SETTINGS = {
    "keepalives_idle": "tcp_keepalives_idle",
    "keepalives_interval": "tcp_keepalives_interval",
    "keepalives_count": "tcp_keepalives_count",
    "tcp_user_timeout": "tcp_user_timeout",
}
# What the driver cannot do, with the values that ask for nothing else than it does.
_LACKING = {
    "channel_binding": ("prefer", "disable"),
    "gssencmode": ("prefer", "disable"),
    "keepalives": ("1",),
    "load_balance_hosts": ("disable",),
    "require_auth": (),
    "sslcompression": ("0",),
    "sslsni": ("1",),
}
_VARIABLES = {
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
    "load_balance_hosts": "PGLOADBALANCEHOSTS",
    "require_auth": "PGREQUIREAUTH",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
}
UNVERIFIED = (
    "Name the server as its certificate does, and give the certificate of its authority in sslrootcert. "
    "channel_binding=require needs that too: the driver cannot bind a channel, so it verifies the server instead."
)


class Address(NamedTuple):
    dsn: str
    connect_timeout: int
    settings: dict[str, str]


def address_in(url: str) -> Address:
    """Raises StoreSetupError for a parameter that cannot be followed."""
    # Lakebase shows `you@example.com@host`, and the driver would look for the host after the first @.
    url = re.sub(r"^\w+://[^/?#]*(?=@)", lambda before_host: before_host[0].replace("@", "%40"), url)
    place, _, query = url.partition("?")
    given = {name: os.environ[each] for name, each in _VARIABLES.items() if os.environ.get(each)}
    given |= parse_qsl(query)
    # The proxy names itself, so this never applies.
    given.pop("fallback_application_name", None)
    _settle_tls(given)
    for name, harmless in _LACKING.items():
        if name in given and given.pop(name) not in harmless:
            source = f"the store's url or {_VARIABLES[name]}" if name in _VARIABLES else "the store's url"
            raise StoreSetupError(f"The PostgreSQL driver cannot do what {name} asks for. Take it out of {source}.")
    try:
        settings = {setting: str(int(given.pop(name))) for name, setting in _AS_SETTINGS.items() if name in given}
        timeout = int(given.pop("connect_timeout", 0))
    except ValueError:
        raise StoreSetupError("In the store's url, connect_timeout and keepalives_* take whole numbers.") from None
    return Address(f"{place}?{urlencode(given)}".removesuffix("?"), max(0, timeout), settings)


def _settle_tls(given: dict[str, str]) -> None:
    """Channel binding keeps out a server in the middle. The driver can do that only by verifying its certificate."""
    if given.get("channel_binding") == "require" or given.get("sslrootcert") == "system":
        if given.get("sslmode") == "disable":
            raise StoreSetupError("channel_binding=require and sslrootcert=system need TLS, but sslmode is disable.")
        given |= {"channel_binding": "prefer", "sslmode": "verify-full"}
    has_own_roots = os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))
    roots = given.get("sslrootcert", None if has_own_roots else "system")
    if given.get("sslmode") == "verify-full" and roots == "system":
        if not (system_roots := ssl.get_default_verify_paths().cafile):
            raise StoreSetupError(f"This system has no file of certificates to verify PostgreSQL by. {UNVERIFIED}")
        given["sslrootcert"] = system_roots
