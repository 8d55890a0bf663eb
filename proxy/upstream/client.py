"""The HTTP client, set up for hour-long streams on behalf of many callers."""

import asyncio
import contextlib
import socket
import urllib.request
from collections.abc import Iterable, Iterator, Mapping

import aiohttp
from yarl import URL

from proxy.config.spellings import is_loopback
from proxy.upstream.pump import Take, pump

CONNECT_TIMEOUT = 10
_BODY_TIMEOUT = 10
_MAX_BODY = 2**20
# A tool call may be silent for ten minutes, and cloud NATs forget an idle connection after about four.
# macOS calls the first of these TCP_KEEPALIVE.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 20, "TCP_KEEPCNT": 9}


class NotSentError(Exception):
    """No connection was made, so the agent cannot have started."""


class ConnectionLostError(Exception):
    """The connection broke. The agent may have read the request."""


@contextlib.contextmanager
def _translated(origin: str) -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientProxyConnectionError as error:
        raise NotSentError(f"cannot connect to the HTTP proxy at {error.host}:{error.port} for {origin}") from None
    except aiohttp.InvalidURL:
        raise NotSentError(f"the address of {origin}, or of the HTTP proxy for it, is not valid") from None
    except aiohttp.ClientConnectorDNSError:
        raise NotSentError(f"the host name of {origin} was not found") from None
    except aiohttp.ClientSSLError as error:
        hint = "for a company's own CA, set SSL_CERT_FILE; for a server without TLS, write http://"
        raise NotSentError(f"TLS with {origin} failed: {error.os_error} ({hint})") from None
    except aiohttp.ClientConnectorError as error:
        reason = "connection refused" if isinstance(error.os_error, ConnectionRefusedError) else error.strerror
        raise NotSentError(f"cannot connect to {origin}: {reason}") from None
    except aiohttp.ConnectionTimeoutError:
        raise NotSentError(f"cannot connect to {origin} within {CONNECT_TIMEOUT} s") from None
    except aiohttp.ClientHttpProxyError as error:
        raise NotSentError(f"the HTTP proxy answered {error.status} for {origin}") from None
    except (aiohttp.ClientError, OSError) as error:
        raise ConnectionLostError(f"the connection to {origin} broke ({type(error).__name__})") from None


def _socket_with_keepalive(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        # A sandbox's network stack may lack an option, and the connection is still better than none.
        with contextlib.suppress(AttributeError, OSError):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


class Reply:
    def __init__(self, response: aiohttp.ClientResponse, origin: str) -> None:
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self.content_type = response.content_type
        self._response = response
        self._origin = origin

    async def read(self) -> bytes:
        """Whatever has arrived; nothing at the end."""
        with _translated(self._origin):
            return await self._response.content.readany()

    async def pump(self, take: Take) -> None:
        """Call `take` with each piece of the body as it arrives."""
        with _translated(self._origin):
            await pump(self._response, take)

    async def short_body(self) -> bytes:
        """As much of a small body as arrives soon."""
        body = b""
        with contextlib.suppress(TimeoutError, ConnectionLostError):
            async with asyncio.timeout(_BODY_TIMEOUT):
                while len(body) < _MAX_BODY and (chunk := await self.read()):
                    body += chunk
        return body

    def close(self) -> None:
        # Left to itself, aiohttp sets one exception on every closed body. Each read that raises it adds to its
        # traceback, and so keeps that reader's whole turn in memory for good.
        self._response.content.set_exception(aiohttp.ClientConnectionError("closed by the proxy"))
        self._response.close()


class Client(contextlib.AbstractAsyncContextManager["Client"]):
    def __init__(self) -> None:
        # A connection is never used twice: a request lost on a stale one could not be told from one that ran.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True, socket_factory=_socket_with_keepalive),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept-Encoding", "Content-Type"),
            max_field_size=64 * 1024,
        )
        # Read here and not by trust_env, which would also send passwords from netrc.
        self._proxies = urllib.request.getproxies_environment()

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | Iterable[tuple[str, str]],
        body: bytes | None = None,
        *,
        decompress: bool = True,
    ) -> Reply:
        """Redirects are not followed: they would carry the caller's token to another host."""
        target = URL(url, encoded=True)
        origin = str(target.origin())
        with _translated(origin):
            response = await self._session.request(
                method,
                target,
                headers=headers,
                data=body,
                allow_redirects=False,
                auto_decompress=decompress,
                proxy=self._proxy_for(target),
            )
        return Reply(response, origin)

    def _proxy_for(self, target: URL) -> str | None:
        proxy = self._proxies.get(target.scheme)
        # A company's proxy cannot reach this machine's own servers, such as the demo's.
        if not proxy or is_loopback(target.host or ""):
            return None
        if urllib.request.proxy_bypass_environment(target.raw_authority, self._proxies):  # type: ignore[attr-defined]
            return None
        return proxy if "://" in proxy else f"http://{proxy}"
