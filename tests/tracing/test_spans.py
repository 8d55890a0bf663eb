"""Spans, as an OTLP receiver on loopback gets them."""

import asyncio
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from proxy.app import listening
from tests.support import wire
from tests.support.api import Api, scenario
from tests.support.processes import ROOT, clean_environ

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SECRET = "only-for-ann"


def plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Receiver:
    def __init__(self):
        self.spans, self.raw, self.headers = [], b"", {}
        self.app = web.Application()
        self.app.router.add_post("/v1/traces", self._take)

    def named(self, name):
        return sorted((span for span in self.spans if span.name.startswith(name)), key=lambda span: span.start)

    async def _take(self, request):
        body = await request.read()
        self.raw, self.headers = self.raw + body, request.headers
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.spans += [
                SimpleNamespace(
                    name=span.name,
                    trace=span.trace_id.hex(),
                    id=span.span_id.hex(),
                    parent=span.parent_span_id.hex(),
                    start=span.start_time_unix_nano,
                    end=span.end_time_unix_nano,
                    failed=span.status.code == span.status.STATUS_CODE_ERROR,
                    attributes=plain(span.attributes),
                    service=plain(group.resource.attributes)["service.name"],
                )
                for scope in group.scope_spans
                for span in scope.spans
            ]
        return web.Response(content_type="application/x-protobuf")


@pytest.fixture
async def receiver(stack):
    made = Receiver()
    made.environ = {"OTEL_EXPORTER_OTLP_ENDPOINT": await stack.enter_async_context(listening(made.app, "127.0.0.1", 0))}
    return made


async def test_a_turn_is_a_span_under_its_callers_with_children_and_no_secret(agent, start_proxy, receiver):
    api = await start_proxy(agent, name="main", environ=receiver.environ)
    stream = await api.using(SECRET, traceparent=f"00-{TRACE}-{CALLER}-01").stream(SECRET, background=True)
    call = await agent.next_call()
    await call.send(wire.call("c1", arguments=SECRET))
    await stream.until("response.mcp_call.in_progress")
    searched = wire.done({"type": "web_search_call", "id": "ws1", "status": "completed", "action": {"query": SECRET}})
    usage = wire.completed(usage={"input_tokens": 70, "output_tokens": 2**70})
    running_at = time.time() * 1e9
    await call.finish(wire.result("c1", SECRET), searched, wire.checkpoint(), usage)
    error = {"error_code": "INTERNAL_ERROR", "message": SECRET}
    await (await agent.next_call()).finish(*wire.said(SECRET), wire.call("c2", "odd\ud800"), error)
    await stream.rest()
    await api.shut_down()

    (turn,), segments, tools = map(receiver.named, ("invoke_agent main", "segment", "execute_tool"))
    assert (turn.parent, turn.failed, turn.service) == (CALLER, True, "longtask-proxy")
    expected = {"gen_ai.response.id": stream.id, "gen_ai.usage.input_tokens": 70, "error.type": "agent_error"}
    assert expected.items() <= turn.attributes.items()
    assert [(each.attributes["longtask.segment.reason"], each.failed) for each in segments] == [
        ("start", False),
        ("checkpoint", True),
    ]
    by_name = {each.attributes["gen_ai.tool.name"]: each for each in tools}
    assert {name: each.failed for name, each in by_name.items()} == {
        "run_sql": False,
        "web_search": False,
        "odd?": True,
    }
    assert by_name["run_sql"].start < running_at < by_name["run_sql"].end
    for child in (*segments, *tools):
        assert (child.trace, child.parent) == (TRACE, turn.id) and turn.start <= child.start <= child.end <= turn.end
    assert len(receiver.spans) == 6 and SECRET.encode() not in receiver.raw


