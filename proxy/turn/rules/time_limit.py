"""The Supervisor's plain-text question at its time limit, which would otherwise pass for its answer."""

import re

from proxy.protocol.model.items import is_message, text_of
from proxy.protocol.stitch.segment import SegmentReport
from proxy.turn.model.run import Run

ANSWER = "continue"
# The question's full wording is not public. It is known to be short, and to have these phrases.
_OPENING = 600
_LIMIT = "reached the time limit"
_CHOICES = ("wrap up", "continue")
# An operator's pattern sees no more, so that a long answer cannot make it slow.
_LONGEST_SEARCHED = 10_000


def is_asked(run: Run, report: SegmentReport) -> bool:
    """Whether the segment's last item is that question, and the proxy is to answer it."""
    if not (run.agent.asks_at_time_limit and report.item_count) or report.checkpoint or report.unanswered:
        return False
    if not (run.items and is_message(run.items[-1], "assistant")):
        return False
    text = text_of(run.items[-1])
    if pattern := run.limits.time_limit_pattern:
        return re.search(pattern, text[:_LONGEST_SEARCHED]) is not None
    opening = " ".join(text[:_OPENING].lower().split())
    # A long text is an answer that mentions the limit, unless it opens by offering both choices.
    offers = any if len(text) <= _OPENING else all
    return _LIMIT in opening and offers(choice in opening for choice in _CHOICES)
