"""Approvals and questions for clients that show only text: asked in a message, and answered by the user's next one."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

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
from proxy.turn.history.repair import Edit

_BACKTICKS = re.compile("`+")


def prompt_for(asked: Sequence[Json]) -> str:
    """Apps send it back, and a reply counts only after these very words."""
    paragraphs = [_described(item) for item in asked]
    count = sum(type_of(item) == APPROVAL_REQUEST for item in asked)
    if count:
        them = "it" if count == 1 else f"all {count}"
        paragraphs.append(f"Reply `approve` to allow {them}, or `deny` to refuse.")
    if count < len(asked):
        paragraphs.append("Any other reply refuses, and is your answer." if count else "Reply with your answer.")
    return "\n\n".join(paragraphs)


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


def with_answers(
    turn_id: str, own: Sequence[Entry], earlier: Sequence[Entry], given: Iterable[Json], question_tools: Collection[str]
) -> tuple[list[Entry], list[Edit]]:
    """A new turn's entries, with each reply to a prompt made into what the agent waits for.

    `given` is the input as it came, since `own` no longer has the proxy's messages.
    """
    recent = with_revisions(earlier[_last_user_message(earlier) + 1 :])
    items = (*(entry.shown for entry in recent if entry.shown), *given)
    seen = {text_of(item).strip() for item in items if is_message(item, "assistant")}
    asked: dict[str, Entry] = {}
    for entry in recent:
        _note(asked, entry, question_tools)
    entries: list[Entry] = []
    edits: list[Edit] = []
    is_replayed = False
    newest = _last_user_message(own)
    for position, entry in enumerate(own):
        if not (entry.shown and is_message(entry.shown, "user")):
            is_replayed |= _note(asked, entry, question_tools)
            entries.append(entry)
            continue
        prompt = prompt_for([each.shown for each in asked.values() if each.shown])
        if asked and prompt in seen:
            if entries and entries[-1].shown and text_of(entries[-1].shown).strip() == prompt:
                edits.append(("own_item_dropped", string_at(entries.pop().shown or {}, "id")))
            # An old "approve" in a replayed history was acted on long ago, and must not run the tool again.
            may_grant = position == newest or not is_replayed
            entries += _replied(entry, list(asked.values()), may_grant, f"{turn_id}_{position}", edits)
        else:
            entries.append(entry)
        asked.clear()
    return entries, edits


def _last_user_message(entries: Sequence[Entry]) -> int:
    """One that the agent itself sent is not shown, and so is not the user's."""
    backwards = range(len(entries) - 1, -1, -1)
    return next((at for at in backwards if (shown := entries[at].shown) and is_message(shown, "user")), -1)


def _note(asked: dict[str, Entry], entry: Entry, question_tools: Collection[str]) -> bool:
    """Keep `asked` up to date, and say whether the entry asks something."""
    if not (item := entry.sent) or not entry.shown:
        return False
    kind = type_of(item)
    if kind == APPROVAL_REQUEST or (kind == CALL and string_at(item, "name") in question_tools):
        asked[call_key(entry.shown)] = entry
        return True
    if kind == APPROVAL_RESPONSE or result_kind(item) or approval_run_by(item):
        asked.pop(approval_run_by(entry.shown) or call_key(entry.shown), None)
    return False


def _replied(message: Entry, asked: list[Entry], may_grant: bool, owner_id: str, edits: list[Edit]) -> list[Entry]:
    """The message and the answers that it gives. The agent is sent it too, unless they say all that it says."""
    assert message.shown is not None
    text = text_of(message.shown)
    is_only_text = all("text" in part for part in message.shown["content"])
    has_approval = any(each.shown and type_of(each.shown) == APPROVAL_REQUEST for each in asked)
    word = text.strip().lower() if is_only_text and has_approval else ""
    is_verdict = word in ("approve", "deny")
    is_used_up = False
    answers = []
    for number, each in enumerate(asked):
        assert each.shown is not None and each.sent is not None
        keys = call_key(each.shown), call_key(each.sent) or call_key(each.shown)
        if type_of(each.shown) == APPROVAL_REQUEST and (may_grant or word != "approve"):
            shown, sent = (approval_response(key, word == "approve") for key in keys)
            edits.append(("answered_in_text" if is_verdict else "approval_denied", keys[1]))
        elif type_of(each.shown) == CALL and not is_verdict:
            shown, sent = (call_result(key, text) for key in keys)
            edits.append(("answered_in_text", keys[1]))
            is_used_up = is_only_text
        else:
            continue
        answers.append(Entry("answer", for_clients(shown, {"id": derived_id("ans", owner_id, number)}), sent))
    return [replace(message, sent=None), *answers] if is_verdict or is_used_up else [*answers, message]
