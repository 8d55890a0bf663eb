"""A turn's output as the `content` of a Chat message. Clients send this text back, and it is recognised by it."""

import re
from collections.abc import Iterable
from urllib.parse import quote

from proxy.protocol.model.items import is_message, string_at
from proxy.protocol.wire.jsonio import Json

BLANK_LINE = "\n\n"
_MARKUP = re.compile(r"[\\`*_\[\]<>]")


def content_of(output: Iterable[Json]) -> str:
    messages = (item for item in output if is_message(item, "assistant"))
    return BLANK_LINE.join(text for item in messages for text in (words_of(item), links_of(item)) if text)


def words_of(message: Json) -> str:
    return "".join(string_at(part, "text") or string_at(part, "refusal") for part in _parts(message)).lstrip()


def refusal_of(output: Iterable[Json]) -> str | None:
    messages = (item for item in output if is_message(item, "assistant"))
    return "".join(string_at(part, "refusal") for item in messages for part in _parts(item)) or None


def links_of(message: Json) -> str:
    """Its citations, once each. They follow the words, which are streamed before any citation of them is known."""
    return "\n".join(_link(title, url) for url, title in _titles_in(message).items())


def annotations_of(output: Iterable[Json], content: str) -> list[Json]:
    """Each spans its link in the content."""
    annotations = []
    end = 0
    for item in (item for item in output if is_message(item, "assistant")):
        for url, title in _titles_in(item).items():
            link = _link(title, url)
            start = content.index(link, end)
            end = start + len(link)
            citation = {"start_index": start, "end_index": end, "title": title, "url": url}
            annotations.append({"type": "url_citation", "url_citation": citation})
    return annotations


def _titles_in(message: Json) -> dict[str, str]:
    titles: dict[str, str] = {}
    for part in _parts(message):
        annotations = part.get("annotations")
        for each in annotations if isinstance(annotations, list) else ():
            if isinstance(each, dict) and (url := string_at(each, "url")).lower().startswith(("http://", "https://")):
                titles.setdefault(url, string_at(each, "title").strip() or url)
    return titles


def _link(title: str, url: str) -> str:
    label = _MARKUP.sub(r"\\\g<0>", " ".join(title.split()))
    return f"- [{label}]({quote(url, safe='%/:?#@!$&*+,;=', errors='replace')})"


def _parts(message: Json) -> list[Json]:
    content = message.get("content")
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else [{"text": content}]
