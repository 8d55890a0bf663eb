"""What handlers find on the application."""

from collections.abc import Sequence
from dataclasses import dataclass

from aiohttp import web

from proxy.config.settings import Settings
from proxy.gateway.callers import Caller
from proxy.gateway.gateway import Gateway
from proxy.gateway.service import Service
from proxy.protocol.wire.jsonio import Json


@dataclass
class WebState:
    service: Service
    # What the empty playground offers: objects with a title and a prompt.
    prompts: Sequence[Json] = ()

    @property
    def settings(self) -> Settings:
        return self.service.context.settings


STATE = web.AppKey("state", WebState)


def service_of(request: web.Request) -> Service:
    return request.app[STATE].service


def gateway_of(request: web.Request) -> Gateway:
    return request.app[STATE].service.gateway


async def caller_of(request: web.Request) -> Caller:
    return await gateway_of(request).identify(request.headers.items(), request.rel_url.raw_query_string, request.remote)
