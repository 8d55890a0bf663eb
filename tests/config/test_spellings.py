import pytest

from proxy.config import spellings
from proxy.config.route import Route
from proxy.config.settings import Settings

HOST = "adb-12.3.azuredatabricks.net"


@pytest.mark.parametrize(
    "pasted",
    [
        HOST,
        f"https://{HOST}/",
        f" HTTPS://{HOST.upper()}\n",
        f"https://{HOST}:443",
        f"{HOST}?o=123",
        f"https://{HOST}/?o=123#setting/account",
        f"https://{HOST}/serving-endpoints",
        f"{HOST}/serving-endpoints/?o=123",
    ],
)
def test_a_workspace_may_be_pasted_as_people_have_it(pasted):
    route = Route(upstream=pasted)
    assert route.upstream == f"https://{HOST}" and route.is_workspace and route.on_databricks


@pytest.mark.parametrize(
    ("pasted", "meant"),
    [
        ("localhost:8081", "http://localhost:8081"),
        ("[::1]:8081/", "http://[::1]:8081"),
        ("http://my_agent:80/invocations/", "http://my_agent/invocations"),
        ("a.com/serving-endpoints/Mas/invocations?o=1", "https://a.com/serving-endpoints/Mas/invocations"),
        ("a.com/responses?api-version=2&o=1&flag=", "https://a.com/responses?api-version=2&flag="),
        ("a.com/é/a%20b", "https://a.com/%C3%A9/a%20b"),
    ],
)
def test_other_upstreams(pasted, meant):
    assert spellings.upstream_url(pasted) == meant == spellings.upstream_url(meant)


@pytest.mark.parametrize(
    "pasted",
    [
        *"ftp://a.com http:/a.com https//a.com https:a.com https://https://a.com https:// a..com /responses".split(),
        *"a.com:0 a.com:99999 a.com:x ann@a.com <workspace-url> ${DATABRICKS_HOST} 'a.com' a.com,b.com".split(),
        *("", "a .com", "a.com\u200b", "https://[::1"),
    ],
)
def test_what_is_no_address_is_refused(pasted):
    with pytest.raises(ValueError, match=r"write|port|IPv6"):
        spellings.upstream_url(pasted)


def test_origins_and_hosts_are_spelled_as_browsers_send_them():
    assert spellings.origin("HTTPS://App.example.com:443/") == "https://app.example.com"
    assert spellings.origin("http://localhost:3000") == "http://localhost:3000"
    assert {spellings.host_name(each) for each in ("A.com", "a.com:8443", "https://a.com/")} == {"a.com"}


@pytest.mark.parametrize(
    ("upstream", "asked"),
    [("a.cloud.databricks.com", True), (HOST, True), ("notdatabricks.com", False), ("a.databricks.com.b.org", False)],
)
def test_auto_identity_asks_only_databricks_hosts(upstream, asked):
    assert Settings(routes=[{"upstream": upstream}]).asked_workspaces == [(f"https://{upstream}", None)] * asked
