"""What stays the same of an item when an app stores it and sends it back."""

import contextlib
import json
import re
from collections.abc import Sequence

from proxy.protocol.model import hosted
from proxy.protocol.model.calls import call_kind
from proxy.protocol.model.chat_content import links_of, words_of
from proxy.protocol.model.ids import OWN_PREFIX
from proxy.protocol.model.items import CALL, RESULT, call_key, is_message, string_at, type_of, without_spaces
from proxy.protocol.wire.jsonio import Json, as_text
from proxy.turn.history import resending
from proxy.turn.history.repair import is_own_call
from proxy.turn.model.failures import SENTENCES

_SPACE = re.compile(r"\s*")
_LINK = re.compile(r"-\[(?:\\.|[^\\\[\]])*+\]\([^()]*+\)")
# Some front ends fold the reasoning that they were shown into the text.
_THOUGHTS = re.compile(r'<think>.*?(?:</think>|\Z)|<details type="reasoning".*?(?:</details>|\Z)', re.DOTALL)
# Only one form of a turn has its hand-offs as text.
_MARKER = re.compile(r"<name>[^<>]{0,200}</name>")
_PACKED_SENTENCES = sorted(map(without_spaces, SENTENCES))


def is_instruction(item: Json) -> bool:
    return is_message(item, "system") or is_message(item, "developer")


def is_passed_over(item: Json) -> bool:
    """Apps keep or drop these as they please. A reference that is left names an item of the proxy's."""
    return type_of(item) == "reasoning" or resending.is_reference(item) or _is_own_step(item)


def _is_own_step(item: Json) -> bool:
    return is_own_call(item) or (hosted.is_hosted(item) and string_at(item, "id").startswith(OWN_PREFIX))


def essence(item: Json) -> tuple[str, ...]:
    """What an item says. For a message, that is its role, its words and each of its files."""
    if type_of(item) != "message":
        kind = call_kind(item)
        payload = _without_layout(item.get(kind.payload if kind else "arguments"))
        said = item.get("name"), payload, item.get("output"), item.get("approve")
        return type_of(item), call_key(item), *(as_text(each) if each else "" for each in said)
    content = item.get("content")
    parts = content if isinstance(content, list) else ()
    files = (part for part in parts if isinstance(part, dict) and "text" not in part and "refusal" not in part)
    role = string_at(item, "role") or "assistant"
    return role, words_of(item).strip(), *(json.dumps(part, sort_keys=True) for part in files)


def _without_layout(arguments: object) -> object:
    """Frameworks parse a call's arguments, and write them anew when they send it back."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(arguments, str):
            return json.dumps(parsed, sort_keys=True) if (parsed := json.loads(arguments)) != {} else ""
    return arguments


def has_steps(stored: Sequence[Json], replayed: Sequence[Json]) -> bool:
    """Whether each step that came back, in either form, is a stored one."""
    steps = [item for item in replayed if type_of(item) != "message" and not is_passed_over(item)]
    if not steps:
        return True
    known = {essence(item) for item in stored if type_of(item) != "message"}
    # An approval has its result's call id, but no replayed call stands for it.
    tools = [item for item in stored if type_of(item) in (CALL, RESULT)]
    # Clients take off the one or the other.
    named = {name: item for item in reversed(tools) for name in (call_key(item), string_at(item, "id")) if name}
    outputs = {as_text(item.get("output")) for item in stored if type_of(item) == RESULT}
    # The AI SDK adds a result of its own, that it has no such tool, beside the agent's.
    settled = {call_key(item) for item in steps if type_of(item) == RESULT and essence(item) in known}
    return all(
        hosted.stands_for(item, named.get(call_key(item) or string_at(item, "id"), {}), outputs)
        if hosted.is_hosted(item)
        else essence(item) in known or (type_of(item) == RESULT and call_key(item) in settled)
        for item in steps
    )


def text_in(items: Sequence[Json]) -> str:
    said = (words_of(item) for item in items if is_message(item, "assistant"))
    return "\n".join(_MARKER.sub("", _THOUGHTS.sub("", words)) for words in said)


def packed_text(items: Sequence[Json]) -> str:
    """The agent's words, without what apps lay out or drop as they please."""
    packed = _LINK.sub("", without_spaces(text_in(items)))
    for sentence in _PACKED_SENTENCES:
        packed = packed.replace(sentence, "")
    return packed


def is_replay_of(answer: Sequence[Json], output: Sequence[Json]) -> bool:
    """Whether the answer has each message in turn, word for word. Links and a failure's sentence may be missing."""
    text = text_in(answer)
    position = _after_space(text, 0)
    for message in (item for item in output if is_message(item, "assistant")):
        words = text_in([message]).strip()
        for piece, is_needed in ((words, words not in SENTENCES), (links_of(message), False)):
            if text.startswith(piece, position):
                position = _after_space(text, position + len(piece))
            elif is_needed:
                return False
    return position == len(text) and has_steps(output, answer)


def _after_space(text: str, position: int) -> int:
    found = _SPACE.match(text, position)
    return found.end() if found else position
