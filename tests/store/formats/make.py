"""Records a small store of the newest format. Run once for each new one: python -m tests.store.formats.make"""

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
from proxy.store.database import migrations_after
from tests.support import postgres, wire
from tests.support.agent import Agent
from tests.support.api import Api

FORMAT = migrations_after(0, "sqlite", "")[-1][0]


async def fill(store):
    """A conversation with a steered turn, a stopped one and one that waits. Gives what the API then says."""
    agent = Agent()
    async with listening(agent.app, "127.0.0.1", 0) as upstream, aiohttp.ClientSession() as http:
        given = {"server": {"port": 0}, "store": store, "routes": [{"name": "main", "upstream": upstream}]}
        async with running(Settings.model_validate(given), {}) as proxy:
            api = Api(http, proxy.url).using("a token")
            conversation = (await api.post("/v1/conversations", {"metadata": {"title": "Café"}}))["id"]
            body = {"conversation": conversation, "background": True, "longtask": {"approvals": "hold"}}

            steered = await api.stream(**body)
            await api.steer(steered.id, "Be brief")
            await (await agent.next_call()).finish(*wire.step(), wire.checkpoint())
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
    with (here / f"{FORMAT}.{database}.sql").open("x") as file:
        file.write(script + "\n")
    (here / f"{FORMAT}.{database}.json").write_text(json.dumps(said) + "\n")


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
