"""Turns and segments as text."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import click

from proxy.cli.turns.terminal import one_line, print_table
from proxy.protocol.wire.jsonio import Json

_LONGEST_NAME = 40
_LONGEST_QUOTE = 200


def print_list(turns: Sequence[Json]) -> None:
    heads = ("ID", "STATE", "OWNER", "ROUTE", "STARTED (UTC)", "TIME", "SEGMENTS", "TOKENS", "NOTE")
    print_table([heads, *map(_turn_row, turns)])


def print_usage(groups: Sequence[Json]) -> None:
    heads = [name.upper().replace("_", " ") for name in groups[0]]
    print_table([heads, *([one_line(str(each), _LONGEST_NAME) for each in group.values()] for group in groups)])


def print_turn(turn: Json, segments: Sequence[Json]) -> None:
    print_table([(label, value) for label, value in _facts(turn, segments) if value])
    click.echo()
    heads = "SEGMENT,REASON,STARTED (UTC),TIME,OUTCOME,STATUS,ATTEMPTS,STEPS,TOKENS,REQUEST ID,TRACE ID".split(",")
    print_table([heads, *map(_segment_row, segments)])


def state_of(turn: Json) -> str:
    remark = _remark(turn["longtask"])
    return f"{turn['longtask']['state']} ({remark})" if remark else str(turn["longtask"]["state"])


def _turn_row(turn: Json) -> Sequence[Any]:
    status = turn["longtask"]
    return (
        turn["id"],
        status["state"],
        one_line(status["owner"], _LONGEST_NAME),
        one_line(status["route"], _LONGEST_NAME),
        _moment(turn["created_at"]),
        _elapsed(turn["created_at"], status["ended_at"]),
        status["segments"],
        _tokens(turn["usage"]),
        _remark(status),
    )


def _segment_row(segment: Json) -> Sequence[Any]:
    return (
        segment["index"],
        segment["reason"],
        _moment(segment["started_at"]),
        _elapsed(segment["started_at"], segment["ended_at"]),
        *(segment[key] for key in ("outcome", "status", "attempts", "steps")),
        _tokens(segment["usage"]),
        segment["request_id"],
        segment["trace_id"],
    )


def _facts(turn: Json, segments: Sequence[Json]) -> Iterator[tuple[str, Any]]:
    status = turn["longtask"]
    yield "Turn", turn["id"]
    yield "State", state_of(turn)
    yield "Owner", status["owner"]
    yield "Route", status["route"]
    yield "Model", turn["model"]
    yield "Conversation", (turn["conversation"] or {}).get("id")
    yield "Started", f"{_moment(turn['created_at'])} UTC"
    yield "Time", _elapsed(turn["created_at"], status["ended_at"])
    yield "Tokens", _tokens(turn["usage"])
    if failure := status["failure"]:
        yield "Failure", failure["message"]
        yield "Detail", failure["detail"]
    yield "Agent", status["agent_stopped"] is False and "could not be stopped, and runs on"
    restarted = ", ".join(str(each["index"]) for each in segments if each["restarts"])
    yield "Agent restarted", restarted and f"in segment {restarted}, so its tools may have run twice"
    yield "Never returned", ", ".join(status["never_returned"])
    for asked in status["pending"]:
        if asked["answer"] is None:
            call = f"{asked['item'].get('name')} {asked['item'].get('arguments')}"
            yield asked["kind"].capitalize(), f"{asked['id']}: {one_line(call, _LONGEST_QUOTE)}"
    for steer in status["steering"]:
        yield "Steer", f"{steer['state']}: {one_line(steer['text'], _LONGEST_QUOTE)}"


def _remark(status: Json) -> str:
    if status["stopped_by"]:
        return f"by {one_line(status['stopped_by'], _LONGEST_NAME)}"
    if status["failure"] and status["state"] != "cancelled":
        return str(status["failure"]["code"])
    if status["stalled_since"]:
        return f"stalled for {_elapsed(status['stalled_since'], None)}"
    return f"for {status['waiting_for']}" if status["waiting_for"] else ""


def _moment(seconds: float | None) -> str | None:
    return None if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"


def _elapsed(start: float | None, end: float | None) -> str | None:
    if start is None:
        return None
    seconds = max(0, int((end or time.time()) - start))
    minutes = seconds // 60
    hours = seconds // 3600
    days = seconds // 86400
    if hours:
        return f"{days}d{hours % 24:02}h" if days else f"{hours}h{minutes % 60:02}m"
    return f"{minutes}m{seconds % 60:02}s" if minutes else f"{seconds}s"


def _tokens(usage: Json | None) -> str | None:
    counts = [(usage or {}).get(key) or 0 for key in ("input_tokens", "output_tokens")]
    return "{} in, {} out".format(*counts) if any(counts) else None
