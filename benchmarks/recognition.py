"""How long recognition takes with few stored turns, and with a hundred times as many.

    python -m benchmarks.recognition [TURNS] [--store URL]

All of the turns have one owner, which is the worst case. The two stores take turns, so both meet the same load.
"""

import argparse
import asyncio
import contextlib
import random
import secrets
import statistics
import tempfile
import time

from benchmarks.report import against, print_table
from proxy.config import settings
from proxy.gateway.replays import recognise
from proxy.store import open_store, records
from proxy.store.turns import Write
from proxy.turn.history import recognition
from proxy.turn.model.record import Request, Turn

OWNER, REQUEST = "local", Request("default", "/v1/responses", {})
LOOK_UPS = 500
# So many of each store's turns, spread evenly through it, are looked for.
ASKED_ABOUT = 100
BOUND = 1.25
_SAME = [*records.CHANGING[1:], "owner", "ephemeral", "digest", "request", "output"]
_COPY = f"""INSERT INTO turns (id, text_digest, {", ".join(_SAME)})
SELECT ids.value, ids.value, {", ".join(f"turns.{name}" for name in _SAME)}
FROM turns, unnest($2::text[]) AS ids (value) WHERE turns.id = $1"""


def exchange(number):
    answer = {"type": "message", "role": "assistant", "content": f"Region {number} is up 4%. " * 20}
    return {"role": "user", "content": f"How is region {number} doing?"}, answer


async def store_turn(store, number, copies):
    """One turn that can be recognised, and copies of its row under other ids and digests, which are quick to make."""
    question, answer = exchange(number)
    request = Request(REQUEST.route, REQUEST.path, {}, history_digest=recognition.read(REQUEST, [question])[0])
    turn = Turn(f"resp_{number}", OWNER, request, time.time(), time.time(), state="completed")
    await store.turns.create(Write(turn), None)
    ended = Write(turn, output=[answer], text_digest=recognition.digest_at_end(turn, [answer]))
    await store.turns.change(turn.id, lambda _: ended)
    digests = [secrets.token_hex(32) for _ in range(copies)]
    await store.database.write(lambda session: session.fetch(_COPY, turn.id, digests))


async def filled(stack, url, count):
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    given = {"url": url, "schema": f"bench_{secrets.token_hex(6)}"} if url else {"url": f"sqlite:///{folder}/turns.db"}
    store = await open_store(settings.Store.model_validate(given))
    stack.push_async_callback(store.database.close)
    for number in range(ASKED_ABOUT):
        await store_turn(store, number, count // ASKED_ABOUT - 1)
    return store


async def seconds_for(store, number, is_stored):
    history = [*exchange(number), {"role": "user", "content": "And why?"}]
    started = time.perf_counter()
    found = await recognise(store, [OWNER], REQUEST, history)
    seconds = time.perf_counter() - started
    assert found.parent_id == (f"resp_{number}" if is_stored else None)
    return seconds


async def main(many, url):
    rng, counts, rows = random.Random(0), (max(ASKED_ABOUT, many // 100), many), []
    async with contextlib.AsyncExitStack() as stack:
        stores = {count: await filled(stack, url, count) for count in counts}
        for name, is_stored in (("a match", True), ("no match", False)):
            samples = {count: [] for count in counts}
            for _ in range(LOOK_UPS):
                for count, store in stores.items():
                    number = rng.randrange(ASKED_ABOUT) + (0 if is_stored else many)
                    samples[count].append(await seconds_for(store, number, is_stored))
            few, lots = (statistics.median(samples[count]) * 1000 for count in counts)
            rows.append([name, f"{few:.3f} ms", f"{lots:.3f} ms", against(lots / few, BOUND)])
    header = ["History", *(f"{count:,} turns" for count in counts), f"Ratio (at most {BOUND})"]
    print_table(f"Recognition, median of {LOOK_UPS}", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("turns", nargs="?", type=int, default=100_000)
    parser.add_argument("--store", help="a PostgreSQL URL, where two schemas are left behind; the default is SQLite")
    arguments = parser.parse_args()
    asyncio.run(main(arguments.turns, arguments.store))
