"""Writing other people's text to a terminal."""

import json
import re
from collections.abc import Sequence
from typing import Any

import click

# C0 but tab and line feed, DEL, C1, line separators, what changes the direction of text, and lone surrogates.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """Control characters are spelled out, so that the reader sees them and the terminal does not."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r", ""))


def one_line(value: Any, longest: int = 2000) -> str:
    """A line break would let a text pass for a line of ours."""
    text = harmless(re.sub(r"[\t\n]+", " ", "-" if value is None else str(value)))
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def note(text: str) -> None:
    """On standard error, so that a script's output holds only what it asked for."""
    click.secho(one_line(text), err=True, dim=True)


def print_json(value: Any) -> None:
    """One line of printable ASCII."""
    click.echo(json.dumps(value))


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    """A row is one line whatever the terminal's width, so that ids can be copied and lines searched."""
    # Imported here so that the other commands start quickly.
    from rich.cells import cell_len

    cells = [[one_line(each) for each in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        click.echo("  ".join(padded).rstrip())
