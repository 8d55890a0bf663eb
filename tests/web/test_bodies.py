import gzip
import io
import json

import pytest

from tests.support import wire


def nested(levels):
    return b'{"input": "Hi", "background": true, "x": ' + b"[" * (levels - 1) + b"]" * (levels - 1) + b"}"


@pytest.mark.parametrize(
    ("data", "status", "cause"),
    [
        pytest.param(b'{"input": "Hi",}', 400, "not valid JSON", id="trailing comma"),
        pytest.param(b'{"input": "\xff"}', 400, "not valid JSON", id="not UTF-8"),
        pytest.param(b"[]", 400, "JSON object", id="a list"),
        pytest.param(b"", 400, "`input` is required", id="empty"),
        pytest.param(nested(201), 400, "limit of 200", id="201 levels"),
        pytest.param(nested(100_000), 400, "limit of 200", id="100,000 levels"),
        pytest.param(b" " * (16 * 2**20 + 1), 413, "16 MiB", id="too large"),
        pytest.param(json.dumps({"input": [{"a": 1}] * 50_001}).encode(), 400, "50,000 items", id="too many items"),
        pytest.param(b'{"x": "\\\\", "y": [' + b"[]," * 250_000 + b"1]}", 413, "250,000 objects", id="too many arrays"),
        (b'{"input": 5}', 400, "input: give a string"),
        (b'{"input": ["Hi"]}', 400, "input: give a string"),
        (b'{"input": "Hi", "stream": "yes"}', 400, "stream"),
        (b'{"input": "Hi", "databricks_options": []}', 400, "databricks_options"),
        (b'{"input": "Hi", "longtask": {"aprovals": "hold"}}', 400, "did you mean approvals"),
        (b'{"input": "Hi", "longtask": {"max_segments": 99999}}', 400, "max_segments"),
        (b'{"input": "Hi", "conversation": "c", "previous_response_id": "r"}', 400, "not both"),
        (b'{"input": "Hi", "conversation": "a\\u0000\'--"}', 400, "conversation"),
        (b'{"input": "Hi", "previous_response_id": "\\ud800"}', 400, "previous_response_id"),
        (b'{"input": "Hi", "conversation": "conv_none"}', 404, "conv_none"),
        (b'{"input": "Hi", "background": true, "store": false}', 400, "nobody could read"),
    ],
)
async def test_a_bad_body_gets_its_cause_and_reaches_no_agent(agent, start_proxy, data, status, cause):
    reply = await (await start_proxy(agent)).request("POST", "/v1/responses", data=io.BytesIO(data))
    body = await reply.json()
    assert reply.status == status and cause in body["message"] and not agent.calls
    assert body["error"].keys() == {"type", "code", "message", "param"} and body["error"]["code"] == body["error_code"]


@pytest.mark.parametrize("data", [nested(200), b"\xef\xbb\xbf" + nested(2)], ids=["200 levels", "byte order mark"])
async def test_a_body_within_the_limits_reaches_the_agent_unchanged(agent, start_proxy, data):
    await (await start_proxy(agent)).request("POST", "/v1/responses", data=data)
    assert (await agent.next_call()).body["x"] == json.loads(data)["x"]


async def test_json_inside_a_text_counts_as_text(agent, start_proxy):
    text = json.dumps([{"a": "\\"}] * 250_001)
    await (await start_proxy(agent, max_request_bytes=2**24)).start(text)
    assert wire.texts((await agent.next_call()).history) == [text]


async def test_the_limit_applies_to_what_a_compressed_body_unpacks_to(agent, start_proxy):
    api = (await start_proxy(agent)).using(Content_Encoding="gzip")
    assert (await api.request("POST", "/v1/responses", data=gzip.compress(b" " * 17 * 2**20))).status == 413


async def test_a_header_may_have_64_kib(agent, start_proxy):
    api = await start_proxy(agent)
    assert await api.using(X_Large="x" * 60_000).get("/v1/responses")
    reply = await api.using(X_Large="x" * 70_000).request("GET", "/v1/responses")
    assert reply.status in (400, 431) and "65536" in await reply.text()


@pytest.mark.parametrize("query", ["limit=0", "limit=101", "order=up", "after=resp_none", "after=%00"])
async def test_a_bad_list_query_names_its_parameter(agent, start_proxy, query):
    error = await (await start_proxy(agent)).get(f"/v1/responses?{query}", expect=400)
    assert error["error"]["param"] == query.partition("=")[0]


async def test_input_items_of_any_shape_are_stored_and_listed(agent, start_proxy):
    api = await start_proxy(agent)
    items = [
        {"id": 5},
        {"id": "\x00"},
        {"role": "user", "content": [None, 1], "id": "a"},
        wire.user("\ud800") | {"id": "a"},
    ]
    turn_id = await api.start(items)
    assert (await agent.next_call()).history == items
    assert len({each["id"] for each in (await api.get(f"/v1/responses/{turn_id}/input_items"))["data"]}) == 4
