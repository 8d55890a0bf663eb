"""Approvals and questions for clients that show only text: asked in a message, and answered once, by the next one."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Literal

from proxy.protocol.model.calls import result_kind
from proxy.protocol.model.ids import derived_id
from proxy.protocol.model.items import (
    APPROVAL_REQUEST,
    APPROVAL_RESPONSE,
    CALL,
    Entry,
    approval_response,
    approval_run_by,
    call_key,
    call_result,
    for_clients,
    is_message,
    string_at,
    text_of,
    type_of,
)
from proxy.protocol.model.revisions import with_revisions
from proxy.protocol.wire.jsonio import Json, as_text
from proxy.turn.history import decisions
from proxy.turn.history.likeness import is_instruction
from proxy.turn.history.repair import Edit
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn

Verdict = Literal["approve", "deny"]

_BACKTICKS = re.compile("`+")
_HOW_TO_REPLY = re.compile(r"Reply `approve` to allow (it|all [0-9]+), or `deny` to refuse\.")
_VERDICT = re.compile(r"(approve|deny)(?: ([0-9a-f]{8}))?")
_APPROVING_LINE = re.compile(r"^[ \t]*approve( [0-9a-f]{8})?[ \t\r]*$", re.MULTILINE)
# Open WebUI puts a chat's documents before each new message. They cannot pose as that, since it follows the last tag.
_DOCUMENTS = re.compile(r"\A### Task:\n.*\n</context>\n", re.DOTALL)
_PROMPT_END = re.compile(r" \(Request [0-9a-f]{8}\)\Z")
_PROMPT_ID = re.compile(r"ltp_(\w+)_prompt")


def asks(turn: Turn) -> bool:
    """For an ended turn."""
    return bool(turn.pending) and turn.request.options.approvals in ("auto", "text")


def prompt_for(turn: Turn) -> str:
    """Apps send it back. Its code tells it from another request for the same thing."""
    asked = [each.item for each in turn.pending]
    paragraphs = [_described(item) for item in asked]
    count = sum(type_of(item) == APPROVAL_REQUEST for item in asked)
    if count:
        them = "it" if count == 1 else f"all {count}"
        paragraphs.append(f"Reply `approve` to allow {them}, or `deny` to refuse.")
    if count and not turn.segments:
        # It asks again, so the last reply may have been the word inside other text.
        paragraphs.append(f"Nothing is decided yet. If your app adds text to yours, reply `approve {code_of(turn)}`.")
    if count < len(asked):
        paragraphs.append("Any other reply refuses, and is your answer." if count else "Reply with your answer.")
    return "\n\n".join(paragraphs) + f" (Request {code_of(turn)})"


def is_prompt(text: str) -> bool:
    return _PROMPT_END.search(text) is not None


def code_of(turn: Turn) -> str:
    return turn.id[-8:]


def _described(item: Json) -> str:
    arguments = as_text(item.get("arguments") or "{}")
    fence = _fence_for(arguments, 3)
    name = _as_code(string_at(item, "name"))
    server = string_at(item, "server_label")
    if type_of(item) == APPROVAL_REQUEST:
        opening = f"The agent asks to run {name}{f' on {_as_code(server)}' if server else ''} with these arguments:"
    else:
        opening = f"The agent has a question, through {name}:"
    return f"{opening}\n\n{fence}\n{arguments}\n{fence}"


def _as_code(name: str) -> str:
    shown = name if name and name.isprintable() else ascii(name)
    fence = _fence_for(shown, 1)
    pad = " " * ("`" in shown)
    return f"{fence}{pad}{shown}{pad}{fence}"


def _fence_for(text: str, least: int) -> str:
    """Longer than any run in the text, which therefore cannot end it and be read as Markdown."""
    return "`" * max(least, 1 + max(map(len, _BACKTICKS.findall(text)), default=0))


def require_no_verdict(turn: Turn, items: Sequence[Json]) -> None:
    """For a turn that answers no request. The agent would take the word for a new task."""
    if _ends_in_verdict(items):
        raise _not_found()
    if turn.conversation_id and not turn.request.store and items and verdict_in(items[-1])[0]:
        raise _not_found("With store: false it is in no conversation, so answer with previous_response_id.")


def _ends_in_verdict(items: Sequence[Json]) -> bool:
    """Whether the items end in `approve` or `deny` for a request in the agent's last message."""
    reply = next((item for item in reversed(items) if not is_instruction(item)), {})
    said = (text_of(item) for item in reversed(items) if is_message(item, "assistant"))
    return bool((verdict_in(reply)[0] or may_approve(reply)) and _HOW_TO_REPLY.search(next(filter(None, said), "")))


def _not_found(advice: str = "Ask the agent for it again.") -> RequestError:
    message = f"The request for approval cannot be found, so nothing was run. {advice}"
    return RequestError("pending_request_not_found", message)


