"""What the end of a connection says about the agent's run."""

from proxy.turn.model.inputs import SegmentEnded
from proxy.turn.model.run import Abilities


def run_goes_on(agent: Abilities, end: SegmentEnded, may_be_running: bool, has_more_log: bool) -> bool:
    """Whether only the connection is lost. `has_more_log`: the run is named, and its last event has not come."""
    if end.how == "stream_ended":
        return agent.reattaches and has_more_log
    # Whatever stands before the agent may have failed after passing the request on.
    was_passed_on = agent.knows_repeats and end.status in (502, 504)
    return end.how in ("status", "busy", "not_sent", "not_signed_in") and (may_be_running or was_passed_on)


def lingers(agent: Abilities, is_sent: bool, is_named: bool) -> bool:
    """A run that has no name yet cannot be cancelled, so its connection is kept to learn the name from."""
    return agent.can_cancel and is_sent and not is_named
