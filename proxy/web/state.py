"""What handlers find on the application."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from aiohttp import web

from proxy.config.settings import Settings
from proxy.gateway.callers import Caller
from proxy.gateway.gateway import Gateway
from proxy.protocol.wire.jsonio import Json
from proxy.runtime.instance import Instance


@dataclass
class WebState:
    gateway: Gateway
    # What the empty playground offers: objects with a title and a prompt.
    prompts: Sequence[Json] = ()
    # A successor has the port, and only the connections that were open are left.
    is_replaced: bool = False

    @property
    def settings(self) -> Settings:
        return self.instance.settings

    @property
    def instance(self) -> Instance:
        return self.gateway.instance


STATE = web.AppKey("state", WebState)


def instance_of(request: web.Request) -> Instance:
    return request.app[STATE].instance


def gateway_of(request: web.Request) -> Gateway:
    return request.app[STATE].gateway


async def caller_of(request: web.Request, own_parameters: Container[str] = ()) -> Caller:
    """A turn may go on with this caller's credential, so the call's `own_parameters` are kept out of that."""
    pairs = request.rel_url.raw_query_string.split("&")
    query = "&".join(pair for pair in pairs if unquote(pair.partition("=")[0]) not in own_parameters)
    return await gateway_of(request).identify(request.headers.items(), query, request.remote)
