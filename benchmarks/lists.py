"""A page of turns under each filter, in a small store and in one ten times its size: python -m benchmarks.lists"""

import contextlib
import random
import statistics
import tempfile
import time

import aiohttp
import click
import uvloop

from benchmarks.report import against, print_table
from proxy.app import running
from proxy.config.settings import Settings
from proxy.protocol.wire import jsonio
from proxy.store import open_store, records
from proxy.turn.model.failures import Failure
from proxy.turn.model.record import Request, Turn
from tests.support import postgres, wire
from tests.support.api import Api
from tests.support.ports import free_port

_BOUND_MS, _BOUND_RATIO = 50, 2
_PAGE = 20
_ROUNDS = 21
_DAY = 86400
_COLUMNS = (*records.CHANGING, "owner", "ephemeral", "digest", "request", "output")
_INSERT = f"INSERT INTO turns ({', '.join(_COLUMNS)}) VALUES ({', '.join(f'${n + 1}' for n in range(len(_COLUMNS)))})"
_OUTPUT = jsonio.dumps([wire.message_item("An answer. " * 50)])


def _queries(now):
    """Who asks, and what. Only the oldest turns match the rare values, so a scan would read the whole store."""
    of_all = ["", "state=completed", "state=incomplete", "status=failed", "status=in_progress", "route=main"]
    of_all += ["route=rare", "owner=ann", "owner=rare", "code=agent_error", "code=turn_limit_reached"]
    of_all += [f"created_after={now - 3600}", f"created_before={now - _DAY / 2}"]
    own = ["state=incomplete", "route=rare", "code=turn_limit_reached", f"created_before={now - _DAY / 2}"]
    return [("root", query) for query in of_all] + [("ann", query) for query in own]


def _rows(count, now):
    """A day of turns. Ann has half of them, and one in twenty failed."""
    dice = random.Random(1)
    for number in range(count):
        name, route = "ann" if number % 2 else f"user{dice.randrange(200)}", "main"
        code = "agent_error" if dice.random() < 0.05 else None
        if number < 2 * _PAGE:
            name, route, code = "ann" if number % 2 else "rare", "rare", "turn_limit_reached"
        failure, at = code and Failure(code, "Its detail"), now - _DAY + _DAY * number / count
        request, state = Request(route, "/v1/responses", {}), failure.kind.state if failure else "completed"
        turn = Turn(f"resp_{number:032x}", f"header {name}", request, at, at + 1, state=state, failure=failure)
        yield (*records.changing(turn), turn.owner, 0, "", jsonio.dumps(request), _OUTPUT)


async def _proxy_with(count, now, store, stack, http):
    routes = [{"name": name, "match": name, "upstream": f"http://127.0.0.1:{free_port()}"} for name in ("main", "rare")]
    auth = {"identity": "header", "trusted_proxies": ["127.0.0.1"], "admins": ["root"]}
    given = {"server": {"port": 0}, "store": store | {"keep_events": 2 * _DAY}, "auth": auth, "routes": routes}
    settings = Settings.model_validate(given)
    filled, rows = await open_store(settings.store), list(_rows(count, now))
    for start in range(0, count, 1000):
        await filled.database.write(lambda session, some=rows[start : start + 1000]: session.insert_many(_INSERT, some))
    await filled.turns.update_listings()
    if settings.store.is_postgres:
        # Autovacuum would have, in a store that took a day to fill.
        await filled.database.fetch("ANALYZE turns, listings, unlisted")
    await filled.database.close()
    return Api(http, (await stack.enter_async_context(running(settings, {}))).url)


async def _milliseconds(api, name, query):
    began = time.perf_counter()
    page = await api.using(X_Forwarded_User=name).get(f"/v1/responses?limit={_PAGE}&{query}")
    took = (time.perf_counter() - began) * 1e3
    assert page["data"] or query == "status=in_progress", query
    return took


async def _measure(title, large, store_for):
    now, sizes, rows = int(time.time()), (large // 10, large), []
    async with contextlib.AsyncExitStack() as stack:
        http = await stack.enter_async_context(aiohttp.ClientSession())
        apis = [await _proxy_with(size, now, store_for(size), stack, http) for size in sizes]
        for name, query in _queries(now):
            # The two take turns, so that a busy moment costs both the same.
            rounds = [[await _milliseconds(api, name, query) for api in apis] for _ in range(_ROUNDS)]
            few, many = map(statistics.median, zip(*rounds, strict=True))
            shown = query.partition("=")[0] if query.startswith("created") else query or "none"
            times = (against(each, _BOUND_MS, " ms", 1) for each in (few, many))
            rows.append(["admin" if name == "root" else "owner", shown, *times, against(many / few, _BOUND_RATIO)])
    title = f"{title}: median for a page of {_PAGE} over HTTP (bounds: {_BOUND_MS} ms, and a ratio of {_BOUND_RATIO})"
    print_table(title, ["Caller", "Filter", *(f"{size:,} turns" for size in sizes), "Ratio"], rows)


@click.command()
@click.option("--turns", type=click.IntRange(1000), default=100_000, show_default=True, help="The larger store's size.")
@click.option("--store", "stores", type=click.Choice(["sqlite", "postgres"]), multiple=True, help="[default: both]")
def main(turns, stores):
    if not stores or "sqlite" in stores:
        with tempfile.TemporaryDirectory() as folder:
            uvloop.run(_measure("SQLite", turns, lambda size: {"url": f"sqlite:///{folder}/{size}.db"}))
    if not stores or "postgres" in stores:
        if not postgres.programs_folder():
            raise click.ClickException(postgres.HOW_TO_GET_IT)
        with postgres.Cluster(fsync=False) as cluster:
            uvloop.run(_measure("PostgreSQL", turns, lambda size: {"url": cluster.url, "schema": f"turns_{size}"}))


if __name__ == "__main__":
    main()
