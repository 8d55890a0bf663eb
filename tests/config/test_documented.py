"""The example file and the docs' lists, against the settings themselves."""

import re
import tomllib

import pytest

from proxy.config.kinds import UNUSABLE
from proxy.config.loading import load
from proxy.config.route import Overrides, Route
from proxy.config.settings import Auth, Limits, Server, Settings, Store, Webhook
from tests.support import manual
from tests.support.processes import ROOT

EXAMPLE = ROOT / "config.example.toml"
TABLES = {
    "[server]": Server,
    "[store]": Store,
    "[auth]": Auth,
    "[limits]": Limits,
    "[[routes]]": Route,
    "[[webhooks]]": Webhook,
}


def defaults(section):
    fields = TABLES[section].model_fields.items()
    return {field.alias or name: None if field.is_required() else field.default for name, field in fields}


def test_the_example_holds_the_defaults():
    assert load(EXAMPLE, {}) == Settings(routes=[{"upstream": "https://example.cloud.databricks.com"}])


@pytest.mark.parametrize("section", TABLES)
def test_the_example_explains_every_setting_with_its_default(section):
    text = re.sub(r"(?m)^#   ", "", EXAMPLE.read_text()).partition(f"\n{section}")[2].partition("\n[")[0]
    # Each key stands under its comment, and may itself be commented out.
    shown = tomllib.loads("\n".join(re.findall(r"^# .*\n(?:# )?(\w+ = .*)", text, re.MULTILINE)))
    assert shown.keys() == defaults(section).keys()
    assert {key: None if defaults(section)[key] is None else value for key, value in shown.items()} == defaults(section)


def test_the_docs_compare_every_kind_of_agent():
    table = manual.page("agents").partition("\n## ")[0]
    assert [row[0].strip('`"') for row in manual.rows(table)] == list(UNUSABLE)


def test_the_docs_say_which_keys_a_request_may_override():
    entries = manual.listed(manual.section("configuration", "Keys that a request may override"))
    assert set(entries) == set(Overrides.model_fields)


@pytest.mark.parametrize("name", [file.stem for file in manual.PAGES if "```toml" in file.read_text()])
def test_the_docs_examples_are_valid(name):
    for example in manual.blocks(name, "toml"):
        Settings.model_validate(
            {"routes": [{"upstream": "https://example.cloud.databricks.com"}]} | tomllib.loads(example)
        )
