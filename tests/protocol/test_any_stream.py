"""For any stream over all of the SDK's types, however it is cut and spoiled, clients get what the agent meant."""

import random

import pytest

from proxy.protocol.model.output import Output
from tests.protocol import sdk, streams
from tests.protocol.streams import KINDS, SPOILED_ADDRESSES, SPOILED_VALUES, Agent
from tests.support import wire
from tests.support.stitched import Stitched

# The SDK warns when it copies an item of a type that it does not know.
pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")

# These end a turn in failure, and have tests of their own.
ENDINGS = {"error", "response.failed", "response.incomplete"}


def without_ids(items):
    return [{key: value for key, value in item.items() if key != "id"} for item in items]


def less_stranded_reasoning(items):
    """Reasoning leads to what a model makes, and not to what it is given."""
    kept = []
    for item in items:
        if item["type"] in (*streams.REPLIES, "additional_tools"):
            while kept and kept[-1]["type"] == "reasoning":
                kept.pop()
        kept.append(item)
    return kept


def played(rng, segments, form, **options):
    stitched = Stitched(events=form, **options)
    for number, events in enumerate(segments):
        ending = [wire.checkpoint(f"continue_{number}")] if number < len(segments) else []
        raw = b"".join(map(wire.frame, events + ending))
        cuts = [0, *sorted(rng.sample(range(len(raw)), 12)), len(raw)]
        stitched.play(*(raw[start:end] for start, end in zip(cuts, cuts[1:], strict=False)))  # noqa: RUF007
    return stitched.play({"type": "response.completed"})


def check(seed, addresses, values, kinds=None):
    rng = random.Random(f"{seed} {addresses} {values}")
    agent, meant, segments = Agent(rng, addresses, values), [], [[]]
    kinds = kinds or [*rng.sample(KINDS, 4), *rng.choices(["message", "function_call", "reasoning"], k=5)]
    rng.shuffle(kinds)
    while kinds:
        count = rng.randint(1, 5)
        steps, kinds = [agent.mean(kind) for kind in kinds[:count]], kinds[count:]
        # Parallel calls come first, and their results after them.
        items = [step[0] for step in steps] + [reply for step in reversed(steps) for reply in step[1:]]
        # With no listing, reasoning that ends a Response is taken for that of the answer which it overlaps.
        if values == "no listing" and items[-1]["type"] == "reasoning":
            items += agent.mean("message")
        meant += items
        segments[-1] += agent.lifecycle(items)
        if kinds and rng.random() < 0.5:
            segments.append([])

    form = rng.choice(["full", "full", "bare"])
    stitched = played(rng, segments, form)
    output = stitched.final()["output"]
    assert without_ids(wire.unphased(output)) == without_ids(wire.unphased(meant))
    if form == "full":
        assert [item.id for item in sdk.read(stitched.events).output] == [item["id"] for item in output]
    folded = Output()
    for event in stitched.events:
        folded.apply(event)
    assert wire.unphased(folded.snapshot()) == wire.unphased(output)
    return stitched, meant, segments


@pytest.mark.parametrize("values", SPOILED_VALUES)
@pytest.mark.parametrize("addresses", SPOILED_ADDRESSES)
@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 40), marks=pytest.mark.soak)], ids=["few", "many"])
def test_clients_and_the_next_segment_get_what_the_agent_meant(seeds, addresses, values):
    for seed in seeds:
        stitched, meant, _ = check(seed, addresses, values)
        history = [item for item in stitched.requests[-1][1:] if not item["type"].startswith("task_continue")]
        assert without_ids(less_stranded_reasoning(history)) == without_ids(less_stranded_reasoning(meant))


def test_every_type_of_the_sdk_is_told_and_none_of_its_events_is_held_back():
    told, items, passed = set(), set(), set()
    for seed in range(3):
        stitched, meant, segments = check(seed, "none", "none", [*KINDS, *["message", "reasoning"] * 3])
        told |= {event["type"] for events in segments for event in events}
        items |= {item["type"] for item in meant}
        passed |= {event["type"] for event in stitched.events}
    assert items >= set(sdk.ITEMS) and told >= set(sdk.EVENTS) - ENDINGS
    assert passed >= set(sdk.EVENTS) - ENDINGS - {"response.queued", "response.in_progress"}
    assert told >= {"response.reasoning.delta", "response.reasoning.done"}
    assert f"{streams.EXTENSION}.progress" in told - passed


@pytest.mark.parametrize(("addresses", "values"), list(zip(SPOILED_ADDRESSES, SPOILED_VALUES, strict=True)))
def test_hiding_the_agents_tools_changes_nothing_else(addresses, values):
    shown, meant, segments = check(0, addresses, values, list(KINDS))
    stitched = played(random.Random(0), segments, "full", tools_in_stream=False)
    output = stitched.final()["output"]
    left = {"message", "reasoning", "image_generation_call", "mcp_approval_request", "compaction", streams.EXTENSION}
    left |= {"additional_tools", "configuration_update", "current_time_reminder", "reasoning_deadline"}
    # A call that says that the client runs it stays, and so does its result.
    clients = {
        item["call_id"] for item in meant if item["type"].endswith("_call") and item.get("execution") == "client"
    }
    kept = [item for item in meant if item["type"] in left or item.get("call_id") in clients]
    assert without_ids(wire.unphased(output)) == without_ids(wire.unphased(kept))
    assert len(sdk.read(stitched.events).output) == len(kept) and stitched.requests == shown.requests