def with_answers(
    turn: Turn, own: Sequence[Entry], earlier: Sequence[Entry], question_tools: Collection[str]
) -> tuple[Turn, list[Entry], list[Edit]]:
    """A new turn and its entries, with a reply to the last turn's prompt made into what the agent waits for."""
    recent = with_revisions(earlier[_last_user_message(earlier) + 1 :])
    last_said = next((entry.shown for entry in reversed(recent) if entry.kind != "input"), None)
    entries = list(own)
    edits: list[Edit] = []
    if not (prompt := _PROMPT_ID.fullmatch(string_at(last_said or {}, "id"))):
        return turn, entries, edits
    asker = f"resp_{prompt[1]}"
    at = next((at for at, entry in enumerate(own) if is_message(entry.shown or {}, "user")), len(own))
    asked = _unanswered([*recent, *own[:at]], question_tools)
    added = takewhile(lambda entry: entry.kind == "input", reversed(recent))
    made = decisions.made_in(entry.sent for entry in (*added, *own))
    if asked and at < len(own):
        has_approval = any(type_of(each.shown or {}) == APPROVAL_REQUEST for each in asked)
        word, code = verdict_in(own[at].shown or {}) if has_approval else (None, "")
        if not asker.endswith(code):
            raise _not_found()
        entries[at : at + 1] = replies = _replied(own[at], asked, word, turn.id, edits)
        made |= decisions.made_in(entry.shown for entry in replies if word)
    return replace(turn, answers=asker, decisions=made), entries, edits


def verdict_in(item: Json) -> tuple[Verdict | None, str]:
    """What a user's message says if it is nothing else, and the code that it names.

    An app may put any text before the user's. That cannot know a code, so a last line with one is enough.
    """
    before, _, line = _reply_in(item).rpartition("\n")
    found = _VERDICT.fullmatch(line.strip())
    if not found or (before and not found[2]):
        return None, ""
    return "approve" if found[1] == "approve" else "deny", found[2] or ""


def may_approve(item: Json) -> bool:
    """Whether a user's message has the word as a line. An app's template may have written the others, or that one."""
    return _APPROVING_LINE.search(_reply_in(item)) is not None


def _reply_in(item: Json) -> str:
    text = text_of(item) if is_message(item, "user") and _is_only_text(item) else ""
    return _DOCUMENTS.sub("", text).strip().lower()


def _is_only_text(message: Json) -> bool:
    content = message.get("content")
    return not isinstance(content, list) or all(isinstance(part, dict) and "text" in part for part in content)


def _last_user_message(entries: Sequence[Entry]) -> int:
    """One that the agent itself sent is not shown, and so is not the user's. An unclear reply counts for nothing."""
    for at in range(len(entries) - 1, -1, -1):
        entry = entries[at]
        gave_answers = any(each.kind == "answer" for each in entries[at + 1 : at + 2])
        if is_message(entry.shown or {}, "user") and (entry.sent or gave_answers):
            return at
    return -1


def _unanswered(entries: Sequence[Entry], question_tools: Collection[str]) -> list[Entry]:
    asked: dict[str, Entry] = {}
    for entry in entries:
        if not (item := entry.sent) or not entry.shown:
            continue
        kind = type_of(item)
        if kind == APPROVAL_REQUEST or (kind == CALL and string_at(item, "name") in question_tools):
            asked[call_key(entry.shown)] = entry
        elif kind == APPROVAL_RESPONSE or result_kind(item) or approval_run_by(item):
            asked.pop(approval_run_by(entry.shown) or call_key(entry.shown), None)
    return list(asked.values())


def _replied(message: Entry, asked: list[Entry], word: Verdict | None, turn_id: str, edits: list[Edit]) -> list[Entry]:
    """The message and the answers that it gives. The agent is sent it too, unless they say all that it says."""
    assert message.shown is not None
    is_used_up = word is not None
    answers = []
    for number, each in enumerate(asked):
        assert each.shown is not None and each.sent is not None
        keys = call_key(each.shown), call_key(each.sent) or call_key(each.shown)
        if type_of(each.shown) == APPROVAL_REQUEST:
            shown, sent = (approval_response(key, word == "approve") for key in keys)
            edits.append(("answered_in_text" if word else "approval_denied", keys[1]))
        elif not word:
            shown, sent = (call_result(key, text_of(message.shown)) for key in keys)
            edits.append(("answered_in_text", keys[1]))
            is_used_up = _is_only_text(message.shown)
        else:
            continue
        answers.append(Entry("answer", for_clients(shown, {"id": derived_id("ans", turn_id, f"t{number}")}), sent))
    return [replace(message, sent=None), *answers] if is_used_up else [*answers, message]
