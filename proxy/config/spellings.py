"""Addresses as people paste them, each to one spelling."""

import ipaddress
import re
from urllib.parse import SplitResult, parse_qsl, quote, urlencode, urlsplit

_HOST = r"(?P<host>[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*\.?|\[[0-9a-f:.]+\])"
_AUTHORITY = re.compile(rf"{_HOST}(:(?P<port>[0-9]{{1,5}}))?")
_DEFAULT_PORTS = {"http": 80, "https": 443}
PATH_CHARACTERS = "/:@!$&'()*+,="
_WORKSPACE_DOMAINS = (
    ".databricks.com",
    ".azuredatabricks.net",
    ".databricks.us",
    ".databricks.azure.us",
    ".databricks.azure.cn",
)
_A_WORKSPACE = "https://example.cloud.databricks.com"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_workspace(host: str) -> bool:
    return host.endswith(_WORKSPACE_DOMAINS)


def is_app(host: str) -> bool:
    return host.endswith(".databricksapps.com")


def _origin_of(scheme: str, authority: str, advice: str) -> str:
    found = _AUTHORITY.fullmatch(authority.lower())
    # A host named http is a scheme that lost its colon or a slash.
    if scheme not in _DEFAULT_PORTS or not found or found["host"] in _DEFAULT_PORTS:
        raise ValueError(advice)
    port = int(found["port"] or _DEFAULT_PORTS[scheme])
    if not 0 < port < 65536:
        raise ValueError("a port is a number from 1 to 65535")
    return f"{scheme}://{found['host']}" + ("" if port == _DEFAULT_PORTS[scheme] else f":{port}")


def _origin_and_rest(pasted: str, example: str) -> tuple[str, SplitResult]:
    text = pasted.strip()
    if not text.isprintable() or " " in text:
        raise ValueError("write the address alone, with no space or invisible character in it")
    url = urlsplit(text if "://" in text else f"//{text}")
    if url.username is not None:
        raise ValueError("write the address alone, with no user name or password in it")
    scheme = url.scheme or ("http" if is_loopback(url.hostname or "") else "https")
    return _origin_of(scheme, url.netloc, f"write an http or https address, such as {example}"), url


def upstream_url(pasted: str) -> str:
    """Without the workspace's id, which `workspace_id_in` reads."""
    origin, url = _origin_and_rest(pasted, _A_WORKSPACE)
    path = quote(url.path.rstrip("/"), safe=PATH_CHARACTERS + ";%")
    if path in ("", "/serving-endpoints"):
        return origin
    query = urlencode([pair for pair in parse_qsl(url.query, keep_blank_values=True) if pair[0] != "o"])
    return f"{origin}{path}{'?' if query else ''}{query}"


def workspace_id_in(pasted: str) -> str | None:
    """The 123 of `?o=123`, or of the newer `?w=123`, by which one host tells its workspaces apart."""
    address, _, query = pasted.strip().partition("#")[0].partition("?")
    given = dict(parse_qsl(query))
    # Behind a path, `w` may be a parameter of the agent's own.
    is_host_alone = not address.rpartition("://")[2].partition("/")[2].strip("/").removeprefix("serving-endpoints")
    return (given.get("w") if is_host_alone else None) or given.get("o")


def workspace_id(given: object) -> str:
    if isinstance(given, bool) or not re.fullmatch("[A-Za-z0-9_-]{1,64}", text := str(given).strip()):
        raise ValueError("write a workspace's id as its address shows it, such as the 123 of ?o=123")
    return text


def workspace_url(pasted: str) -> str:
    """Any page of a workspace names it."""
    origin, url = _origin_and_rest(pasted, _A_WORKSPACE)
    if is_app(url.hostname or ""):
        raise ValueError(f"an App cannot say whose a token is; write its workspace, such as {_A_WORKSPACE}")
    given = workspace_id_in(pasted)
    return f"{origin}?o={workspace_id(given)}" if given else origin


def receiver_url(pasted: str) -> str:
    """The path keeps its last slash, because the redirect that would add it is not followed."""
    origin, url = _origin_and_rest(pasted, "https://hooks.example.com/longtask")
    rest = (url.path or "/") + (f"?{url.query}" if url.query else "")
    return origin + quote(rest, safe=PATH_CHARACTERS + ";%?")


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
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", text) or re.match("dapi[0-9a-f]{32}|whsec_", text):
        raise ValueError("write the name of an environment variable, such as AGENT_TOKEN, with no $ and not its value")
    return text


def pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"write a regular expression; this one has a mistake: {error}") from None
    return text
