"""A PostgreSQL URL as libpq takes it. The driver would send the parameters that it does not know to the server."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from proxy.logs import logger

# The server's end of a connection does the same under these names.
_AS_SETTINGS = {
    "keepalives_idle": "tcp_keepalives_idle",
    "keepalives_interval": "tcp_keepalives_interval",
    "keepalives_count": "tcp_keepalives_count",
    "tcp_user_timeout": "tcp_user_timeout",
}
# What the driver cannot do, with the values that ask for nothing else than it does.
_LACKING = {
    "channel_binding": ("disable", "prefer"),
    "fallback_application_name": (),
    "gssencmode": ("disable", "prefer"),
    "keepalives": ("1",),
    "load_balance_hosts": ("disable",),
    "sslcompression": ("0",),
    "sslsni": ("1",),
}


class Address(NamedTuple):
    dsn: str
    connect_timeout: int
    settings: dict[str, str]


def address_in(url: str) -> Address:
    """Raises ValueError for a parameter that should be a number."""
    # Lakebase shows `you@example.com@host`, and the driver would look for the host after the first @.
    url = re.sub(r"^\w+://[^/?#]*(?=@)", lambda before_host: before_host[0].replace("@", "%40"), url)
    place, _, query = url.partition("?")
    given = dict(parse_qsl(query))
    for name, harmless in _LACKING.items():
        if name in given and given.pop(name) not in harmless:
            logger.warning("store_parameter_ignored", parameter=name)
    settings = {setting: str(int(given.pop(name))) for name, setting in _AS_SETTINGS.items() if name in given}
    timeout = int(given.pop("connect_timeout", 0))
    return Address(f"{place}?{urlencode(given)}".removesuffix("?"), max(0, timeout), settings)
