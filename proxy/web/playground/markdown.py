"""Markdown that can neither run nor load anything."""

import re
import time
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token

CPU_SECONDS = 2.0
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


# Without references a footnote stays readable, and one long address cannot be repeated into gigabytes.
_PARSER = _Parser("js-default", {"html": False, "breaks": True, "maxNesting": 20}).disable("reference")
_PARSER.block.ruler.before("table", "clock", _watch_the_clock)
_PARSER.inline.ruler.before("text", "clock", _watch_the_clock)
for _name, _rule in {"image": _image, "link_open": _link, "th_open": _cell, "td_open": _cell}.items():
    _PARSER.add_render_rule(_name, _rule)


def to_html(texts: Sequence[str]) -> list[str | None]:
    """None for each text that there was no time for. The page shows those as they are."""
    env = {"deadline": time.thread_time() + CPU_SECONDS}
    rendered: list[str | None] = []
    for text in texts:
        try:
            rendered.append(_PARSER.render(text, env))
        except _OutOfTimeError:
            rendered.append(None)
    return rendered
