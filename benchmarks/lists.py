"""How long a page of a search takes among 100,000 turns, and a year of totals for 1,000 owners."""

import asyncio
import statistics
import tempfile
import time

from benchmarks.report import against, print_table
from proxy.config.settings import Store
from proxy.store import labels, open_store, usage
from proxy.store.conversations import Search
from proxy.store.listings import Filters
from proxy.store.paging import PageQuery
from proxy.turn.model.record import Request, Turn
from tests.support import postgres

TURNS = 100_000
CONVERSATIONS = 10_000
OWNERS = 1000
NOW = time.time()


def _turn(number):
    body = {"metadata": {"ticket": str(number), "env": "prod"}, "user": f"user{number % 5000}"}
    request = Request("supervisor", "/responses", body, headers={"x-request-id": f"req{number}"})
    # One owner has half of all turns.
    owner = f"o{number % OWNERS if number % 2 else 0}"
    began = NOW - TURNS + number
    state = "cancelled" if number < 10 else "completed"
    return Turn(f"resp_{number}", owner, request, began, began, f"c{number % CONVERSATIONS}", state=state)


async def _fill(store):
    async def add_turns(session, first):
        turns = [_turn(number) for number in range(first, first + 5000)]
        rows = [store.records.fixed(turn) | store.records.changing(turn) for turn in turns]
        await _insert(session, "turns", rows)
        rows = [(turn.id, labels.digest_of(session, each)) for turn in turns for each in labels.of_request(turn)]
        await session.insert_many(labels._INSERT, rows)

    async def add_day(session, day):
        names = {"start": NOW - day * 86400, "route": "supervisor", "state": "completed"}
        row = names | dict.fromkeys(usage.SUMS, 1.0)
        await _insert(session, "usage_log", [row | {"owner": f"o{n}", "owner_name": f"o{n}"} for n in range(OWNERS)])

    sealed = store.conversations._sealed
    blank = {"owner": "o0", "revision": 0}
    rows = [
        blank | {"id": f"c{n}", "created_at": n, "updated_at": n, "metadata": sealed(f"c{n}", {"title": f"Why {n}"})}
        for n in range(CONVERSATIONS)
    ]
    await store.database.write(lambda session: _insert(session, "conversations", rows))
    for first in range(0, TURNS, 5000):
        await store.database.write(lambda session, first=first: add_turns(session, first))
    for day in range(365):
        await store.database.write(lambda session, day=day: add_day(session, day))
    await usage.add_up(store.database, NOW)


async def _insert(session, table, rows):
    places = ", ".join(f"${number}" for number, _ in enumerate(rows[0], 1))
    sql = f"INSERT INTO {table} ({', '.join(rows[0])}) VALUES ({places})"
    await session.insert_many(sql, [tuple(row.values()) for row in rows])


def _cases(store):
    def search(owners, *given, **others):
        return lambda: store.turns.page(owners, PageQuery(), Filters(labels=given, **others), output=False)

    def totals(*groups):
        return lambda: usage.totals(store.database, None, groups, NOW - 365 * 86400, NOW, NOW)

    everywhere = ("metadata[env]", "prod")
    for owners, who in ((None, "an admin"), (["o0"], "the largest owner"), (["o7"], "a small owner")):
        yield f"one ticket, {who}", 50, search(owners, ("metadata[ticket]", "2"))
        yield f"one conversation, {who}", 50, search(owners, ("conversation", "c2"))
        yield f"a label of all turns, {who}", 50, search(owners, everywhere)
        yield f"that and one request id, {who}", 50, search(owners, everywhere, ("request_id", "req2"))
        yield f"that and a rare state, {who}", 50, search(owners, everywhere, state="cancelled")
    for name, given in (("title that is nowhere", Search(title="none")), ("state", Search("waiting", by="updated_at"))):
        yield f"conversations by a {name}", 50, lambda given=given: store.conversations.page(["o0"], PageQuery(), given)
    for groups in (("owner",), ("day",), ("route", "state")):
        yield f"a year by {' and '.join(groups)}", 100, totals(*groups)


async def _measure(settings):
    store = await open_store(Store.model_validate(settings))
    try:
        await _fill(store)
        if "postgres" in settings["url"]:
            # As autovacuum would have, long before.
            await store.database.fetch("ANALYZE")
        rows = []
        for name, target, case in _cases(store):
            times = []
            for _ in range(9):
                began = time.perf_counter()
                await case()
                times.append(1000 * (time.perf_counter() - began))
            rows.append((name, against(statistics.median(times), target)))
        return rows
    finally:
        await store.database.close()


def main():
    with tempfile.TemporaryDirectory() as folder, postgres.Cluster(fsync=False) as cluster:
        for name, url in (("SQLite", f"sqlite:///{folder}/longtask.db"), ("PostgreSQL", cluster.url)):
            print_table(f"{name}, in ms", ["What", "Median"], asyncio.run(_measure({"url": url})))


if __name__ == "__main__":
    main()
