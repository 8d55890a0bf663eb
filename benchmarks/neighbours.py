"""What one large turn costs the others. Linux only: python -m benchmarks.neighbours"""

import asyncio
import contextlib
import gc
import re
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import aiohttp
import click
import uvloop

from benchmarks import hostile
from benchmarks.hostile import MB, Owner, order
from benchmarks.report import against, print_table
from benchmarks.subjects import Subject
from proxy.config import settings
from proxy.store import open_store
from proxy.store.turns import Write
from proxy.turn.model.record import Request, Turn
from tests.support import postgres, wire
from tests.support.processes import Servers

_LONGEST_WAIT = 0.3
_MOST_MEMORY = 4
_MOST_ROOM = 3
_ABOUT_TEN = 12


class Bench:
    """An empty store, and the real command on it."""

    def __init__(self, servers, http, upstream, cluster):
        self._servers, self._http, self._upstream, self.cluster = servers, http, upstream, cluster
        self.store = {"url": f"sqlite:///{servers.folder}/longtask.db"}
        if cluster:
            self.store = {"url": cluster.url, "schema": f"bench_{time.monotonic_ns()}"}
        self.server = self.owner = None

    async def start(self):
        await self.stop()
        self.server = await asyncio.to_thread(self._servers.proxy, self._upstream, store=self.store)
        self.owner = Owner(self._http, self.server.url, "token")

    async def stop(self):
        if self.server:
            self.server.process.terminate()
            await asyncio.to_thread(self.server.wait)
            assert set(self.owner.statuses) <= {200} and "Traceback" not in self.server.log, self.owner.statuses

    async def longest_wait(self, work):
        """The work's result, and the most seconds that /healthz took meanwhile: by the clock, and of the loop's CPU."""
        task, waits = asyncio.ensure_future(work), []
        while not (task.done() and waits):
            began, used = time.monotonic(), self._loop_seconds()
            async with self._http.get(f"{self.server.url}/healthz") as reply:
                await reply.read()
            waits.append((time.monotonic() - began, self._loop_seconds() - used))
            await asyncio.wait([task], timeout=0.005)
        return task.result(), tuple(map(max, zip(*waits, strict=True)))

    def memory(self, field):
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.server.pid}/status").read_text())[1])

    async def stored_bytes(self):
        await self.stop()
        self.server = None
        if not self.cluster:
            return sum(file.stat().st_size for file in self._servers.folder.glob("longtask.db*"))
        sql = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables WHERE schemaname = $1"
        return (await self.cluster.fetch(sql, self.store["schema"]))[0][0]

    def _loop_seconds(self):
        return int(Path(f"/proc/{self.server.pid}/schedstat").read_text().split()[0]) / 1e9


async def _waits(bench, steps, size):
    await bench.start()
    owner, waits = bench.owner, {}
    turn_id, waits["runs and ends"] = await bench.longest_wait(owner.run(order("answer", steps, size)))
    for name, method, path in (
        ("is retrieved", "GET", f"/responses/{turn_id}"),
        ("is replayed", "GET", f"/responses/{turn_id}?stream=true"),
        ("is listed", "GET", "/responses"),
        ("is deleted", "DELETE", f"/responses/{turn_id}"),
    ):
        _, waits[name] = await bench.longest_wait(owner.ask(method, path))
    # A turn that passed the limit of one turn's events has ended, and nobody takes it.
    if turn_id := await owner.run_until_it_waits(steps, size):
        _, waits["is taken over"] = await bench.longest_wait(owner.approve(turn_id))
    return _shown(waits)


def _shown(waits):
    return {name: f"{against(wall, _LONGEST_WAIT)} [{cpu:.2f}]" for name, (wall, cpu) in waits.items()}


async def burst(bench, scale):
    """Longest wait for /healthz in seconds [the loop's CPU in it], while a turn of 10,000 steps of 1 KB"""
    return await _waits(bench, int(10_000 * scale), 1000)


async def large(bench, scale):
    """Longest wait for /healthz in seconds [the loop's CPU in it], while a turn of 10 results of 1 MB"""
    return await _waits(bench, max(1, int(10 * scale)), MB)


async def huge(bench, scale):
    """Longest wait for /healthz in seconds [the loop's CPU in it], while a turn with one result of 2 MB"""
    return await _waits(bench, 1, int(2 * MB * scale))


