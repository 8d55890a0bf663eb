"""The example file and the docs' lists, against the settings themselves."""

import re
import tomllib

import pytest

from proxy.cli import main
from proxy.config.kinds import UNUSABLE
from proxy.config.loading import load
from proxy.config.route import Overrides, Route
from proxy.config.settings import Auth, Limits, Server, Settings, Store, Webhook
from tests.support import manual
from tests.support.processes import ROOT

EXAMPLE = ROOT / "config.example.toml"
SECTIONS = {"[server]": Server, "[store]": Store, "[auth]": Auth, "[limits]": Limits, "[[routes]]": Route}
TABLES = SECTIONS | {"[[webhooks]]": Webhook}


def defaults(section):
    fields = TABLES[section].model_fields.items()
    return {field.alias or name: None if field.is_required() else field.default for name, field in fields}


def test_the_example_holds_the_defaults():
    assert load(EXAMPLE, {}) == Settings(routes=[{"upstream": "https://example.cloud.databricks.com"}])


@pytest.mark.parametrize("section", SECTIONS)
def test_the_example_shows_every_setting(section):
    text = EXAMPLE.read_text().partition(f"\n{section}")[2].partition("\n[")[0]
    assert set(re.findall(r"^(?:# )?(\w+) = ", text, re.MULTILINE)) == set(defaults(section))


def test_the_example_shows_every_key_of_a_webhook():
    text = EXAMPLE.read_text().partition("[[webhooks]]")[2].partition("\n\n")[0]
    assert set(re.findall(r"^# +(\w+) = ", text, re.MULTILINE)) == set(Webhook.model_fields)


@pytest.mark.parametrize("section", TABLES)
def test_the_docs_list_every_setting_with_its_default(section):
    entries = manual.listed(manual.section("configuration", f"`{section}`"))
    documented = dict(tomllib.loads(each).popitem() if " = " in each else (each, None) for each in entries)
    assert documented == defaults(section)


def test_the_docs_compare_every_kind_of_agent():
    table = manual.page("agents").partition("\n## ")[0]
    assert [row[0].strip('`"') for row in manual.rows(table)] == list(UNUSABLE)


def test_the_docs_say_which_keys_a_request_may_override():
    entries = manual.listed(
        manual.page("configuration").partition("### Keys that a request may override")[2].split("\n#")[0]
    )
    assert {each.split()[0] for each in entries} == set(Overrides.model_fields)


@pytest.mark.parametrize("name", ["serve", "demo", "check", "doctor"])
def test_the_docs_list_every_flag(name):
    (usage,) = re.findall(rf"^- `{name}\b.*?`", manual.section("configuration", "Commands"), re.MULTILINE)
    assert set(re.findall(r"--[\w-]+", usage)) == {option.opts[0] for option in main.commands[name].params}


@pytest.mark.parametrize("name", [file.stem for file in manual.PAGES if "```toml" in file.read_text()])
def test_the_docs_examples_are_valid(name):
    for example in manual.blocks(name, "toml"):
        Settings.model_validate(
            {"routes": [{"upstream": "https://example.cloud.databricks.com"}]} | tomllib.loads(example)
        )
