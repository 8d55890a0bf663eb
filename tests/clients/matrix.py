"""What every client must do. A client's test module subclasses these and gives the fixture `client`.

A client is `async (url, endpoint, extra body keys) -> Seen`, and uses its library as docs/clients.md shows.
"""

import asyncio
import contextlib
import re
from dataclasses import dataclass

import pytest

from tests.sdk.asking import ANSWER_END, assert_ran_once
from tests.support import wire
from tests.support.api import eventually, scenario

QUESTION = [{"role": "user", "content": "Why?"}]
STOPPED = "This answer was stopped"
FAILED = "The agent failed while working on this"
OFTEN = 0.01


@dataclass
class Seen:
    """What an app is left with: the text that it got, and the error that it was told of."""

    text: str = ""
    error: str | None = None


@contextlib.contextmanager
def seeing():
    """Gives a Seen, and notes in it the error that ends the block."""
    seen = Seen()
    try:
        yield seen
    except Exception as error:
        seen.error = f"{type(error).__name__}: {error}"


def blocking(read):
    """Makes a client of a generator of text. It gets a thread, because the proxy runs on the test's loop."""

    def collect(*arguments):
        with seeing() as seen:
            for text in read(*arguments):
                seen.text += text
        return seen

    return lambda *arguments: asyncio.to_thread(collect, *arguments)


def without_links(client):
    """Chat has no place for citations but the text, so its clients are judged on the rest."""

    async def read(*arguments):
        seen = await client(*arguments)
        return Seen(re.sub(r"\n(\n- \[.*\]\(https://.*\))+(\n\n)?", "", seen.text), seen.error)

    return read


def assert_answered(seen):
    assert seen.error is None
    assert seen.text.endswith(ANSWER_END) and seen.text.count("| Americas |") == 1


async def the_turn(api, simulator):
    """Once the simulator holds: an Api with the client's own token, and the id of the client's turn."""
    owner = api.using((await simulator.wait("task", "holding"))["tokens"][0])
    (turn,) = (await owner.get("/v1/responses"))["data"]
    return owner, turn["id"]


async def stop_in_second_segment(client, api, simulator, **options):
    reading = asyncio.create_task(client(api.url, "supervisor", scenario(hold="text:2", **options)))
    owner, turn_id = await the_turn(api, simulator)
    await owner.stop(turn_id)
    seen = await reading
    await simulator.wait("task", "closed")
    await assert_ran_once(simulator, requests=2)
    return seen


def unfinished_items():
    return [
        {"type": "response.reasoning_summary_text.delta", "item_id": "r2", "delta": "Hm."},
        {"type": "response.output_item.added", "item": wire.call("c2", arguments="")["item"], "output_index": 0},
        {"type": "response.function_call_arguments.delta", "item_id": "c2", "delta": '{"year": 2026'},
    ]


def awkward_segments():
    """Each of these things, passed on as it is, breaks at least one client."""
    opening = {"type": "response.created", "response": {"id": "resp_agent"}}
    thought = {"type": "reasoning", "id": "r1", "summary": [{"type": "summary_text", "text": "Hm."}], "content": None}
    citation = {"type": "url_citation", "url": "https://example.com/a", "title": "A"}
    first = [
        opening,
        b": ping\n\nretry: 5\n\nid: 1\nevent: message\n",
        wire.done(thought, error=None),
        wire.delta("One\u2028line. "),
        {"type": "response.output_text.annotation.added", "item_id": "m1", "annotation": citation},
        wire.message("One\u2028line. "),
        *wire.step("c" * 80),
        {"type": "vendor.progress", "percent": 50},
        {"type": "response.in_progress", "response": {"output": []}},
        wire.done({"type": "message", **wire.user("Injected")}),
        wire.checkpoint(),
    ]
    second = [
        opening,
        *unfinished_items(),
        wire.done(thought | {"id": "r2"}),
        wire.call("c2", arguments='{"year": 2026}'),
        wire.result("c2"),
        *wire.step("c" * 80),
        *wire.said("Two."),
        {"trace_id": "tr-1"},
        {"type": "response.completed", "response": {"output": [wire.message_item("Two.")], "usage": None}},
    ]
    return first, second


