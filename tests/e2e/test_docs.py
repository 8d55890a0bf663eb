"""The docs' examples run, and their tables say what the code does."""

import re
import shutil
import subprocess
import sys

import pytest

from proxy.turn import failures
from proxy.turn.errors import STATUS_OF
from proxy.web.api import UNDER_EACH_BASE
from proxy.web.openapi import document
from tests.support.processes import ROOT, clean_environ

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def rows(text):
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]


def run_example(servers, language, command, pace):
    (code,) = re.findall(rf"```{language}\n(.*?)```", page("api.md"), re.DOTALL)
    proxy = servers.proxy(servers.simulator(pace=pace).url)
    ran = subprocess.run([*command, code], env=clean_environ(PROXY=proxy.url), capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-1000:] + ran.stderr
    return ran.stdout


def test_the_curl_examples(servers, missing):
    if not shutil.which("curl"):
        missing("curl is not installed: apt-get install curl")
    output = run_example(servers, "sh", ["bash", "-euc"], pace=0.2)
    ends = re.findall(r'data: {"type":"response\.(completed|incomplete|failed)"', output)
    assert ends == ["completed", "incomplete", "completed"]
    assert '"event":"steer_returned"' in output


def test_the_python_example(servers):
    output = run_example(servers, "python", [sys.executable, "-c"], pace=0)
    assert "status: completed" in output and "mcp_approval_response" in output


def test_the_api_page_has_every_call_field_and_notice():
    text = page("api.md")
    for operation in UNDER_EACH_BASE:
        path = re.sub(r"{(\w+)}", lambda name: name[1].upper(), operation.path)
        assert f"`{operation.method} {path}`" in text
    source = "".join(file.read_text() for file in (ROOT / "proxy").rglob("*.py"))
    for name in (*document()["components"]["schemas"]["Status"]["properties"], *re.findall(r'notice\("(\w+)"', source)):
        assert f"`{name}`" in text


def test_the_failures_page_has_every_block_and_error():
    table = rows(page("failures.md"))
    blocks = {row[0]: tuple(row[1:4]) for row in table if (len(row) == 5 and "_" in row[0]) or row[0] == "cancelled"}
    assert blocks == {code: (row.state, row.severity, row.action or "none") for code, row in failures.TABLE.items()}
    errors = {code: int(row[0]) for row in table if row[0].isdigit() for code in re.findall(r"\w+", row[1])}
    assert errors == STATUS_OF


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_links_lead_somewhere(file):
    assert file.name == "README.md" or f"(docs/{file.name})" in PAGES[0].read_text()
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", file.read_text()):
        linked = file.parent / target if target else file
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
