"""What a trial turn shows: whether it worked, and which assumptions about the Supervisor held."""

from collections.abc import Iterator

from proxy.agents import KINDS
from proxy.cli.diagnosis.report import Finding, Mark
from proxy.cli.diagnosis.tap import Seen
from proxy.cli.diagnosis.trial import Trial
from proxy.protocol.model.items import APPROVAL_REQUEST, type_of

# None if the turn did not show it.
_Verdict = tuple[Mark, str] | None

# So many events in one instant, after such a wait, were held back on the way.
_BURST_EVENTS = 20
_BURST_SECONDS = 0.1
_BURST_WAIT = 2
_FIXES = {
    "agent_access_denied": "use a token that has CAN QUERY on the endpoint and access to its sub-agents",
    "agent_credential_expired": "use a token that outlives the task, or give the route its own credential",
    "agent_unavailable": "check the endpoint's name and the address, and that the endpoint is running",
    "agent_protocol_error": "point upstream at a Responses endpoint that can stream",
    "agent_timeout": "shorten the slow step; if the agent's tools are safe to repeat, set recover = 1",
    "agent_connection_lost": "look for a time limit on a gateway or proxy between here and the agent",
    "turn_limit_reached": "raise max_segments or max_duration, unless the agent is in a loop",
    "agent_rate_limited": "try later, or raise retry_for",
}
_FIXES_ON_OTHER_KINDS = {
    **{code: _FIXES[code] for code in ("agent_credential_expired", "agent_unavailable", "agent_rate_limited")},
    "agent_access_denied": "use a token that may run this agent; an App takes only an OAuth token",
    "agent_request_rejected": "check that the route's agent names this server's kind",
    "agent_error": "look for the cause in the agent's own log",
}


def of_turn(trial: Trial) -> Iterator[Finding]:
    streams = [each for each in trial.segments if each.is_stream and each.events]
    if streams:
        yield _streaming(next((each for each in streams if not each.was_cut), streams[0]))
    if streams and trial.route.agent == "supervisor":
        yield _long_task(trial)
    if streams and KINDS[trial.route.agent].signs.log:
        yield _reattaching(trial)
    yield _outcome(trial)


def _reattaching(trial: Trial) -> Finding:
    topic = "Reattach"
    code = trial.failure and trial.failure["code"]
    if not any(each.was_cut for each in trial.segments):
        return Finding("--", topic, "not tried: the turn was over too soon for a cut")
    if code in ("agent_connection_lost", "agent_protocol_error"):
        fix = 'let GET requests through to the agent; if it keeps no log of its runs, set agent = "supervisor"'
        return Finding("FAIL", topic, "doctor cut the connection, and the run could not be read on", fix)
    if not trial.reattached:
        return Finding("--", topic, "not seen: the turn ended right after doctor's cut")
    return Finding("ok", topic, "doctor cut the connection, and the proxy read on from the agent's log")


def _streaming(first: Seen) -> Finding:
    text = (
        f"{first.events} events, the first after {first.first_event:.1f} s and the last after {first.last_event:.1f} s"
    )
    at_once = first.events >= _BURST_EVENTS and first.last_event - first.first_event < _BURST_SECONDS
    if at_once and first.first_event > _BURST_WAIT:
        return Finding("warn", "Streaming", text, "turn off buffering in whatever stands between here and the agent")
    return Finding("ok", "Streaming", text)


def _long_task(trial: Trial) -> Finding:
    if trial.route.long_task is False:
        return Finding("warn", "long_task", "the route turns it off, so a long task stops early", "long_task = true")
    if count := _accepted_follow_ups(trial.segments):
        key = trial.route.history_key
        return Finding("ok", "long_task", f"follow-ups accepted, with the history in {key}: {count}")
    if any(each.checkpoint for each in trial.segments):
        return Finding("--", "long_task", "a checkpoint came, but no follow-up to it was accepted")
    return Finding("--", "long_task", "accepted, but no checkpoint came; try a task of more than five minutes")


