"""What the tests of real clients ask, and what they expect of the simulator afterwards."""

from tests.support.api import scenario

ANSWER_END = "_All figures are simulated._"


def question(name="long", **options):
    """Arguments for openai's `responses.create` and `responses.stream`."""
    return {"model": "supervisor", "input": "Why?", "extra_body": scenario(name, **options)}


def text_in(events):
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


async def assert_ran_once(simulator, requests, key="task"):
    task = await simulator.task(key)
    assert (task["requests"], task["refusals"]) == (requests, []), task
    assert set(task["tool_runs"].values()) == {1}, task
