"""Markdown that can neither run nor load anything."""

import re
import time
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.renderer import RendererHTML
from markdown_it.rules_block.table import escapedSplit
from markdown_it.token import Token

CPU_SECONDS = 2.0
# A list takes two of these levels.
MAX_NESTING = 64
_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)


class _OutOfTimeError(Exception):
    pass


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return _LINK.match(url) is not None


def _watch_the_clock(state: Any, *_: Any) -> bool:
    """A rule that matches nothing. A few kilobytes of sparse tables can otherwise take minutes."""
    if time.thread_time() > state.env["deadline"]:
        raise _OutOfTimeError
    return False


def _image(renderer: RendererHTML, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return escapeHtml(f"![{tokens[index].content}]({tokens[index].attrs['src']})")


def _link(renderer: RendererHTML, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    tokens[index].attrs |= {"target": "_blank", "rel": "noopener noreferrer"}
    return renderer.renderToken(tokens, index, *rest)


def _cell(renderer: RendererHTML, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    """The page's policy forbids `style` attributes."""
    if style := tokens[index].attrs.pop("style", None):
        tokens[index].attrs["class"] = str(style).removeprefix("text-align:")
    return renderer.renderToken(tokens, index, *rest)


def _list_item(renderer: RendererHTML, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    """An item keeps the number that it was written with. A list of nothing but ones is counted, as its writer means."""
    if tokens[index].info not in ("", "1"):
        tokens[index].attrs["value"] = tokens[index].info
    return renderer.renderToken(tokens, index, *rest)


# Without references a footnote stays readable, and one long address cannot be repeated into gigabytes.
_PARSER = _Parser("js-default", {"html": False, "breaks": True, "maxNesting": MAX_NESTING}).disable("reference")
_PARSER.block.ruler.before("table", "clock", _watch_the_clock)
_PARSER.inline.ruler.before("text", "clock", _watch_the_clock)
_RULES = {"image": _image, "link_open": _link, "th_open": _cell, "td_open": _cell, "list_item_open": _list_item}
for _name, _rule in _RULES.items():
    _PARSER.add_render_rule(_name, _rule)


def _loses_text(text: str, tokens: Sequence[Token]) -> bool:
    """The parser drops all that follows its deepest level, and the cells that a row has beyond its table's head."""
    lines = re.split(r"\r\n?|\n", text)
    columns = 0
    for token in tokens:
        if token.level >= MAX_NESTING - 1:
            return True
        if token.type == "table_open":
            columns = 0
        elif token.type == "th_open":
            columns += 1
        elif token.type == "tr_open" and token.map and columns:
            cells = escapedSplit(lines[token.map[0]].lstrip("> \t").removeprefix("|"))
            if any(cell.strip() for cell in cells[columns:]):
                return True
    return False


def _html(text: str, env: dict[str, Any]) -> str | None:
    try:
        tokens = _PARSER.parse(text, env)
    except _OutOfTimeError:
        return None
    return None if _loses_text(text, tokens) else str(_PARSER.renderer.render(tokens, _PARSER.options, env))


def to_html(texts: Sequence[str]) -> list[str | None]:
    """None for each text that there was no time for, or that would not come out whole. The page shows those plain."""
    env = {"deadline": time.thread_time() + CPU_SECONDS}
    return [_html(text, env) for text in texts]