class AnyClient:
    async def test_a_long_turn(self, client, gateway, simulator):
        assert_answered(await client((await gateway()).url, "supervisor", scenario()))
        await assert_ran_once(simulator, requests=3)

    async def test_heartbeats_and_notices_pass_unseen(self, client, gateway, simulator):
        api = await gateway(heartbeat=OFTEN, next_actions=True)
        seen = await client(api.url, "supervisor", scenario("suggestions", segments=2, delay=3 * OFTEN))
        assert_answered(seen)
        await assert_ran_once(simulator, requests=2)

    async def test_an_agent_with_an_awkward_stream(self, client, gateway, agent):
        reading = asyncio.create_task(client((await gateway()).url, "scripted", {}))
        for segment in awkward_segments():
            await (await agent.next_call()).finish(*segment)
        assert await reading == Seen("One\u2028line. Two.")

    async def test_a_turn_that_is_steered_and_held_for_an_approval(self, client, gateway, simulator):
        api = await gateway(approvals="hold")
        reading = asyncio.create_task(client(api.url, "supervisor", scenario("approval", segments=2, hold="tool")))
        owner, turn_id = await the_turn(api, simulator)
        await owner.steer(turn_id, "Leave out APAC")
        await simulator.release("task")

        async def pending():
            return (await owner.turn(turn_id))["longtask"]["pending"]

        await owner.answer(turn_id, (await eventually(pending))[0]["id"], approve=True)
        seen = await reading
        assert_answered(seen)
        assert seen.text.count("Leave out APAC") == seen.text.count("You approved") == 1
        await assert_ran_once(simulator, requests=3)

    @pytest.mark.parametrize(("name", "told"), [("error", FAILED), ("timeout", "The agent took too long")])
    async def test_a_failure_is_reported_and_not_repeated(self, client, gateway, simulator, name, told):
        seen = await client((await gateway()).url, "supervisor", scenario(name, segments=2))
        assert told in seen.error
        await assert_ran_once(simulator, requests=2)

    async def test_the_agents_own_words_do_not_invite_a_repeat(self, client, gateway, agent):
        """databricks-sdk sends a request again, whatever its status, if the error's message has such words."""
        reading = asyncio.create_task(client((await gateway()).url, "scripted", {}))
        (await agent.next_call()).refuse(500, "Unexpected error in a tool")
        repeat = asyncio.create_task(agent.next_call())
        await asyncio.wait([reading, repeat], return_when=asyncio.FIRST_COMPLETED)
        repeat.cancel()
        for call in agent.calls[1:]:
            call.refuse(400)
        assert len(agent.calls) == 1
        assert FAILED in (await reading).error

    async def test_a_stop_is_reported_and_not_repeated(self, client, gateway, simulator):
        assert STOPPED in (await stop_in_second_segment(client, await gateway(), simulator)).error


class StreamingClient(AnyClient):
    async def test_the_work_so_far_and_the_cause_come_before_the_error(self, client, gateway, simulator):
        seen = await client((await gateway()).url, "supervisor", scenario("cut"))
        cause = "The connection to the agent was lost; send the question again."
        assert seen.text.count("These totals look consistent") == 1 and seen.text.endswith(f"\n\n{cause}")
        assert cause in seen.error
        await assert_ran_once(simulator, requests=1)

    async def test_a_failure_with_items_open_and_no_text_yet(self, client, gateway, agent):
        """Databricks' chat template runs the task again if an error comes before any text."""
        reading = asyncio.create_task(client((await gateway()).url, "scripted", {}))
        await (await agent.next_call()).finish(*unfinished_items(), {"error": "A tool broke."})
        seen = await reading
        assert FAILED in seen.text and FAILED in seen.error


class WaitingClient(AnyClient):
    """One that asks for no stream. After the first heartbeat the status is 200, whatever happens next."""

    raises_on_late_failure = True
    raises_on_late_stop = True

    async def test_a_late_failure(self, client, gateway, simulator):
        seen = await client((await gateway(OFTEN)).url, "supervisor", scenario("error", delay=5 * OFTEN))
        self.assert_told(seen, FAILED, self.raises_on_late_failure)
        await assert_ran_once(simulator, requests=1)

    async def test_a_late_stop(self, client, gateway, simulator):
        seen = await stop_in_second_segment(client, await gateway(OFTEN), simulator, delay=5 * OFTEN)
        self.assert_told(seen, STOPPED, self.raises_on_late_stop)

    def assert_told(self, seen, sentence, raises):
        assert seen.error if raises else seen.text.strip().startswith(sentence) and not seen.error, seen
