"""What a change tells those who do not follow the turn, as types of webhook."""

from proxy.turn.model.record import Turn


def between(before: Turn, after: Turn) -> list[str]:
    if after.ended:
        return [] if before.ended else [f"response.{after.state}"]
    if after.waiting_for and after.waiting_for != before.waiting_for:
        return ["longtask.waiting"]
    return ["longtask.stalled"] if after.stalled_since and after.stalled_since != before.stalled_since else []
