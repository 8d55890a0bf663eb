"""Takes the credentials that the proxy forwarded out of what an agent says back."""

import base64
import contextlib
import html
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote, unquote_plus

from proxy.protocol.model import dialect
from proxy.protocol.wire import jsonio
from proxy.upstream.headers import split_for_turn

MARK = "[redacted]"
# Shorter values are words and numbers that any text has. Clients also send placeholders such as "not-needed" as tokens.
MIN_LENGTH = 6
MIN_TOKEN_LENGTH = 16
# A caller chooses the values, so these bound what looking for them costs.
MAX_VALUES = 64
_MAX_ESCAPABLE = 64

_PLAIN_RUN = re.compile(r"[A-Za-z0-9_.-]+")
_ESCAPABLE = re.compile(r"([^A-Za-z0-9_.-])")
# Where an agent reports on the request, and not on the task.
_REPORT_KEYS = ("error", "incomplete_details", dialect.PLATFORM_OUTPUT)
# A header's value may happen to be one of the protocol's own words, or a name that ties events together.
_STRUCTURE_KEYS = ("type", "object", "status", "role", "id", "item_id", "call_id")
_WORK_KEYS = ("output", "item")


class _Secret:
    """One value, found as it is, URL-encoded, or escaped for JSON or HTML, even twice over."""

    def __init__(self, value: str, is_token: bool) -> None:
        self._value = value
        self.is_token = is_token
        # No encoding changes this part, so a text without it needs no closer look.
        self.clue = max(_PLAIN_RUN.findall(value), key=len, default="")
        self._pattern: re.Pattern[str] | None = None

    def taken_from(self, text: str) -> str:
        if self.clue not in text:
            return text
        if self.clue == self._value:
            return text.replace(self._value, MARK)
        if self._pattern is None:
            pieces = enumerate(_ESCAPABLE.split(self._value, _MAX_ESCAPABLE))
            self._pattern = re.compile("".join(_spellings(each) if at % 2 else re.escape(each) for at, each in pieces))
        return self._pattern.sub(MARK, text)


def _spellings(char: str) -> str:
    in_url = quote(char, safe="", errors="surrogateescape").replace("~", "%7E").replace("%", "%(?:25)?")
    units = char.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    in_json = "".join(rf"\\{{1,4}}u{unit}" for unit in units)
    in_html = f"&#{ord(char)};|&#x{ord(char):x};|{re.escape(html.escape(char))}"
    plain = "[ +]" if char == " " else re.escape(char)
    return rf"(?:(?i:{in_url}|{in_json}|{in_html})|\\{{0,3}}{plain})"


class Redactor:
    """Knows the values that went to one agent on a caller's behalf, and that may be secret."""

    def __init__(self, headers: Mapping[str, str] | None = None, url: str = "") -> None:
        self._secrets: dict[str, _Secret] = {}
        self._clues: tuple[bytes, ...] = ()
        self.tokens: tuple[str, ...] = ()
        if headers or url:
            self.learn(headers or {}, url)

    def learn(self, headers: Mapping[str, str], url: str) -> None:
        """Add one request's headers and query. Earlier values stay, because an agent may quote them later."""
        credential = split_for_turn(headers.items(), "")[1]
        found = dict.fromkeys(_query_values(url.partition("?")[2]), False)
        for name, header in credential.headers.items():
            for value in _header_values(name, header):
                is_token = name in credential.secrets and name != "cookie" and len(value) >= MIN_TOKEN_LENGTH
                found[value] = is_token or found.get(value, False)
        found |= {form: True for value in found if found[value] for form in _in_base64(value)}
        ranked = sorted((each for each in found if len(each) >= MIN_LENGTH), key=lambda each: (found[each], len(each)))
        secrets = {each: _Secret(each, found[each]) for each in reversed(ranked[-MAX_VALUES:])}
        earlier = [pair for pair in self._secrets.items() if pair[0] not in secrets]
        self._secrets = dict([*secrets.items(), *earlier][:MAX_VALUES])
        self._clues = tuple({each.clue.encode() for each in self._secrets.values()})
        self.tokens = tuple(value for value, each in self._secrets.items() if each.is_token)

    def text(self, text: str, *, tokens_only: bool = False) -> str:
        for secret in self._secrets.values():
            if secret.is_token or not tokens_only:
                text = secret.taken_from(text)
        return text

    def body(self, data: bytes) -> bytes:
        """The body of an error. JSON stays JSON, whichever of its words a value happens to be."""
        return self._payload(data, is_event=False)

    def event(self, payload: bytes) -> bytes:
        """One event of a stream. The agent's work loses only tokens: a custom header may be a name that it uses."""
        for clue in self._clues:
            if clue in payload:
                return self._payload(payload, is_event=True)
        return payload

    def _payload(self, data: bytes, is_event: bool) -> bytes:
        with contextlib.suppress(ValueError, RecursionError):
            said = jsonio.loads(data)
            clean = self._value(said, is_report=not (is_event and _is_work(said)))
            return data if clean == said else jsonio.dumps(clean)
        return self.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def _value(self, value: Any, is_report: bool) -> Any:
        if isinstance(value, str):
            return self.text(value, tokens_only=not is_report)
        if isinstance(value, list):
            return [self._value(each, is_report) for each in value]
        if isinstance(value, dict):
            clean = {
                self.text(key, tokens_only=True): self._value(each, _is_report(key, each, is_report))
                for key, each in value.items()
            }
            if clean.get("logprobs") and clean != value:
                # They spell the text beside them once more, in pieces and as bytes.
                clean["logprobs"] = [] if isinstance(clean["logprobs"], list) else None
            return clean
        return value


def _is_report(key: str, value: Any, within_report: bool) -> bool:
    if isinstance(value, str) and key in _STRUCTURE_KEYS:
        return False
    # A failed Response still lists the work that was done.
    is_work = key in _WORK_KEYS and not isinstance(value, str)
    return key in _REPORT_KEYS or (within_report and not is_work)


def _is_work(event: Any) -> bool:
    """Whether an event is an item, a part of one, or a Response that went well."""
    if not isinstance(event, dict) or dialect.error_in(event):
        return False
    return any(key in event for key in ("item", "item_id", "output_index", "delta", "response", "call_id", "content"))


def _in_base64(token: str) -> Iterator[str]:
    """What comes before it gives it one of three spellings. Their ends also depend on the text around it."""
    for data in (token.encode(errors="replace")[skipped:] for skipped in range(3)):
        yield base64.b64encode(data[: len(data) // 3 * 3]).decode()


def _header_values(name: str, header: str) -> Iterator[str]:
    if name == "cookie":
        for value in re.findall('="?([^;"]+)', header):
            yield from (value, unquote(value))
        return
    if name != "authorization":
        yield header
    # A header that was sent twice is joined by a comma, and a scheme such as Bearer comes before the secret.
    yield from (each.split()[-1] for each in header.split(",") if each.strip())


def _query_values(query: str) -> Iterator[str]:
    for pair in query.split("&"):
        value = pair.partition("=")[2] or pair
        yield from (value, unquote(value), unquote_plus(value))
