"""The docs' examples run, and their reference says what the code does."""

import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from proxy.agents.interface import AGENT_RESTARTED
from proxy.protocol.model.events import HAND_OFF, ITEM_REVISED
from proxy.turn.model import failures
from proxy.turn.model.errors import STATUS_OF
from proxy.web.api import BASES, OPERATIONS
from proxy.web.openapi import document
from tests.support.manual import PAGES, blocks, listed, rows, section
from tests.support.ports import free_port
from tests.support.processes import ROOT, clean_environ

SOURCE = "".join(file.read_text() for file in (ROOT / "proxy").rglob("*.py") if "simulator" not in file.parts)
UNITS = {"KiB": 2**10, "MiB": 2**20}
# The constants behind the figures of each row of the table of limits in docs/api.md.
LIMITS = {
    "Request body or frame, unpacked": "fronts.parsing:MAX_BODY",
    "Time to send a body": "web.bodies:_BODY_TIMEOUT",
    "Header": "web.bodies:MAX_HEADER",
    "JSON nesting": "fronts.parsing:MAX_NESTING",
    "Items in `input`": "fronts.parsing:MAX_INPUT_ITEMS",
    "Pending steer": "turn.rules.steering:MAX_PENDING_BYTES",
    "Steers in a turn": "turn.rules.steering:MAX_STEERS",
    "Queued turns in a conversation": "turn.rules.queue:MAX_QUEUED",
    "Segments in a row with no work": "turn.machine.next_step:LOOP_LENGTH",
    "A turn's events": "turn.machine.outcomes:MAX_TURN_BYTES",
    "Connecting to the agent": "upstream.client:CONNECT_TIMEOUT",
    "One event of the agent's": "protocol.wire.sse:MAX_EVENT_BYTES",
    "Its nesting": "protocol.stitch.segment:MAX_NESTING",
    "Open items": "protocol.stitch.matching:MAX_OPEN_ITEMS",
    "Later items that finish before an item": "protocol.stitch.order:MAX_OVERTAKEN",
    "Parts of an item": "protocol.model.parts:MAX_PARTS",
    "A reader that takes nothing": "web.live:_LONGEST_CONGESTION",
    "A page of a list": "store.paging:PAGE_BYTES",
    "JSON objects and arrays": "fronts.parsing:MAX_CONTAINERS",
    "Items named by `item_reference`": "store.entries:MAX_REFERENCED_BYTES",
    "Stored history": "store.entries:MAX_HISTORY_ITEMS store.entries:MAX_HISTORY_BYTES",
    "A call to the playground's renderer": "web.playground.rendering:MAX_TEXTS web.playground.rendering:MAX_CHARACTERS",
    "Fields of the agent's own Response": "protocol.model.agent_response:MAX_RESPONSE_BYTES",
    "A failure's `detail`": "turn.model.failures:MAX_DETAIL",
    "A socket's lanes": "web.websocket.connection:MAX_LANES",
    "A socket's queue": "web.websocket.connection:MAX_QUEUED web.websocket.connection:MAX_QUEUED_BYTES",
    "A socket's remembered responses": "web.websocket.past:MAX_REMEMBERED",
    "A socket's age": "web.websocket.connection:LIFETIME",
    "A webhook's answer": "runtime.hooks.receivers:ANSWER_TIMEOUT",
    "Attempts at once, to one receiver": "runtime.hooks.lane:AT_ONCE",
    "Unsent hooks, for one receiver": "runtime.hooks.sender:MAX_BACKLOG runtime.hooks.sender:GIVE_UP_AFTER",
    "A webhook's `metadata`": "runtime.hooks.events:MAX_METADATA_BYTES",
}


def run(command, **how):
    ran = subprocess.run(command, capture_output=True, text=True, **how)
    assert ran.returncode == 0, ran.stdout[-1000:] + ran.stderr
    return ran.stdout


def run_example(servers, name, language, pace=0):
    (code,) = [each for each in blocks(name, language) if "PROXY" in each]
    proxy = servers.proxy(servers.simulator(pace=pace).url)
    command = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}[language]
    return run([*command, code], env=clean_environ(PROXY=proxy.url))


@pytest.mark.parametrize("installs", [False, pytest.param(True, marks=[pytest.mark.soak, pytest.mark.timeout(600)])])
def test_the_quick_start(servers, tmp_path, installs):
    install, check, serve, *rest = blocks("quickstart", "sh")
    port, workspace = free_port(), servers.simulator("--token", "your-token=ann").url
    # What a person does between two steps, and after a failed one.
    wait = "until grep -q listening banner; do kill -0 $!; sleep 0.1; done\n"
    steps = [
        install * installs,
        check,
        f"{{ {serve}}} > banner\ntrap 'kill $! 2> /dev/null || true' EXIT\n",
        wait,
        *rest,
    ]
    script = "".join(steps).replace("https://example.cloud.databricks.com", workspace).replace("8080", str(port))
    environ = clean_environ(LONGTASK_PORT=str(port))
    if installs:
        shutil.copytree(ROOT / "proxy", tmp_path / "proxy")
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, tmp_path)
        environ.pop("PYTHONPATH", None)
    environ["PATH"] = f"{Path(sys.executable).parent}:{environ['PATH']}"
    output = run(["bash", "-euc", script + "wait $!"], env=environ, cwd=tmp_path)
    assert "belongs to ann" in output and "All figures are simulated" in output
    assert output.endswith("Requests to the agent: 3\n") and (tmp_path / "longtask.db").exists()


