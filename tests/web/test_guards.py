import pytest

from proxy.config.settings import Settings

APP = "https://app.example.com"
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}


async def status(api, path="/v1/responses", **headers):
    return (await api.using("a-token", **headers).request("GET", path)).status


async def test_on_loopback_a_foreign_host_is_refused(agent, start_proxy):
    api = await start_proxy(agent, server={"allowed_hosts": ["Proxy.example.com:8443"]})
    for host in ("localhost:1", "LOCALHOST", "127.0.0.1", "[::1]:8080", "proxy.example.com"):
        assert await status(api, Host=host) == 200, host
    for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com:8080"):
        for path in ("/v1/responses", "/playground/", "/metrics", "/healthz", "/oidc/x"):
            assert (await api.using(Host=host).get(path, expect=403))["error_code"] == "host_not_allowed"
    assert not agent.calls


@pytest.mark.parametrize(("allowed", "expected"), [([], 200), (["proxy.example.com"], 403)])
async def test_elsewhere_only_a_list_limits_hosts_and_never_probes(agent, start_proxy, monkeypatch, allowed, expected):
    monkeypatch.setattr(Settings, "on_loopback", False)
    api = await start_proxy(agent, server={"allowed_hosts": allowed})
    assert await status(api, Host="pod.example.com") == expected
    assert await status(api, "/readyz", Host="pod.example.com") == 200


@pytest.mark.parametrize("origin", ["https://example.com", "null", "http://127.0.0.1:1", f"{APP}.example.org"])
async def test_a_foreign_page_can_neither_start_nor_relay_nor_preflight(agent, start_proxy, origin):
    page = (await start_proxy(agent, server={"cors_origins": [APP]})).using(Origin=origin)
    for reply in (
        await page.request("POST", "/v1/responses", data='{"input": "Why?"}'),
        await page.request("POST", "/oidc/v1/token"),
        await page.using(**PREFLIGHT).request("OPTIONS", "/v1/responses"),
    ):
        assert (await reply.json())["error_code"] == "origin_not_allowed" and reply.status == 403
        assert "Access-Control-Allow-Origin" not in reply.headers
    assert not agent.calls


async def test_the_proxys_own_page_is_let_in_also_behind_a_load_balancer(agent, start_proxy):
    api = await start_proxy(agent)
    assert await status(api, Origin=api.url) == 200
    assert await status(api, Origin=APP, X_Forwarded_Host="app.example.com") == 200


async def test_a_listed_origin_may_read_streams_errors_and_the_turns_id(simulator, start_proxy):
    page = (await start_proxy(simulator, server={"cors_origins": [f"{APP}/"]})).using(Origin=APP)
    preflight = await page.using(**PREFLIGHT).request("OPTIONS", "/v1/responses")
    assert preflight.status == 204 and preflight.headers["Access-Control-Allow-Headers"] == "authorization"
    assert "DELETE" in preflight.headers["Access-Control-Allow-Methods"]
    for reply in (preflight, (await page.stream()).response, await page.request("GET", "/v1/responses/resp_none")):
        assert reply.headers["Access-Control-Allow-Origin"] == APP and "Origin" in reply.headers.getall("Vary")
        assert "X-Longtask-Response-Id" in reply.headers["Access-Control-Expose-Headers"]
        assert "Access-Control-Allow-Credentials" not in reply.headers
