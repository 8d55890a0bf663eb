"""Reads the manual, for the tests that hold it to the code."""

import re

from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def section(name, heading):
    return page(name).split(f"\n## {heading}\n")[1].partition("\n## ")[0]


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def rows(text):
    """The cells of a table, without its head."""
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")][2:]


def listed(text):
    """What a list defines: the code before each entry's colon."""
    heads = re.findall(r"^- ((?:`[^`]+`(?:, )?)+):", text, re.MULTILINE)
    return [name for head in heads for name in re.findall(r"`(.+?)`", head)]
