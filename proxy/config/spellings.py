"""Addresses as people paste them, each to one spelling."""

import ipaddress
import re
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

_HOST = r"(?P<host>[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*\.?|\[[0-9a-f:.]+\])"
_AUTHORITY = re.compile(rf"{_HOST}(:(?P<port>[0-9]{{1,5}}))?")
_DEFAULT_PORTS = {"http": 80, "https": 443}
PATH_CHARACTERS = "/:@!$&'()*+,="


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _origin_of(scheme: str, authority: str, advice: str) -> str:
    found = _AUTHORITY.fullmatch(authority.lower())
    # A host named http is a scheme that lost its colon or a slash.
    if scheme not in _DEFAULT_PORTS or not found or found["host"] in _DEFAULT_PORTS:
        raise ValueError(advice)
    port = int(found["port"] or _DEFAULT_PORTS[scheme])
    if not 0 < port < 65536:
        raise ValueError("a port is a number from 1 to 65535")
    return f"{scheme}://{found['host']}" + ("" if port == _DEFAULT_PORTS[scheme] else f":{port}")


def upstream_url(pasted: str) -> str:
    text = pasted.strip()
    if not text.isprintable() or " " in text:
        raise ValueError("write the address alone, with no space or invisible character in it")
    url = urlsplit(text if "://" in text else f"//{text}")
    if url.username is not None:
        raise ValueError("write the address alone, with no user name or password in it")
    scheme = url.scheme or ("http" if is_loopback(url.hostname or "") else "https")
    origin = _origin_of(
        scheme, url.netloc, "write an http or https address, such as https://example.cloud.databricks.com"
    )
    path = quote(url.path.rstrip("/"), safe=PATH_CHARACTERS + ";%")
    if path in ("", "/serving-endpoints"):
        return origin
    query = urlencode([pair for pair in parse_qsl(url.query, keep_blank_values=True) if pair[0] != "o"])
    return f"{origin}{path}{'?' if query else ''}{query}"


def origin(text: str) -> str:
    """As a browser sends it."""
    scheme, _, authority = text.lower().removesuffix("/").partition("://")
    return _origin_of(scheme, authority, "write each origin in full and with no path, such as https://app.example.com")


def host_name(text: str) -> str:
    found = _AUTHORITY.fullmatch(text.lower().rpartition("://")[2].removesuffix("/"))
    if not found:
        raise ValueError("write each host name in full, such as proxy.example.com")
    return found["host"].strip("[]")


def network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text, strict=False))
    except ValueError:
        raise ValueError("write an IP address or a network, such as 10.0.0.0/8") from None


def header_name(text: str) -> str:
    if not re.fullmatch("[A-Za-z0-9_-]+", text):
        raise ValueError("write the header's name alone, such as X-Forwarded-User")
    return text


def variable_name(text: str) -> str:
    """Checked here, where no value is quoted: a secret pasted in its place must not reach a later message."""
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", text) or re.match("dapi[0-9a-f]{32}", text):
        raise ValueError("write the name of an environment variable, such as AGENT_TOKEN, with no $ and not its value")
    return text


def pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"write a regular expression; this one has a mistake: {error}") from None
    return text
