import re

import pytest

from tests.support.processes import ROOT, toml_of
from tests.support.receiver import SECRET


def test_the_routes_are_printed_and_nothing_is_created(run_command, tmp_path):
    ended = run_command("check", "--config", ROOT / "config.example.toml")
    assert ended.returncode == 0 and not list(tmp_path.iterdir())
    assert "supervisor: all but databricks-* -> https://example.cloud.databricks.com (long_task on" in ended.stdout


def test_every_mistake_is_listed_with_its_file_key_and_fix(run_command, tmp_path):
    (tmp_path / "a.toml").write_text('[server]\nhartbeat = 5\n[[routes]]\nupstream = "example.com"\nmode = "turn"')
    ended = run_command("check", "--config", "a.toml")
    assert ended.returncode == 2 and ended.stderr.splitlines() == [
        "Error: a.toml: server: unknown key 'hartbeat'; did you mean heartbeat?",
        "a.toml: routes[0].mode: Input should be 'turns' or 'relay'",
    ]


def test_the_examples_webhook_and_kinds_are_valid_but_only_with_a_good_secret(run_command, tmp_path):
    shown, _, rest = (ROOT / "config.example.toml").read_text().partition("#   [[webhooks]]")
    (tmp_path / "a.toml").write_text(
        re.sub("# (match|workspace) =", r"\1 =", shown) + "[[webhooks]]" + re.sub("(?m)^#   ", "", rest)
    )
    refused = run_command("check", "--config", "a.toml", HOOK_SECRET="hunter2")
    assert refused.returncode == 2 and "webhooks[0].secret_env" in refused.stderr and "hunter2" not in refused.stderr
    printed = run_command("check", "--config", "a.toml", HOOK_SECRET=SECRET).stdout
    assert re.findall(r"\((\w+) agent", printed) == ["background", "durable", "genie"]
    assert "reports: response.completed, longtask.waiting of background turns on supervisor" in printed


@pytest.mark.parametrize("command", ["check", "serve"])
@pytest.mark.parametrize(
    ("route", "setting"),
    [
        ({"upstream": "127.0.0.1:1", "match": "*", "credentials": "token", "token_env": "T"}, "auth.allow"),
        ({"upstream": "a-1.aws.databricksapps.com", "agent": "durable"}, "auth.workspace"),
    ],
)
def test_a_route_that_is_not_safe_for_its_callers_is_refused(run_command, tmp_path, command, route, setting):
    (tmp_path / "a.toml").write_text(toml_of({"routes": [route]}))
    # Were the route let through, the unknown variable would still keep the server from starting.
    ended = run_command(command, "--config", "a.toml", LONGTASK_AUTH_UNKNOWN="1")
    assert ended.returncode == 2 and setting in ended.stderr and "auth.identity" in ended.stderr


def test_long_task_is_shown_only_for_a_route_that_sends_it(run_command, tmp_path):
    kinds = [
        {"agent": "background"},
        {"agent": "background", "long_task": True},
        {"agent": "durable"},
        {"agent": "genie"},
    ]
    routes = [{"name": str(n), "match": str(n), "upstream": "example.com", **kind} for n, kind in enumerate(kinds)]
    (tmp_path / "a.toml").write_text(toml_of({"routes": routes}))
    assert re.findall(r"\((.*), credentials", run_command("check", "--config", "a.toml").stdout) == [
        "background agent",
        "background agent, long_task on",
        "durable agent",
        "genie agent",
    ]


def test_a_setting_that_a_kind_cannot_use_is_refused(run_command, tmp_path):
    unusable = {"background": ("on_time_limit", "leave"), "durable": ("endpoint", "a"), "genie": ("approvals", "hold")}
    routes = [{"upstream": "example.com", "agent": agent, key: value} for agent, (key, value) in unusable.items()]
    (tmp_path / "a.toml").write_text(toml_of({"routes": routes}))
    ended = run_command("check", "--config", "a.toml")
    assert ended.returncode == 2
    assert re.findall(r'agent = "(\w+)" has no use for (\w+)', ended.stderr) == [
        (a, k) for a, (k, _) in unusable.items()
    ]
