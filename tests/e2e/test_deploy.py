"""The files in deploy/, as far as they run without their platforms."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from tests.e2e.steps import begin, begin_drain, ending, until_readiness
from tests.support.api import Api, eventually
from tests.support.ports import free_port
from tests.support.processes import ROOT, Server
from tests.support.sockets import Socket
from tests.support.wire import message, said

DEPLOY = ROOT / "deploy"


@pytest.fixture
async def balanced(fleet_of, agent, postgres_store, http, stack, tmp_path, missing):
    """deploy/nginx.conf, with only its addresses changed. Gives a client of it, and its two replicas."""
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not nginx:
        missing("nginx is not installed: apt-get install nginx-light")
    replicas = (await fleet_of(2, agent, store=postgres_store, server={"drain": 100})).serving
    address = f"127.0.0.1:{free_port()}"
    site = (DEPLOY / "nginx.conf").read_text().replace("listen 8080", f"listen {address}")
    for name, replica in zip(("proxy-a:8080", "proxy-b:8080"), replicas, strict=True):
        site = site.replace(name, replica.url.removeprefix("http://"))
    folders = "".join(f"{each}_temp_path {each};" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders}\n{site} }}"
    (tmp_path / "nginx.conf").write_text(main)
    process = stack.enter_context(subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]))
    stack.callback(process.kill)
    api = Api(http, f"http://{address}")

    async def listens():
        assert process.poll() is None
        try:
            return await api.get("/healthz")
        except aiohttp.ClientConnectorError:
            return False

    await eventually(listens)
    return api, replicas


async def test_nginx_passes_events_at_once_and_takes_what_the_proxy_takes(balanced, agent):
    api, _ = balanced
    browser = api.using("t" * 30_000, Origin=api.url)
    stream, call = await begin(browser, agent, instructions="x" * 3_000_000)
    await browser.steer(stream.id, "Only Europe")
    await stream.until("steer_pending")
    await browser.stop(stream.id)
    await call.closed_by_proxy()
    assert ending(await stream.final(gaps=True)) == ("cancelled", "Half")


async def test_nginx_sends_new_turns_past_a_replica_that_drains_and_then_is_gone(balanced, agent):
    api, (leaving, staying) = balanced
    stream, call = await begin(leaving, agent)

    async def start_several():
        await asyncio.gather(*(api.start() for _ in range(8)))
        for _ in range(8):
            await (await agent.next_call()).finish(*said("Whole"))

    await begin_drain(leaving)
    await start_several()
    await call.finish(message("Whole"))
    await stream.final()
    await leaving.exited()
    await start_several()
    assert (len(staying.logged("turn_started")), len(agent.calls)) == (16, 17)


async def test_nginx_passes_a_socket_to_the_replica_that_is_staying(balanced, agent, stack):
    api, (leaving, staying) = balanced
    await begin(leaving, agent)
    await begin_drain(leaving)
    for socket in (await Socket.of_sdk(stack, api), await Socket.open(stack, api, origin=api.url)):
        await socket.create()
        call = await agent.next_call()
        await call.send(*said("Half"))
        turn_id = (await socket.next())["response"]["id"]
        assert (await socket.steer(turn_id, "Only Europe"))["type"] == "response.steer.accepted"
        await call.finish()
        await (await agent.next_call()).finish(*said("Whole"))
        assert [(await socket.final())["status"] for _ in range(2)] == ["incomplete", "completed"]
    assert len(staying.logged("turn_started")) == 2


async def test_nginx_never_repeats_a_turn_whose_replica_died(balanced, agent):
    api, replicas = balanced
    asking = asyncio.create_task(api.request("POST", "/v1/responses", {"input": "Why?"}))
    await agent.next_call()
    next(each for each in replicas if each.logged("turn_started")).kill()
    assert ((await asking).status, len(agent.calls)) == (502, 1)


@pytest.mark.soak
async def test_the_databricks_app_signs_in_to_its_database_with_a_generated_password(cluster, agent, http, stack):
    await cluster.fetch("CREATE ROLE app LOGIN PASSWORD 'generated'")
    await cluster.fetch("CREATE DATABASE lakebase")
    await cluster.fetch("GRANT CONNECT, CREATE ON DATABASE lakebase TO app")
    cluster.require_password("app")
    environ = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "LONGTASK_UPSTREAM": agent.url,
        "LAKEBASE_ENDPOINT": "projects/p/branches/b/endpoints/e",
        "DATABRICKS_HOST": agent.url,
        "DATABRICKS_AUTH_TYPE": "pat",
        "DATABRICKS_TOKEN": "the-app",
        "PGHOST": "127.0.0.1",
        "PGPORT": str(cluster.port),
        "PGUSER": "app",
        "PGDATABASE": "lakebase",
    }

    async def workspace():
        while not (call := await agent.next_call()).path.endswith("/postgres/credentials"):
            call.refuse(404)
        call.respond(web.json_response({"token": "generated"}))
        return call.body

    arguments = ("serve", "--config", "longtask.toml", "--port", 0)
    starting = asyncio.to_thread(Server, *arguments, cwd=DEPLOY / "databricks-app", environ=environ)
    server, asked = await asyncio.gather(starting, workspace())
    api = Api(http, stack.enter_context(server).url).using(X_Forwarded_Access_Token="the-user")
    assert asked == {"endpoint": environ["LAKEBASE_ENDPOINT"]}
    await until_readiness(api, 200)

    opening = asyncio.create_task(api.stream())
    (await agent.next_call()).respond(web.json_response({"id": "1", "userName": "ada"}))
    call = await agent.next_call()
    await call.finish(*said("Whole"))
    assert call.headers["Authorization"] == "Bearer the-user"
    assert ending(await (await opening).final()) == ("completed", "Whole")
