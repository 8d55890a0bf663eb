"""deploy/alerts.yml, under Prometheus' own tool and against the real metrics and manual."""

import json
import re
import shutil
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import scenario
from tests.support.processes import ROOT

RULES = ROOT / "deploy/alerts.yml"
NAMES = re.findall(r"- alert: (\w+)", RULES.read_text())

UP = 'up{job="longtask-proxy"}'
FAILED = 'longtask_turns_total{route="main",outcome="failed",code="agent_error"}'
INTERRUPTED = 'longtask_turns_total{route="main",outcome="failed",code="proxy_interrupted"}'
REFUSED = 'longtask_turns_total{route="main",outcome="refused",code="agent_rate_limited"}'
FULL, LIMITED = (
    f'longtask_starts_refused_total{{code="{code}"}}' for code in ("too_many_turns", "owner_limit_reached")
)
QUICK_COMMITS = 'longtask_store_seconds_bucket{le="0.5"}'
SENT, HOOKS_WAITING = 'longtask_hooks_sent_total{receiver="a"}', 'longtask_hooks_waiting{receiver="a"}'

# An hour and a half of a busy proxy with its usual mishaps, a sample a minute. `0+2x90` rises by 2 from 0, 90 times.
USUAL = {
    UP: "1x88 0 1",
    "longtask_store_up": "1x90",
    'longtask_turns_total{route="main",outcome="completed"}': "0+20x90",
    'longtask_segments_total{route="main"}': "0+60x90",
    'longtask_retries_total{route="main"}': "0+2x90",
    'longtask_turns_stalled{route="main"}': "0x85 1x4",
    'longtask_turns_waiting{instance="a"}': "30x90",
    'longtask_turns_waiting{instance="b"}': "30x90",
    'longtask_store_seconds_bucket{le="1.0"}': "0+100x90",
    'longtask_store_seconds_bucket{le="+Inf"}': "0+100x90",
    'longtask_hooks_failed_total{receiver="a"}': "0+1x90",
    'longtask_hooks_dropped_total{receiver="a"}': "0x90",
    QUICK_COMMITS: "0+99x90",
    FAILED: "0+1x90",
    INTERRUPTED: "0x90",
    REFUSED: "0x90",
    FULL: "0x90",
    LIMITED: "0x85 9x4",
    SENT: "0+5x90",
    HOOKS_WAITING: "1x90",
}
# The one alert that fires when these series differ from the usual.
CASES = [
    (None, {}),
    (None, {SENT: "0x90", HOOKS_WAITING: "0x90"}),
    ("LongtaskInstanceDown", {UP: "1x80 0x9"}),
    ("LongtaskInstanceDown", {UP: "1x70"}),
    ("LongtaskStoreDown", {"longtask_store_up": "1x88 0 0"}),
    ("LongtaskStoreSlow", {QUICK_COMMITS: "0+80x90"}),
    ("LongtaskTurnsFail", {FAILED: "0+3x90"}),
    ("LongtaskTurnsStall", {'longtask_turns_stalled{route="main"}': "1x90"}),
    ("LongtaskTurnsWait", {'longtask_turns_waiting{instance="a"}': "60x90"}),
    ("LongtaskAgentRefuses", {'longtask_retries_total{route="main"}': "0+20x90"}),
    ("LongtaskAgentRefuses", {REFUSED: "0+20x90"}),
    ("LongtaskInstanceFull", {FULL: "0x88 1 1"}),
    ("LongtaskOwnersLimited", {LIMITED: "0+1x90"}),
    ("LongtaskTurnsInterrupted", {INTERRUPTED: "0x85 1x4"}),
    ("LongtaskWebhooksFail", {SENT: "0x90"}),
    ("LongtaskWebhooksDropped", {'longtask_hooks_dropped_total{receiver="a"}': "0x85 1x4"}),
]


@pytest.fixture
def promtool(missing):
    if not shutil.which("promtool"):
        missing("promtool is not installed: apt-get install prometheus")

    def run(*arguments):
        ran = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr

    return run


def test_each_alert_fires_for_its_own_trouble_and_none_on_a_usual_day(promtool, tmp_path):
    def case(alert, changed):
        expected = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in (USUAL | changed).items()],
            "promql_expr_test": [{"expr": firing, "eval_time": "90m", "exp_samples": expected}],
        }

    assert {alert for alert, _ in CASES} == {None, *NAMES}
    (tmp_path / "cases.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case(*c) for c in CASES]}))
    promtool("check", "rules", RULES)
    promtool("test", "rules", tmp_path / "cases.yml")


def test_each_alert_names_a_section_of_the_manual():
    places = re.findall(r"manual: (\S+)#(\S+)", RULES.read_text())
    assert len(places) == len(NAMES)
    for page, anchor in places:
        headings = re.findall(r"^#+ (.+)", (ROOT / page).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


async def test_the_proxy_has_every_series_that_a_rule_reads(simulator, start_proxy):
    api = await start_proxy(simulator)
    await (await api.stream(**scenario("short"))).rest()
    families = list(text_string_to_metric_families(await (await api.request("GET", "/metrics")).text()))
    samples = [sample for family in families for sample in family.samples]
    # Without a receiver, the metrics of webhooks have no series yet.
    empty = {family.name for family in families if not family.samples}
    for name, selector in re.findall(r"(longtask_\w+)(\{.*?\})?", RULES.read_text()):
        labels = set(re.findall(r'(\w+)="(\w+)"', selector))
        has_series = any(each.name == name and labels <= each.labels.items() for each in samples)
        assert has_series or (not labels and name.removesuffix("_total") in empty), (name, selector)