async def history(bench, scale):
    """Longest wait for /healthz in seconds [the loop's CPU in it], while a history of 5,000 short messages"""
    await bench.start()
    owner, waits = bench.owner, {}
    _, conversation = await owner.ask("POST", "/conversations", {})
    given, items = [wire.user("Why?")] * int(5000 * scale), f"/conversations/{conversation}/items"
    for name, work in (
        ("is sent", lambda: owner.run(given, conversation=conversation)),
        ("is built on", lambda: owner.run("And?", conversation=conversation)),
        ("is added to", lambda: owner.ask("POST", items, {"items": [wire.user("And?")]})),
        ("is listed", lambda: owner.ask("GET", items)),
        ("is deleted", lambda: owner.ask("DELETE", f"/conversations/{conversation}")),
    ):
        _, waits[name] = await bench.longest_wait(work())
    return _shown(waits)


async def room(bench, scale):
    """Room in the store for 10 results of 1 MB"""
    count = max(1, int(10 * scale))
    await bench.start()
    empty = await bench.stored_bytes()
    await bench.start()
    await bench.owner.run(order("answer", count, MB))
    return {"times their size": against((await bench.stored_bytes() - empty) / (count * MB), _MOST_ROOM)}


async def memory(bench, scale):
    """Peak memory above that of an idle proxy, in times the text, while a turn of 50 results of 100 KB"""
    size, peaks = int(MB / 10 * scale), {}

    async def measure(name, work):
        await bench.start()
        await bench.owner.run("Hello")
        idle = bench.memory("VmRSS")
        result = await work(bench.owner)
        peaks[name] = against((bench.memory("VmHWM") - idle) / (50 * size), _MOST_MEMORY, digits=1)
        return result

    turn_id = await measure("runs and ends", lambda owner: owner.run(order("answer", 50, size)))
    await measure("is retrieved", lambda owner: owner.ask("GET", f"/responses/{turn_id}"))
    await measure("is replayed", lambda owner: owner.ask("GET", f"/responses/{turn_id}?stream=true"))
    waiting = await bench.owner.run_until_it_waits(50, size)
    await measure("is taken over", lambda owner: owner.approve(waiting))
    return peaks


async def retention(bench, scale):
    """Retention deletes a chain of 200 turns"""
    store, length = await open_store(settings.Store.model_validate(bench.store)), max(2, int(200 * scale))
    try:
        for n in range(length):
            turn = Turn(f"resp_{n}", "owner", Request("main", "/", {}), n, n, state="completed")
            await store.turns.create(Write(replace(turn, parent_id=f"resp_{n - 1}" if n else None)))
        await store.turns.update_listings()
        postmaster = bench.cluster and int((bench.cluster.folder / "data" / "postmaster.pid").read_text().split()[0])
        database = Subject("", database_pid=postmaster)
        before = time.process_time() + database.database_cpu_seconds()
        await store.retention.sweep(length, length)
        used = time.process_time() + database.database_cpu_seconds() - before
        assert await store.turns.get("resp_0") is None
    finally:
        await store.database.close()
    return {"CPU seconds, the database's included": used}


PARTS = {part.__name__: part for part in (burst, large, huge, history, room, memory, retention)}


async def _measure(part, cluster, scale):
    async with hostile.agent() as upstream, aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as http:
        with tempfile.TemporaryDirectory() as folder, Servers(folder) as servers:
            bench = Bench(servers, http, upstream, cluster)
            figures = await part(bench, scale)
            await bench.stop()
            return figures


async def _table(part, clusters, scale, times):
    columns = {}
    for name, cluster in clusters.items():
        usual = {}
        for each in times:
            figures = await _measure(part, cluster, scale * each)
            columns[f"{name}, {scale * each:g} times"] = {row: _cell(figures[row], usual.get(row)) for row in figures}
            usual = usual or figures
    rows = dict.fromkeys(row for column in columns.values() for row in column)
    cells = [[row, *(column.get(row, "") for column in columns.values())] for row in rows]
    print_table(part.__doc__, ["", *columns], cells)


def _cell(figure, usual):
    """A bare number is a cost, and is held against that of the usual size."""
    if isinstance(figure, str):
        return figure
    return f"{figure:.3f}" + (f", {against(figure / usual, _ABOUT_TEN, ' times', 1)}" if usual else "")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--scale", default=1.0, help="Multiplies every size.")
@click.option("--store", type=click.Choice(["sqlite", "postgres"]), help="Only this one.")
@click.option("--once", is_flag=True, help="Leave out the run at ten times the size.")
def main(parts, scale, store, once):
    """Run the named parts, or all of them."""
    # A collection in the load's own process would be counted as the proxy's delay.
    gc.disable()
    with contextlib.ExitStack() as stack:
        clusters = {} if store == "postgres" else {"SQLite": None}
        if store == "postgres" or (store is None and postgres.programs_folder()):
            clusters["PostgreSQL"] = stack.enter_context(postgres.Cluster())
        for name in parts or PARTS:
            uvloop.run(_table(PARTS[name], clusters, scale, (1,) if once else (1, 10)))


if __name__ == "__main__":
    main()
