import asyncio
import contextlib
import re

from prometheus_client.parser import text_string_to_metric_families

from tests.support import wire
from tests.support.api import Api, eventually, scenario
from tests.support.manual import page


async def samples(api):
    text = await (await api.request("GET", "/metrics")).text()
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


async def reaches(api, expected):
    """A turn's readers may see its end a moment before it is counted."""
    found = {}

    async def matches():
        values = {" ".join([each.name, *each.labels.values()]): each.value for each in await samples(api)}
        found.update({key: values.get(f"longtask_{key}") for key in expected})
        return found == expected

    with contextlib.suppress(TimeoutError):
        await eventually(matches, 10)
    assert found == expected


async def test_turns_segments_retries_and_timings_are_counted(simulator, start_proxy):
    api = await start_proxy(simulator, name="main")
    for name in ("long", "rate_limit", "error"):
        await (await api.stream(**scenario(name, name))).final()
    await reaches(
        api,
        {
            "turns_total  completed main": 2,
            "turns_total agent_error failed main": 1,
            "segments_total main": 3 + 4 + 1,
            "retries_total main": 2,
            "first_event_seconds_count main": 3,
            "segment_gap_seconds_count main": 3,
            "turns_running main": 0,
            "store_up": 1,
        },
    )
    timed = [each for each in await samples(api) if each.name == "longtask_store_seconds_sum" and each.value > 0]
    assert {each.labels["operation"] for each in timed} == {"change", "flush"}


async def test_running_stalled_and_waiting_turns_are_gauged(agent, start_proxy):
    api = await start_proxy(agent, name="main", stall_after=0.05, approvals="hold")
    turn_id = await api.start()
    call = await agent.next_call()
    await call.send(wire.delta("Hm"))
    await reaches(api, {"turns_running main": 1, "turns_stalled main": 1, "turns_waiting": 0})
    await call.finish(wire.approval())
    await reaches(api, {"turns_running main": 0, "turns_stalled main": 0, "turns_waiting": 1})
    await api.stop(turn_id)
    await reaches(api, {"turns_waiting": 0, "turns_total cancelled cancelled main": 1})


async def test_each_steer_is_counted_once_by_its_end(agent, start_proxy):
    api = await start_proxy(agent, name="main")
    turn_id = await api.start()
    stream, call = await api.resume(turn_id), await agent.next_call()
    await api.delete(f"/v1/responses/{turn_id}/steer/{(await api.steer(turn_id, 'One'))['id']}")
    await api.steer(turn_id, "Two")
    await call.finish(*wire.step(), wire.checkpoint())
    await (await agent.next_call()).send()
    await stream.until("steer_read")
    await api.steer(turn_id, "Three")
    await api.stop(turn_id)
    await reaches(api, {f"steers_total {outcome} main": 1 for outcome in ("read", "withdrawn", "returned")})


async def test_no_label_comes_from_a_user_or_an_agent(agent, start_proxy):
    api = await start_proxy(agent)
    asking = asyncio.create_task(api.using("MINE").stream([wire.user("MINE")], "/serving-endpoints/MINE/invocations"))
    await (await agent.next_call()).finish({"error_code": "MINE", "message": "MINE"})
    await (await asking).rest()
    await api.get("/MINE", expect=404)
    await reaches(api, {"turns_total agent_error failed supervisor": 1})
    assert "MINE" not in str(await samples(api))


async def test_a_routes_counters_start_at_zero_so_that_the_first_rise_shows(agent, start_proxy):
    await reaches(await start_proxy(agent, name="main"), {"segments_total main": 0, "retries_total main": 0})


async def test_the_docs_list_every_metric(agent, start_proxy):
    text = await (await (await start_proxy(agent)).request("GET", "/metrics")).text()
    assert set(re.findall(r"# TYPE (longtask_\w+)", text)) == set(re.findall(r"`(longtask_\w+)`", page("operations")))


async def test_metrics_port_moves_the_metrics_and_serves_nothing_else(agent, start_proxy, http):
    api = await start_proxy(agent, server={"metrics_port": 0})
    apart = Api(http, api.proxy.metrics_url.removesuffix("/metrics"))
    await reaches(apart, {"store_up": 1})
    await apart.using(Host="elsewhere.example").get("/metrics", expect=403)
    assert (await api.request("GET", "/metrics")).status == (await apart.request("GET", "/v1/responses")).status == 404


async def test_a_refusal_that_leaves_no_turn_is_counted(agent, start_proxy):
    api = await start_proxy(agent, name="main")
    asking = asyncio.create_task(api.post("/v1/responses", {"input": "Why?"}, expect=429))
    (await agent.next_call()).refuse(429)
    await asking
    await reaches(api, {"turns_total agent_rate_limited refused main": 1})


def used(input_tokens, output_tokens):
    return wire.completed(usage={"input_tokens": input_tokens, "output_tokens": output_tokens})


async def test_tokens_are_counted_once_by_the_instance_that_ran_their_segment(agent, start_proxy, postgres_store):
    first, second = [await start_proxy(agent, name="main", store=postgres_store, approvals="hold") for _ in range(2)]
    stream = await first.stream(background=True)
    await (await agent.next_call()).finish(*wire.step(), wire.checkpoint(), used(100, 10))
    await (await agent.next_call()).finish(wire.approval(), used(200, 20))
    await stream.until("waiting")
    await second.answer(stream.id, "ap1", approve=True)
    await (await agent.next_call()).finish(wire.result("ap1"), *wire.said("Sent"), used(400, 40))
    assert (await stream.final())["usage"]["input_tokens"] == 700
    await reaches(first, {"tokens_total input main": 300, "tokens_total output main": 30})
    await reaches(second, {"tokens_total input main": 400, "tokens_total output main": 40})


async def test_usage_that_is_no_count_is_left_out(agent, start_proxy):
    api = await start_proxy(agent, name="main")
    for usage in (used("many", -5), used(10**400, float("nan")), used(7, None)):
        stream = await api.stream(background=True)
        await (await agent.next_call()).finish(*wire.said("Done"), usage)
        assert (await stream.rest())[-1]["type"] == "response.completed"
    await reaches(api, {"tokens_total input main": 7, "tokens_total output main": 0})


async def test_starts_that_a_limit_refuses_are_counted(agent, start_proxy):
    api = await start_proxy(agent, name="main", server={"max_turns": 2}, limits={"turns_per_owner": 1})
    for name, status in (("ann", 200), ("ann", 429), ("bob", 200), ("eve", 503)):
        await api.using(name).post("/v1/responses", {"input": "Why?", "background": True}, expect=status)
    await reaches(api, {f"starts_refused_total {code} main": 1 for code in ("owner_limit_reached", "too_many_turns")})