async def test_a_turn_that_moves_is_one_trace_with_each_span_once(agent, start_proxy, postgres_store, receiver):
    settings = {"store": postgres_store, "environ": receiver.environ, "approvals": "hold"}
    first, second = [await start_proxy(agent, **settings) for _ in range(2)]
    stream = await first.using(traceparent="not one").stream(background=True)
    await (await agent.next_call()).finish(*wire.step(), wire.approval("ap1"), wire.approval("ap2"))
    await stream.until("waiting")
    stream = await second.resume(stream.id)
    await first.shut_down()
    await second.answer(stream.id, "ap1", approve=True)
    await second.answer(stream.id, "ap2", approve=False)
    await (await agent.next_call()).finish(wire.result("ap1"), *wire.said("Sent"))
    await stream.rest()
    await second.shut_down()

    (turn,) = receiver.named("invoke_agent")
    children = [each for each in receiver.spans if each is not turn]
    assert sorted(each.name for each in children) == ["execute_tool run_sql", "execute_tool send", "segment", "segment"]
    assert {(each.trace, each.parent) for each in children} == {(turn.trace, turn.id)} and not turn.parent
    assert f"http://{turn.attributes['server.address']}:{turn.attributes['server.port']}" == agent.url
    assert len({each.id for each in children}) == 4 and not any(each.failed for each in receiver.spans)


async def test_the_standard_variables_and_the_callers_sampling_are_obeyed(simulator, servers, http, receiver):
    environ = receiver.environ | {"OTEL_SERVICE_NAME": "gateway", "OTEL_EXPORTER_OTLP_HEADERS": "x-team=data"}
    server = await asyncio.to_thread(servers.proxy, simulator.url, environ=environ)
    for flags in ("00", "01"):
        api = Api(http, server.url).using(traceparent=f"00-{TRACE[:-2]}{flags}-{CALLER}-{flags}")
        await (await api.stream(**scenario("short", flags))).final()
    server.signal(signal.SIGTERM)
    assert await asyncio.to_thread(server.wait) == 0
    assert {(each.trace[-2:], each.service) for each in receiver.spans} == {("01", "gateway")}
    assert receiver.headers["x-team"] == "data"


async def test_a_collector_that_never_answers_holds_up_neither_a_turn_nor_the_exit(simulator, agent, servers, http):
    environ = {"OTEL_EXPORTER_OTLP_ENDPOINT": agent.url, "OTEL_BSP_SCHEDULE_DELAY": "10"}
    server = await asyncio.to_thread(
        servers.proxy, simulator.url, environ=environ | {"OTEL_EXPORTER_OTLP_TIMEOUT": "99"}
    )
    api = Api(http, server.url)
    await (await api.stream(**scenario(task="first"))).final()
    assert (await agent.next_call()).path == "/v1/traces"
    assert (await (await api.stream(**scenario(task="second"))).final())["status"] == "completed"
    server.signal(signal.SIGTERM)
    assert await asyncio.to_thread(server.wait, 20) == 0


STARTS = """
import asyncio, sys
import proxy.cli
from proxy.app import running
from proxy.config.settings import Settings

url = sys.argv[1]
settings = Settings(server={"port": 0}, store={"url": "sqlite://"}, routes=[{"upstream": url}])

async def observers(**environ):
    async with running(settings, environ) as started:
        return len(started.state.instance.observers)

async def main():
    usual, on = await observers(), {"OTEL_EXPORTER_OTLP_ENDPOINT": url}
    assert await observers(**on, OTEL_SDK_DISABLED="true") == usual
    assert await observers(**on, OTEL_TRACES_EXPORTER="none") == usual
    assert await observers(**on, OTEL_EXPORTER_OTLP_PROTOCOL="grpc") == usual
    assert not [name for name in sys.modules if name.startswith(("opentelemetry", "google.protobuf"))]
    sys.modules["opentelemetry"] = None
    assert await observers(**on) == usual

asyncio.run(main())
"""


def test_unless_asked_for_and_installed_nothing_is_imported_and_nothing_observes(agent):
    command = [sys.executable, "-c", STARTS, agent.url]
    ran = subprocess.run(command, cwd=ROOT, env=clean_environ(), capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "http/protobuf" in ran.stderr and "longtask-proxy[otel]" in ran.stderr