def _outcome(trial: Trial) -> Finding:
    failure = trial.failure
    if failure is None:
        asks = any(type_of(item) == APPROVAL_REQUEST for item in trial.response["output"])
        end = "ended asking for an approval, which doctor never gives" if asks else "completed"
        return Finding("ok", "Turn", f"{end}; segments: {trial.response['longtask']['segments']}")
    if failure["code"] == "cancelled":
        return Finding("--", "Turn", "stopped")
    code = failure["code"]
    detail = failure["detail"]
    mark: Mark = "warn" if code == "agent_output_limit_exceeded" else "FAIL"
    return Finding(mark, "Turn", f"{code}: {detail}", _fix(trial, code, detail))


def _fix(trial: Trial, code: str, detail: str) -> str:
    if trial.route.agent != "supervisor":
        return _FIXES_ON_OTHER_KINDS.get(code, "")
    if code != "agent_request_rejected":
        return _FIXES.get(code, "")
    if _accepted_follow_ups(trial.segments):
        return ""
    if trial.segments[-1].follows_checkpoint:
        other = "messages" if trial.route.history_key == "input" else "input"
        return f'the follow-up was refused; try history_key = "{other}" on the route'
    if "long_task" in detail or "databricks_options" in detail:
        return "this endpoint has no long tasks; set long_task = false on the route"
    return "check that this is a Responses agent's endpoint"


def _accepted_follow_ups(segments: list[Seen]) -> int:
    return sum(each.follows_checkpoint and each.is_stream for each in segments)


def of_open_points(segments: list[Seen]) -> Iterator[Finding]:
    for topic, judge in _OPEN_POINTS.items():
        mark, text = judge(segments) or ("--", "not seen")
        yield Finding(mark, topic, text)
    yield Finding("--", "Stop", "only the endpoint's trace shows whether the agent stops when its connection closes")


def _after_checkpoint(segments: list[Seen]) -> _Verdict:
    paused = [each for each in segments if each.checkpoint]
    if items := sum(each.items_after_checkpoint for each in paused):
        return "warn", f"did not hold: the agent went on, with more items ({items})"
    if paused:
        return "ok", f"held: no more items, only {', '.join(paused[0].after_checkpoint) or 'silence or a cut'}"
    return None


def _several_checkpoints(segments: list[Seen]) -> _Verdict:
    accepted = _accepted_follow_ups(segments)
    if accepted == 1 and segments[-1].follows_checkpoint and segments[-1].status == 400:
        return "warn", "did not hold: the second follow-up was refused"
    return ("ok", f"held: {accepted} in one task") if accepted >= 2 else None


def _steer(segments: list[Seen]) -> _Verdict:
    steered = [each for each in segments if each.carries_steer]
    if any(each.is_stream for each in steered):
        return "ok", "held: a user message after the checkpoint was accepted"
    # Only the same follow-up, accepted without the message, shows that the message was the cause.
    if any(each.status == 400 for each in steered) and _accepted_follow_ups(segments):
        return "warn", "did not hold: the message was refused, so such steers are handed back"
    return "--", "not seen; it needs --steer and a checkpoint"


def _approval(segments: list[Seen]) -> _Verdict:
    both = any(each.approval and each.checkpoint for each in segments)
    return ("ok", "seen: both came in one segment, and the approval is asked first") if both else None


def _error_shape(segments: list[Seen]) -> _Verdict:
    for each in reversed(segments):
        where = "an event" if each.is_stream else f"an HTTP {each.status} body"
        if each.error_keys:
            return "ok", f"held: understood {where} with the keys {', '.join(each.error_keys)}"
        if each.status >= 400:
            return "warn", f"did not hold: {where} has no known shape"
    return None


_OPEN_POINTS = {
    "After a checkpoint": _after_checkpoint,
    "Several checkpoints": _several_checkpoints,
    "Steer at checkpoint": _steer,
    "Approval, checkpoint": _approval,
    "Error shape": _error_shape,
}
