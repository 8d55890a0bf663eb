"""JSON replies, and the one shape of the proxy's errors."""

import itertools
import math
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from proxy.fronts.errors import error_body
from proxy.logs import logger
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.store.database import DataRefusedError, StoreUnavailableError
from proxy.store.entries import Listed
from proxy.store.paging import Page
from proxy.turn.model.errors import RequestError
from proxy.web.live import ReaderGoneError, at_readers_pace

ID_HEADER = "X-Longtask-Response-Id"

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def json_reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    headers = {"Cache-Control": "no-store", **(headers or {})}
    slices = jsonio.dumps_in_slices(value)
    first = list(itertools.islice(slices, 2))
    body = first[0] if len(first) == 1 else at_readers_pace(itertools.chain(first, slices))
    return web.Response(body=body, status=status, content_type="application/json", headers=headers)


def list_reply(page: Page[Json]) -> web.Response:
    first, last = (page.data[0]["id"], page.data[-1]["id"]) if page.data else (None, None)
    return json_reply(
        {"object": "list", "data": page.data, "first_id": first, "last_id": last, "has_more": page.has_more}
    )


def item_json(listed: Listed) -> Json:
    turn_id = listed.turn_id if listed.turn_id.startswith("resp_") else None
    return listed.item | {"longtask": {"kind": listed.kind, "response_id": turn_id}}


def items_reply(page: Page[Listed]) -> web.Response:
    return list_reply(Page([item_json(each) for each in page.data], page.has_more))


def headers_of(error: RequestError) -> dict[str, str]:
    wait = {"Retry-After": str(math.ceil(error.retry_after or 1))}
    headers = wait if error.status in (429, 503) else {"x-should-retry": "false"}
    if error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return headers


def error_reply(error: RequestError) -> web.Response:
    body = error_body(error.status, error.code, error.message, error.param)
    return json_reply(body, error.status, headers_of(error))


def as_request_error(error: RequestError | StoreUnavailableError | DataRefusedError) -> RequestError:
    if isinstance(error, StoreUnavailableError):
        logger.warning("store_unavailable", cause=str(error))
        return RequestError("store_unavailable", f"The proxy's store is not available: {error}.")
    if isinstance(error, DataRefusedError):
        logger.warning("data_refused", cause=str(error))
        message = f"The proxy's store cannot take this request's data, so nothing was done: {error}."
        return RequestError("request_not_stored", message)
    return error


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (RequestError, StoreUnavailableError, DataRefusedError) as error:
        return error_reply(as_request_error(error))
    except ReaderGoneError:
        return web.Response()
    except web.HTTPException:
        raise
    except Exception:
        logger.exception("request_crashed")
        return error_reply(RequestError("internal_error", "The proxy failed on this request. Its log has the cause."))
