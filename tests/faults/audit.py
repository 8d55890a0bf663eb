"""Holds what each user saw against what the store kept, what the agent did and what the receiver of webhooks got."""

import asyncio
import contextlib
import re
import traceback
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.support import wire
from tests.support.well_formed import TERMINAL, assert_well_formed

PROMISES = (
    "turns without an end",
    "turns lost",
    "turns that failed without a cause",
    "reattaching turns that broke off",
    "segments run twice",
    "tools run twice",
    "words doubled or missed",
    "finished items lost",
    "accepted steers lost",
    "events repeated",
    "events skipped or changed",
    "malformed streams",
    "ends that differ",
    "ends that no webhook told",
    "requests that the agent refused",
    "replies that no client expects",
    "tracebacks",
)
# A known limit, which is counted apart where a fault explains it.
# A background server gives a run's name in its first event, and would take the same request again for a new run.
UNNAMED = "broke off before the agent had named its run"
_BROKEN_OFF = ("proxy_interrupted", "agent_connection_lost")
_CITATION = re.compile(r"^- \[.*\]\(.*\)$", re.MULTILINE)
# A turn can die between its mark and its first request.
_NEVER_ASKED = {"tool_runs": {}, "refusals": [], "user_messages": [], "runs": 0, "said": 0}
# A turn whose user never learned its id ends when its lease has run out and nobody has followed it for a while.
_ORPHANS_END_WITHIN = 90
_HOOKS_COME_WITHIN = 90


@dataclass
class _Ended:
    """What is kept of a turn until the run is over."""

    user: object
    status: str
    end: str
    news: dict
    said: int


