"""Holds what each user saw against what the store kept and what the agent did."""

import traceback
from collections import Counter
from dataclasses import dataclass, field

from tests.support.well_formed import TERMINAL, assert_well_formed

PROMISES = (
    "turns without an end",
    "tools run twice",
    "finished items lost",
    "accepted steers lost",
    "events repeated",
    "events skipped or changed",
    "malformed streams",
    "ends that differ",
    "requests that the agent refused",
    "tracebacks",
)


@dataclass
class Audit:
    broken: dict = field(default_factory=lambda: {promise: [] for promise in PROMISES})
    ends: Counter = field(default_factory=Counter)
    counts: Counter = field(default_factory=Counter)

    @property
    def violations(self):
        return {promise: cases for promise, cases in self.broken.items() if cases}


async def audit(users, fleet, simulator):
    found = Audit()
    found.broken["tracebacks"] = fleet.crashes
    records = await simulator.get("/simulator/tasks")
    api = fleet.serving[0]
    for user in users:
        if not (user.events and user.events[-1]["type"] in TERMINAL):
            found.broken["turns without an end"].append((user.task, user.turn_id))
            continue
        log = await (await api.resume(user.turn_id)).rest()
        response = await api.turn(user.turn_id)
        # A turn can die between its mark and its first request.
        record = records.get(user.task, {"tool_runs": {}, "refusals": [], "user_messages": []})
        for promise, case in _breaches(user, log, response, record):
            found.broken[promise].append((user.task, user.turn_id, case))
        found.ends[(response["longtask"]["failure"] or {"code": "completed"})["code"]] += 1
        found.counts.update(
            {
                "events read": len(user.events),
                "connections": user.connections,
                "finished items": len(_finished_items(user.events)),
                "tool runs": sum(record["tool_runs"].values()),
                "accepted steers": len(user.accepted_steers),
                "Stops": int(user.stopped_as is not None),
            }
        )
    found.counts.update("taken by force" if line["forced"] else "taken up" for line in fleet.logged("turn_taken"))
    return found


def _finished_items(events):
    return [event["item"] for event in events if event["type"] == "response.output_item.done"]


def _breaches(user, log, response, record):
    yield from (("tools run twice", step) for step, runs in record["tool_runs"].items() if runs > 1)
    yield from (("requests that the agent refused", reason) for reason in record["refusals"])
    yield from (
        ("finished items lost", item) for item in _finished_items(user.events) if item not in response["output"]
    )

    numbers = Counter(event["sequence_number"] for event in user.events)
    yield from (("events repeated", number) for number, times in numbers.items() if times > 1)
    if user.stopped_as != "cancelled" or log[-1]["sequence_number"] in numbers:
        # Else the store was slow and a Stop ended the stream ahead of it, with its own numbers and times.
        seen = {event["sequence_number"]: event for event in user.events}
        for event in log[:-1]:
            if seen.get(event["sequence_number"]) != event:
                yield "events skipped or changed", event
    for events in (user.events, log):
        try:
            assert_well_formed(events, gaps=True)
        except AssertionError as error:
            yield "malformed streams", "".join(traceback.format_exception(error, limit=-1))

    ends = {user.events[-1]["response"]["status"], log[-1]["response"]["status"], response["status"], user.stopped_as}
    if len(ends - {None}) > 1:
        yield "ends that differ", ends

    for text in user.accepted_steers:
        states = [
            steer["state"] for steer in response["longtask"]["steering"] for _ in range(steer["text"].count(text))
        ]
        sent = sum(message.count(text) for message in record["user_messages"])
        # A steer is also returned when nobody knows whether its segment reached the agent.
        if (states, sent) not in ((["read"], 1), (["withdrawn"], 0), (["returned"], 0), (["returned"], 1)):
            yield "accepted steers lost", (text, states, sent)
