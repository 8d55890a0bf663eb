"""The lines that `doctor` prints."""

import textwrap
from typing import Literal, NamedTuple

import click

from proxy.upstream.redaction import Redactor

Mark = Literal["ok", "warn", "FAIL", "--"]

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red", "--": None}
_WIDTH = 120
_INDENT = 28
_MAX_TEXT = 280


class Finding(NamedTuple):
    mark: Mark
    topic: str
    text: str
    fix: str = ""


class Report:
    def __init__(self) -> None:
        self.failed = False
        self.redactor = Redactor()

    def add(self, *findings: Finding) -> None:
        for mark, topic, text, fix in findings:
            self.failed |= mark == "FAIL"
            lines = self._lines(text) + self._lines(fix and f"Fix: {fix}")
            label = click.style(f"{mark:<6}", fg=_COLOURS[mark]) + topic.ljust(_INDENT - 6)
            click.echo(label + f"\n{' ' * _INDENT}".join(lines))

    def _lines(self, text: str) -> list[str]:
        """An endpoint's words may be long, quote the token, or hold a terminal's control codes."""
        plain = "".join(char if char.isprintable() else " " for char in self.redactor.text(text))
        short = plain if len(plain) <= _MAX_TEXT else f"{plain[:_MAX_TEXT]}..."
        return textwrap.wrap(short, _WIDTH - _INDENT, break_on_hyphens=False)
