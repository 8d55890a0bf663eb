import re

from tests.support.processes import ROOT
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
        shown.replace('# match = "mas-*"', 'match = "mas-*"') + "[[webhooks]]" + re.sub("(?m)^#   ", "", rest)
    )
    refused = run_command("check", "--config", "a.toml", HOOK_SECRET="hunter2")
    assert refused.returncode == 2 and "webhooks[0].secret_env" in refused.stderr and "hunter2" not in refused.stderr
    printed = run_command("check", "--config", "a.toml", HOOK_SECRET=SECRET).stdout
    assert re.findall(r"\((\w+) agent", printed) == ["background", "durable", "genie"]
    assert "reports: response.completed, longtask.waiting of background turns on supervisor" in printed
