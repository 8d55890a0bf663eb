"""`GET /usage`."""

import time
from typing import NotRequired

from aiohttp import web
from pydantic import Field
from typing_extensions import TypedDict

from proxy.store import usage
from proxy.web.filters import Query, Time, caller_and_query
from proxy.web.replies import json_reply
from proxy.web.state import instance_of


class UsageQuery(Query):
    group_by: list[usage.Group] = Field(default=[], description="Repeat it, or separate its values with commas.")
    created_after: Time = 0
    created_before: Time | None = None


class UsageGroup(TypedDict):
    owner: NotRequired[str]
    route: NotRequired[str]
    day: NotRequired[str]
    state: NotRequired[str]
    turns: int
    segments: int
    steps: int
    seconds: float
    input_tokens: int
    output_tokens: int


class UsageList(TypedDict):
    object: str
    data: list[UsageGroup]


async def serve(request: web.Request) -> web.Response:
    caller, query = await caller_and_query(request, UsageQuery)
    now = time.time()
    # Another instance's clock may be ahead.
    before = now + 86400 if query.created_before is None else query.created_before
    owners = await caller.visible_owners()
    groups = list(dict.fromkeys(query.group_by))
    data = await usage.totals(instance_of(request).store.database, owners, groups, query.created_after, before, now)
    if not any(each["turns"] for each in data):
        await caller.require_accepted()
    return json_reply({"object": "list", "data": data})
