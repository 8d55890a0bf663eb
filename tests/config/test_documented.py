"""The example file and the docs' tables, against the settings themselves."""

import re
import tomllib

import pytest

from proxy.cli import main
from proxy.config.loading import load
from proxy.config.settings import Auth, Limits, Route, Server, Settings, Store
from tests.support.processes import ROOT

EXAMPLE = ROOT / "config.example.toml"
SECTIONS = {"[server]": Server, "[store]": Store, "[auth]": Auth, "[limits]": Limits, "[[routes]]": Route}


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def defaults(section):
    fields = SECTIONS[section].model_fields.items()
    return {field.alias or name: None if field.is_required() else field.default for name, field in fields}


def test_the_example_holds_the_defaults():
    assert load(EXAMPLE, {}) == Settings(routes=[{"upstream": "https://example.cloud.databricks.com"}])


@pytest.mark.parametrize("section", SECTIONS)
def test_the_example_shows_every_setting(section):
    text = EXAMPLE.read_text().partition(f"\n{section}")[2].partition("\n[")[0]
    assert set(re.findall(r"^(?:# )?(\w+) = ", text, re.MULTILINE)) == set(defaults(section))


@pytest.mark.parametrize("section", SECTIONS)
def test_the_docs_list_every_setting_with_its_default(section):
    text = page("configuration").partition(f"\n## `{section}`")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| (?:`(.+?)`|none|required) \|", text, re.MULTILINE)
    assert {key: tomllib.loads(f"x = {value}")["x"] if value else None for key, value in rows} == defaults(section)


@pytest.mark.parametrize("name", ["serve", "demo", "check", "doctor"])
def test_the_docs_list_every_flag(name):
    (row,) = re.findall(rf"^\| `{name}\b.*?`", page("configuration"), re.MULTILINE)
    assert set(re.findall(r"--[\w-]+", row)) == {option.opts[0] for option in main.commands[name].params}


@pytest.mark.parametrize("name", ["configuration", "security"])
def test_the_docs_examples_are_valid(name):
    examples = re.findall(r"```toml\n(.*?)```", page(name), re.DOTALL)
    assert [Settings.model_validate(tomllib.loads(each)) for each in examples]