def test_the_example_of_a_turn(servers, missing):
    if not shutil.which("curl"):
        missing("curl is not installed: apt-get install curl")
    output = run_example(servers, "turns", "sh", pace=0.1)
    assert re.findall(r'data: {"type":"response\.(completed|incomplete|failed)"', output) == ["incomplete", "completed"]
    assert '"event":"steer_returned"' in output


def test_the_example_of_a_run(servers, missing):
    if not shutil.which("curl"):
        missing("curl is not installed: apt-get install curl")
    last = run_example(servers, "ag-ui", "sh").strip().splitlines()[-1]
    assert last.startswith('data: {"type":"RUN_FINISHED"') and "All figures are simulated" in last


@pytest.mark.parametrize(("name", "answers"), [("approvals", 1), ("conversations", 2), ("clients", 1), ("mcp", 1)])
@pytest.mark.soak
def test_the_python_examples(servers, name, answers):
    assert run_example(servers, name, "python").count("All figures are simulated") == answers


@pytest.mark.soak
def test_the_example_of_a_socket(servers):
    output = run_example(servers, "api", "python", pace=0.1)
    assert 'You added: "Leave out Europe"' in output and "All figures are simulated" in output


def test_the_api_page_has_exactly_the_calls():
    calls = section("api", "Calls")
    served = {(each.method, re.sub(r"{(\w+)}", lambda name: name[1].upper(), each.path)) for each in OPERATIONS}
    assert set(re.findall(r"`(GET|POST|DELETE) (/[\w/-]+)`", calls)) == served
    assert all(f"`{base or '/'}`" in calls for base in BASES)


def test_the_api_page_has_every_field():
    text = section("api", "The `longtask` object")
    assert [
        name for name in document()["components"]["schemas"]["Status"]["properties"] if f"`{name}`" not in text
    ] == []


def test_the_stream_page_has_exactly_the_notices():
    of_steers = {f"steer_{state}" for state in ("pending", "withdrawn", "read", "returned")}
    named = {*re.findall(r'notice\(\s*"(\w+)"', SOURCE), *of_steers, "reattached", AGENT_RESTARTED, ITEM_REVISED}
    named.add(HAND_OFF)
    assert set(listed(section("stream", "Notices"))) == named


def test_the_operations_page_has_exactly_the_log_events():
    logged = set(re.findall(r'(?:log|logger|\))\.(?:info|warning|error|exception)\(\s*"(\w+)"', SOURCE))
    documented = set(re.findall(r"`([\w*]+)`", section("operations", "Logs").partition("\n- ")[2]))
    assert {re.sub(r"\w+_crashed", "*_crashed", event) for event in logged} == documented


def test_every_change_to_the_history_is_listed():
    kinds = set(re.findall(r'edits\.append\(\("(\w+)"', SOURCE))
    others = {"left_out", "not_taken", "history_recognised", "history_ambiguous", "approval_not_run", "session_lost"}
    others |= {"history_cut", "needless_result_dropped"}
    assert set(listed(section("conversations", "Changes to the history"))) == kinds | others


def test_the_failures_page_has_exactly_the_blocks():
    _, broken, to_change, to_continue = section("failures", "Failure blocks").split("\nThese ")
    documented = dict.fromkeys(listed(broken), ("failed", "error", "resend"))
    documented |= dict.fromkeys(listed(to_change), ("failed", "warning", None))
    documented |= {row[0].strip("`"): (row[1], row[2], "continue") for row in rows(to_continue)}
    for code, *kind in re.findall(r"`(\w+)` is `(\w+)`, with the severity `(\w+)` and the action `(\w+)`", to_continue):
        documented[code] = tuple(kind)
    assert documented == {code: (kind.state, kind.severity, kind.action) for code, kind in failures.TABLE.items()}


def test_the_failures_page_has_exactly_the_errors():
    lines = re.findall(r"^- (\d{3}) ([^:]+):", section("failures", "Errors"), re.MULTILINE)
    assert {code: int(status) for status, codes in lines for code in re.findall(r"\w+", codes)} == STATUS_OF


def test_the_limits_are_those_of_the_code():
    def figures(cell):
        found = re.findall(r"(\d[\d,]*) ?(\w*)", cell)
        return [int(number.replace(",", "")) * UNITS.get(unit, 1) for number, unit in found]

    documented = {row[0]: figures(row[1]) for row in rows(section("api", "Limits")) if figures(row[1])}
    actual = {row: [pkgutil.resolve_name(f"proxy.{each}") for each in names.split()] for row, names in LIMITS.items()}
    schemas = document()["components"]["schemas"]
    metadata = schemas["UpdateConversation"]["properties"]["metadata"]["anyOf"][0]
    lengths = [metadata[part]["maxLength"] for part in ("propertyNames", "additionalProperties")]
    actual["A conversation's `metadata`"] = [metadata["maxProperties"], *lengths]
    actual["Items added to a conversation at once"] = [schemas["AddItems"]["properties"]["items"]["maxItems"]]
    assert documented == actual


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_links_lead_somewhere(file):
    assert file.name == "README.md" or f"(docs/{file.name})" in PAGES[0].read_text()
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", file.read_text()):
        linked = file.parent / target if target else file
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
