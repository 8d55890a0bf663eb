import html
import json
from urllib.parse import quote, quote_plus

import pytest

from proxy.upstream.redaction import Redactor

ODD = 's3/cr+3t "é" \\ &x=='
TOKEN = "dapi0123456789abcdef0123456789abcdef"
SPELLINGS = {
    "plain": str,
    "url": lambda text: quote(text, safe=""),
    "form": quote_plus,
    "lower-case url": lambda text: quote(text).lower(),
    "url twice": lambda text: quote(quote(text)),
    "json": lambda text: json.dumps(text)[1:-1],
    "json twice": lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    "php": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "dotnet": lambda text: json.dumps(text)[1:-1].replace("+", "\\u002B").replace("&", "\\u0026"),
    "html": html.escape,
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("sent", [({"x-company-pass": ODD}, ""), ({}, f"http://agent/?a=1&sig={quote_plus(ODD)}")])
def test_a_value_is_redacted_however_it_is_spelled(sent, spell):
    redactor, said = Redactor(*sent), f"<{spell(ODD)}> is wrong"
    assert redactor.text(said) == "<[redacted]> is wrong"
    assert redactor.body(said.encode()) == b"<[redacted]> is wrong"
    assert json.loads(redactor.event(json.dumps({"error": said}).encode())) == {"error": "<[redacted]> is wrong"}


@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": "Bearer s3cr3t=="},
        {"authorization": "bearer  s3cr3t=="},
        {"Authorization": "Basic s3cr3t=="},
        {"cookie": "a=1; session=s3cr3t=="},
        {"x-api-key": "s3cr3t=="},
        {"x-auth": "Token s3cr3t==, other"},
    ],
)
def test_a_quoted_secret_is_redacted_however_it_was_sent(headers):
    assert Redactor(headers).text("1 Bearer s3cr3t== is wrong") == "1 Bearer [redacted] is wrong"


def events_quoting(secret):
    item = {"type": "mcp_call", "id": "a", "error": f"no {secret}"}
    return [
        {"type": "error", "code": secret, "message": secret},
        {"type": "response.failed", "response": {"error": {"message": secret}, "metadata": {"seen": [secret]}}},
        {"type": "response.completed", "response": {"databricks_output": {"trace": {"headers": secret}}}},
        {"type": "response.output_item.done", "item": item},
        {"type": "agent.log", "line": secret},
        [secret],
    ]


@pytest.mark.parametrize("event", range(6))
def test_an_event_loses_a_value_wherever_it_reports_on_the_request(event):
    payload = json.dumps(events_quoting("acme-pass")[event]).encode()
    assert json.loads(Redactor({"x-pass": "acme-pass"}).event(payload)) == events_quoting("[redacted]")[event]


def test_the_agents_work_keeps_a_custom_value_and_a_placeholder_and_loses_a_token():
    redactor = Redactor({"x-tenant": "acme-corp", "x-mode": "failed", "x-api-key": "not-needed", "api-key": TOKEN})
    item = {"type": "function_call_output", "call_id": "c", "output": "acme-corp failed, not-needed"}
    for event in ({"item": item}, {"type": "response.failed", "response": {"status": "failed", "output": [item]}}):
        payload = json.dumps(event).encode()
        assert redactor.event(payload) is payload
    assert json.loads(redactor.event(json.dumps({"item": item | {"output": f"401 for {TOKEN}"}}).encode())) == {
        "item": item | {"output": "401 for [redacted]"}
    }


def test_a_token_is_found_among_any_number_of_values_and_after_it_was_replaced():
    redactor = Redactor({"authorization": f"Bearer {TOKEN}"}, "?" + "&".join(f"a={n:050}" for n in range(5000)))
    assert redactor.text(TOKEN) == "[redacted]"
    redactor.learn({"authorization": "Bearer a-newer-one"}, "")
    assert redactor.text(f"{TOKEN} a-newer-one") == "[redacted] [redacted]"


def test_the_logprobs_of_a_text_that_had_a_token_go_with_it():
    def part(text):
        pieces = [text[at : at + 4] for at in range(0, len(text), 4)]
        logprobs = [{"token": each, "bytes": list(each.encode())} for each in pieces]
        return {"type": "output_text", "text": text, "logprobs": logprobs}

    def screened(event):
        return json.loads(Redactor({"authorization": f"Bearer {TOKEN}"}).event(json.dumps(event).encode()))

    quoting = part(f"It is {TOKEN}")
    clean = {"type": "output_text", "text": "It is [redacted]", "logprobs": []}
    assert screened({"item": {"content": [quoting, part("So")]}}) == {"item": {"content": [clean, part("So")]}}
    assert screened(quoting | {"item_id": "m"}) == clean | {"item_id": "m"}
    assert screened({"delta": TOKEN, "logprobs": quoting["logprobs"]}) == {"delta": "[redacted]", "logprobs": []}
