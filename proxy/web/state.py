"""What handlers find on the application."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from proxy.config.settings import Settings
from proxy.gateway.callers import Caller
from proxy.gateway.service import Service
from proxy.protocol.wire.jsonio import Json


@dataclass
class WebState:
    service: Service
    # What the empty playground offers: objects with a title and a prompt.
    prompts: Sequence[Json] = ()
    # The handlers that are following a turn, and the number of relayed requests under way.
    followers: set[asyncio.Task[Any]] = field(default_factory=set)
    relaying: int = 0

    @property
    def settings(self) -> Settings:
        return self.service.context.settings


STATE = web.AppKey("state", WebState)


def service_of(request: web.Request) -> Service:
    return request.app[STATE].service


async def caller_of(request: web.Request) -> Caller:
    return await service_of(request).identify(request.headers.items(), request.rel_url.raw_query_string, request.remote)