class Audit:
    """Owns the findings. Each turn is looked at as it ends, so that a run of any length keeps no events."""

    def __init__(self):
        self.broken = {promise: [] for promise in PROMISES}
        self.counts = Counter()
        self._ended = []
        self._records = {}

    @property
    def ends(self):
        return Counter(turn.end for turn in self._ended)

    def ends_on(self, agent):
        return Counter(turn.end for turn in self._ended if turn.user.plan.agent == agent)

    @property
    def violations(self):
        return {promise: cases for promise, cases in self.broken.items() if cases}

    def note(self, promise, user, *case):
        self.broken[promise].append((user.task, user.plan.agent, user.plan.protocol, user.turn_id, *case))

    async def check_turn(self, user):
        if not (user.events and user.events[-1]["type"] in TERMINAL):
            self.note("turns without an end", user)
            return
        log, response = user.events, user.events[-1]["response"]
        if user.plan.rereads or user.connections > 1 or response["status"] != "completed":
            log, response = await user.stored()
        news = response["longtask"]
        end = news["failure"]["code"] if news["failure"] else "completed"
        if end in _BROKEN_OFF and user.plan.agent in ("background", "genie") and not _is_named(log, news["segments"]):
            end = UNNAMED
        elif end in _BROKEN_OFF and user.plan.reattaches:
            self.note("reattaching turns that broke off", user, news["failure"])
        elif not _may_end_so(user, end):
            self.note("turns that failed without a cause", user, news["failure"])
        for promise, case in _breaches_in_stream(user, log, response):
            self.note(promise, user, case)
        self.counts.update(
            {
                f"turns over {user.plan.protocol}": 1,
                "events read": len(user.events),
                "connections": user.connections,
                "finished items": len(_finished_items(user.events)),
                "reattachments": len(wire.notices(log, "reattached")),
                "accepted steers": len(user.accepted_steers),
                "Stops": int(user.stopped_as is not None),
            }
        )
        said = wire.characters_said(response["output"], log)
        self._ended.append(_Ended(user, response["status"], end, news, said))
        user.events, user.seen = [], None

    async def copy_records(self, simulator):
        self._records |= await simulator.get("/simulator/tasks")

    async def check_agent(self, simulator):
        """Comes last, because work may be repeated after its turn has ended."""
        await self.copy_records(simulator)
        for turn in self._ended:
            record = self._records.get(turn.user.task, _NEVER_ASKED)
            self.counts["tool runs"] += sum(record["tool_runs"].values())
            for promise, case in _breaches_at_agent(turn, record):
                self.note(promise, turn.user, case)

    def check_logs(self, fleet):
        self.broken["tracebacks"] = fleet.crashes
        self.counts.update("taken by force" if line["forced"] else "taken up" for line in fleet.logged("turn_taken"))

    def check_causes(self, fleet, strikes):
        """An instance that is merely busy, as with a hostile neighbour, is no reason for a turn to break off."""
        holders, started = defaultdict(set), {line["turn"] for line in fleet.logged("turn_started")}
        for replica in fleet.ever_started:
            for line in replica.logged():
                if line["event"] in ("turn_started", "turn_taken"):
                    holders[line["turn"]].add(replica)
        for turn in self._ended:
            user = turn.user
            if turn.end == "proxy_interrupted" or (turn.end == UNNAMED and not user.agent_was_cut):
                until = user.ended_at
                struck = {each.replica for each in strikes if each.began_at < until and each.ended_at > user.began_at}
                # An instance can die before it has logged the turn's start.
                if not (struck & holders[user.turn_id] if user.turn_id in started else struck):
                    self.note("turns that failed without a cause", user, turn.end)

    async def check_store(self, api):
        """Every turn is still there with the same end, and those that nobody followed have one too."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ORPHANS_END_WITHIN):
                while (await api.get("/v1/responses?status=in_progress&summary=true&limit=1"))["data"]:
                    await asyncio.sleep(0.5)
        stored, after = {}, ""
        while page := (await api.get(f"/v1/responses?summary=true&limit=100{after}"))["data"]:
            stored |= {each["id"]: each["status"] for each in page}
            after = f"&after={page[-1]['id']}"
        self.broken["turns without an end"] += [key for key in stored if stored[key] == "in_progress"]
        for turn in self._ended:
            status = stored.pop(turn.user.turn_id, None)
            if status != turn.status:
                self.note("ends that differ" if status else "turns lost", turn.user, (turn.status, status))
        self.counts["turns whose user never learned the id"] = len(stored)

    async def check_webhooks(self, receiver):
        """A hook may come twice, but only under one id."""
        due = [turn for turn in self._ended if turn.user.plan.background]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HOOKS_COME_WITHIN):
                while not receiver.ends.keys() >= {turn.user.turn_id for turn in due}:
                    await asyncio.sleep(0.5)
        told = defaultdict(list)
        for event in receiver.events.values():
            if event["type"].startswith("response."):
                told[event["data"]["id"]].append(event["type"])
        for turn in due:
            if (types := told[turn.user.turn_id]) != [f"response.{turn.status}"]:
                self.note("ends that differ" if types else "ends that no webhook told", turn.user, types)
        self.counts["ends told by webhook"] = sum(bool(told[turn.user.turn_id]) for turn in due)


async def audit(users, fleet, simulator):
    """For a few users, once they have all finished."""
    found = Audit()
    for user in users:
        await found.check_turn(user)
    await found.check_agent(simulator)
    found.check_logs(fleet)
    return found


def _may_end_so(user, end):
    asked_for = {"cancelled": user.stopped_as == "cancelled", "agent_connection_lost": user.agent_was_cut}
    return end in ("completed", "proxy_interrupted") or asked_for.get(end, False)


def _is_named(log, segment):
    return any(event.get("agent_run", {}).get("segment") == segment for event in log)


def _finished_items(events):
    return [event["item"] for event in events if event["type"] == "response.output_item.done"]


def _squeezed(texts):
    return "".join("".join(texts).split())


def _breaches_in_stream(user, log, response):
    read = user.events
    # A message's phase may be known only after its last event.
    kept = [*response["output"], *({key: item[key] for key in item.keys() - {"phase"}} for item in response["output"])]
    yield from (("finished items lost", item) for item in _finished_items(read) if item not in kept)
    numbers = Counter(event["sequence_number"] for event in read)
    yield from (("events repeated", number) for number, times in numbers.items() if times > 1)
    seen = {event["sequence_number"]: event for event in read}
    for event in log[:-1]:
        if seen.get(event["sequence_number"]) != event:
            yield "events skipped or changed", event
    for events in (read, log):
        try:
            assert_well_formed(events, gaps=True)
        except AssertionError as error:
            yield "malformed streams", "".join(traceback.format_exception(error, limit=-1))
        yield from (("words doubled or missed", case) for case in _messages_unlike_their_deltas(events))

    ends = {user.events[-1]["response"]["status"], log[-1]["response"]["status"], response["status"], user.stopped_as}
    if len(ends - {None}) > 1:
        yield "ends that differ", ends
    if user.seen:
        yield from _breaches_over_other_protocol(user, log, response)


def _messages_unlike_their_deltas(events):
    streamed = defaultdict(list)
    for event in events:
        if event["type"] == "response.output_text.delta":
            streamed[event["item_id"]].append(event["delta"])
    for item in _finished_items(events):
        if item["id"] in streamed:
            read, text = "".join(streamed[item["id"]]), wire.text_of(item)
            # Of a message that broke off, a reader may have more than the store.
            if read != text and not (item["status"] == "incomplete" and read.startswith(text)):
                yield read, text


def _breaches_over_other_protocol(user, log, response):
    seen, failure = user.seen, response["longtask"]["failure"]
    if seen.ending not in (None, "stream_interrupted", failure["code"] if failure else "completed"):
        yield "ends that differ", (seen.ending, failure)
    if user.plan.protocol == "mcp":
        if seen.text != response["longtask"]["answer"]:
            yield "words doubled or missed", (seen.text, response["longtask"]["answer"])
    elif not failure:
        messages = wire.texts(response["output"])
        if user.plan.protocol == "ag-ui":
            messages = [text for text in messages if not text.startswith("<name>")]
        whole = _squeezed(wire.streamed_text(log) if user.plan.protocol == "websocket" else messages)
        read = _squeezed(_CITATION.sub("", seen.text))
        if read != (whole if seen.ending == "completed" else whole[: len(read)]):
            yield "words doubled or missed", (read, whole)


def _breaches_at_agent(turn, record):
    yield from (("tools run twice", step) for step, runs in record["tool_runs"].items() if runs > 1)
    yield from (("requests that the agent refused", reason) for reason in record["refusals"])
    if record["runs"] > turn.news["segments"]:
        yield "segments run twice", (record["runs"], turn.news["segments"])
    if turn.end == "completed" and turn.said != record["said"]:
        yield "words doubled or missed", f"the agent said {record['said']} characters, and the turn has {turn.said}"
    for text in turn.user.accepted_steers:
        states = [steer["state"] for steer in turn.news["steering"] for _ in range(steer["text"].count(text))]
        sent = sum(message.count(text) for message in record["user_messages"])
        # A steer is also returned when nobody knows whether its segment reached the agent.
        if (states, sent) not in ((["read"], 1), (["withdrawn"], 0), (["returned"], 0), (["returned"], 1)):
            yield "accepted steers lost", (text, states, sent)
