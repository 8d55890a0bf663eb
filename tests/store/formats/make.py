"""Records a small store of the newest format. Until that format is released: python -m tests.store.formats.make"""

import asyncio
import contextlib
import json
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import aiohttp

from proxy.app import listening, running
from proxy.config.settings import Settings
from proxy.store.migrations import FORMAT
from tests.support import postgres, wire
from tests.support.agent import Agent
from tests.support.api import Api

# Raise it with each release that has a new format. The files of a released one are never made again.
RELEASED = 2
# Long enough to be stored as texts, in each of the ways that there are.
LONG = 'A "long" line of a café\'s menu.\n' * 12


async def fill(store):
    """A conversation with a steered turn, a stopped one and one that waits. Gives what the API then says."""
    agent = Agent()
    async with listening(agent.app, "127.0.0.1", 0) as upstream, aiohttp.ClientSession() as http:
        given = {"server": {"port": 0}, "store": store, "routes": [{"name": "main", "upstream": upstream}]}
        async with running(Settings.model_validate(given), {}) as proxy:
            api = Api(http, proxy.url).using("a token")
            conversation = (await api.post("/v1/conversations", {"metadata": {"title": "Café"}}))["id"]
            body = {"conversation": conversation, "background": True, "longtask": {"approvals": "hold"}}

            reference = {"type": "function_call_output", "call_id": "c0", "output": LONG}
            await api.post(f"/v1/conversations/{conversation}/items", {"items": [wire.call("c0")["item"], reference]})

            steered = await api.stream(**body)
            await api.steer(steered.id, "Be brief")
            await (await agent.next_call()).finish(*wire.step("c1", LONG), wire.checkpoint())
            await (await agent.next_call()).finish(*wire.said("Done"))
            await steered.rest()

            stopped = await api.stream("And then?", **body)
            await (await agent.next_call()).send(wire.call("c2"), wire.delta("Half"))
            await stopped.until("response.output_text.delta")
            await api.stop(stopped.id)

            held = await api.stream("Send it", **body)
            await (await agent.next_call()).finish(wire.approval())
            await held.until("waiting")
            held.leave()

            paths = ["/v1/responses", "/v1/conversations", f"/v1/conversations/{conversation}/items"]
            return {"replies": {path: await api.get(path) for path in paths}, "held": held.id, "events": held.events}


def save(database, script, said):
    here = Path(__file__).parent
    (here / f"{FORMAT}.{database}.sql").write_text(script + "\n")
    (here / f"{FORMAT}.{database}.json").write_text(json.dumps(said) + "\n")


if FORMAT <= RELEASED:
    raise SystemExit(f"Format {FORMAT} is released, so its files stay as they are.")

with tempfile.TemporaryDirectory() as folder:
    said = asyncio.run(fill({"url": f"sqlite:///{folder}/longtask.db"}))
    with contextlib.closing(sqlite3.connect(f"{folder}/longtask.db")) as connection:
        names = ("user_version", "application_id")
        stamps = [f"PRAGMA {name} = {connection.execute(f'PRAGMA {name}').fetchone()[0]};" for name in names]
        save("sqlite", "\n".join([*connection.iterdump(), *stamps]), said)

with postgres.Cluster() as cluster:
    said = asyncio.run(fill({"url": cluster.url, "schema": f"format_{FORMAT}"}))
    dump = [postgres.programs_folder() / "pg_dump", "--inserts", "--no-owner", cluster.url]
    lines = subprocess.check_output(dump, text=True).splitlines()
    save("postgres", "\n".join(line for line in lines if line and not line.startswith(("--", "\\"))), said)
