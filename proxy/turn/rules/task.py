"""Which question a turn works on. Continue and Resend take that one up, whatever has been asked since."""

from collections.abc import Sequence

from proxy.protocol.model.items import Entry, is_message, text_of
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.record import Turn
from proxy.turn.rules import follow_up

_NAMING = "\n\nThe task is not the latest request, but the earlier one that begins:\n\n"
_MAX_QUOTED = 1000


def question_of(entries: Sequence[Entry]) -> Json | None:
    """The message that the newest of these turns works on, file references and all."""
    named: str | None = None
    for entry in reversed(entries):
        if not (entry.sent and is_message(entry.sent, "user")):
            continue
        text = text_of(entry.sent)
        if entry.kind == "continue" and named is None and _NAMING in text:
            named = text.partition(_NAMING)[2]
        elif entry.kind == "input" and named in (None, text[:_MAX_QUOTED]):
            return {key: value for key, value in entry.sent.items() if key != "id"}
    return None


def continue_text(old: Turn, overtaken: Json | None) -> str:
    """What Continue says. `overtaken` is the old turn's question, if other turns have come since."""
    text = follow_up.go_on_text(old.failure)
    if "approval_not_run" in old.edits:
        text += " What I had just approved did not run, because the task ended first."
    return text + _NAMING + text_of(overtaken)[:_MAX_QUOTED] if overtaken else text
