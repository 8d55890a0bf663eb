"""What every chat app must get right, with its library's default settings.

A test module subclasses `AnyApp` and gives the fixture `build`. That makes an app from a `Setup`. An app is
`async (text) -> the text that its library gives as the result`, and keeps its history in the library's usual way.
"""

import asyncio
import contextlib
import json
import secrets
from dataclasses import dataclass, field
from functools import partial

import pytest
import pytest_asyncio

from tests.clients.matrix import FAILED, OFTEN, STOPPED, seeing
from tests.support import wire
from tests.support.agent import PATIENCE

OWN_RESULT = "7 local rows"
# The shared proxies run on the loop of the session.
on_shared_proxy = pytest.mark.asyncio(loop_scope="session")


@dataclass
class Setup:
    """With `has_tool`, the app declares a `run_sql`, as the agent has one."""

    base_url: str
    streams: bool
    has_tool: bool = False
    token: str = field(default_factory=secrets.token_hex)
    queries: list[str] = field(default_factory=list)

    @property
    def tools(self):
        return [self.run_sql] if self.has_tool else []

    def run_sql(self, query: str) -> str:
        """Runs a query on the app's own database."""
        self.queries.append(query)
        return OWN_RESULT


def sql(query):
    return wire.call("c1", arguments=json.dumps({"query": query}))


def work(result="1234 rows"):
    """Its ids are the same in every turn, as some agents' are."""
    marker = wire.message("<name>genie</name>", "m0")
    return [*wire.said("Let me look."), marker, sql("SELECT 1"), wire.result("c1", result)]


def results_in(call):
    return [item["output"] for item in call.history if item.get("type") == "function_call_output"]


def verdict_in(call):
    """The answer to the last request."""
    requests = [item["id"] for item in call.history if item.get("type") == "mcp_approval_request"]
    answers = [item for item in call.history if item.get("type") == "mcp_approval_response"]
    assert [each["approval_request_id"] for each in answers][-1:] == requests[-1:] and answers[-1]["id"]
    return answers[-1]["approve"]


class Talk:
    """One user's chat. The test plays the agent, and a request that it does not expect is a failure."""

    def __init__(self, build, api, agent, waits):
        self.api = api
        self.agent = agent
        self._build = build
        self._app = None
        self._waits = waits
        self._reply = None

    async def ask(self, text):
        """The request that the agent gets."""
        self._reply = asyncio.create_task(self._say(text))
        return await self.next_call()

    async def next_call(self):
        call = await self._call_or_reply()
        assert call, f"the agent was not called, and the app has {self._reply.result()}"
        if self._waits:
            # The proxy's timer is on this loop, so its heartbeat comes first.
            await asyncio.sleep(3 * OFTEN)
        return call

    async def reply(self):
        if call := await self._call_or_reply():
            call.refuse(400)
            pytest.fail(f"the agent was set going again, with {call.history}")
        return self._reply.result()

    async def answered(self, call, answer, *before):
        await call.finish(*before, *wire.said(answer, "m2"))
        seen = await self.reply()
        assert seen.error is None
        assert seen.text.endswith(answer) and seen.text.count(answer) == 1
        return seen

    async def running_turn(self):
        (turn,) = (await self.api.get("/v1/responses?state=running"))["data"]
        return turn["id"]

    async def close(self):
        """A test that failed half way must leave nothing to the next."""
        while self._reply and not self._reply.done():
            for call in self.agent.calls:
                if not call.reply.done():
                    call.cut()
            await self._call_or_reply()
        self.agent.calls.clear()

    async def _say(self, text):
        # Some libraries call the proxy as they are set up, and it runs on this loop.
        self._app = self._app or await asyncio.to_thread(self._build)
        with seeing() as seen:
            seen.text = await self._app(text)
        return seen

    async def _call_or_reply(self):
        arrival = asyncio.create_task(self.agent.next_call())
        await asyncio.wait([arrival, self._reply], timeout=PATIENCE, return_when=asyncio.FIRST_COMPLETED)
        arrival.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            return await arrival


@on_shared_proxy
class EachWay:
    @pytest.fixture(params=["/v1", "/serving-endpoints"], ids=["v1", "databricks"])
    def path(self, request):
        return request.param

    @pytest.fixture(params=["streamed", "whole", "late"])
    def way(self, request):
        """`late` has no stream, and its turns outlast the first heartbeat. So do the streamed ones."""
        return request.param

    @pytest.fixture(params=[False, True], ids=["bare", "tool"])
    def has_tool(self, request):
        return request.param

    @pytest.fixture
    def api(self, shared, way):
        return shared.quiet if way == "whole" else shared.beating

    @pytest.fixture
    def setup(self, api, path, way, has_tool):
        return Setup(api.url + path, way == "streamed", has_tool)

    @pytest_asyncio.fixture(loop_scope="session")
    async def new_talk(self, build, setup, api, shared, way):
        async with contextlib.AsyncExitStack() as exits:

            def new_talk():
                talk = Talk(partial(build, setup), api.using(setup.token), shared.agent, way != "whole")
                exits.push_async_callback(talk.close)
                return talk

            yield new_talk

    @pytest.fixture
    def talk(self, new_talk):
        return new_talk()


class AppWithoutTools(EachWay):
    # Whether the library's result is the answer alone. The others join all the text.
    skips_commentary = False

    def sign_of(self, ending, way):
        return {"stop": STOPPED, "failure": FAILED}[ending]

    async def test_an_answer_and_follow_ups_that_need_its_results(self, talk, setup):
        seen = await talk.answered(await talk.ask("Why?"), "Sales fell.", *work())
        assert seen.text == "Sales fell." or not self.skips_commentary
        assert "<name>" not in seen.text or not (setup.has_tool or setup.base_url.endswith("/v1"))

        call = await talk.ask("Where?")
        assert results_in(call) == ["1234 rows"]
        await talk.answered(call, "In Asia.", *work("56 rows"))

        call = await talk.ask("Since when?")
        assert results_in(call) == ["1234 rows", "56 rows"]
        said = [text for text in wire.texts(call.history) if text not in ("Let me look.", "<name>genie</name>")]
        assert said == ["Why?", "Sales fell.", "Where?", "In Asia.", "Since when?"]
        await talk.answered(call, "Since May.")
        assert setup.queries == []

    async def test_an_approval_and_a_denial(self, talk, setup):
        await (await talk.ask("Send it")).finish(*work(), wire.approval())
        assert "Reply `approve`" in (await talk.reply()).text
        call = await talk.ask("approve")
        assert (verdict_in(call), results_in(call)) == (True, ["1234 rows"])
        await talk.answered(call, "Sent.", wire.result("ap1", "sent"))

        await (await talk.ask("Once more")).finish(wire.approval("ap2"))
        assert "Reply `approve`" in (await talk.reply()).text
        call = await talk.ask("deny")
        assert (verdict_in(call), results_in(call)) == (False, ["1234 rows", "sent"])
        await talk.answered(call, "Not sent.")
        assert setup.queries == []

    @pytest.mark.parametrize("ending", ["stop", "failure"])
    async def test_half_an_answer_is_not_taken_for_the_answer(self, talk, setup, way, ending):
        call = await talk.ask("Why?")
        await call.send(*work(), wire.delta("Sales ro", "m2"))
        if ending == "stop":
            turn_id = await talk.running_turn()
            stream = await talk.api.resume(turn_id)
            while (await stream.next()).get("delta") != "Sales ro":
                pass
            stream.leave()
            await talk.api.stop(turn_id)
        else:
            await call.finish({"error": "A tool broke."})
        seen = await talk.reply()
        assert self.sign_of(ending, way) in (seen.error or seen.text)
        assert setup.streams or "Sales ro" not in seen.text
        await talk.answered(await talk.ask("And costs?"), "Costs rose.")
        assert setup.queries == []

    async def test_two_chats_that_begin_alike_keep_their_own_results(self, new_talk):
        talks = {"1 row": new_talk(), "2 rows": new_talk()}
        for result, talk in talks.items():
            await talk.answered(await talk.ask("Why?"), f"I found {result}.", *work(result))
        for result, talk in talks.items():
            call = await talk.ask("Where?")
            assert (results_in(call), wire.texts(call.history)[-2]) == ([result], f"I found {result}.")
            await talk.answered(call, "In Asia.")


class AnyApp(AppWithoutTools):
    @pytest.mark.parametrize("has_tool", [True], ids=["tool"])
    async def test_a_call_that_the_agent_leaves_to_the_app_runs_once(self, talk, setup):
        left = wire.call("c2", arguments='{"query": "SELECT 2"}')
        await (await talk.ask("Why?")).finish(*work(), left)
        call = await talk.next_call()
        assert results_in(call) == ["1234 rows", OWN_RESULT]
        await talk.answered(call, "Sales fell.")
        call = await talk.ask("Where?")
        assert results_in(call) == ["1234 rows", OWN_RESULT]
        await talk.answered(call, "In Asia.")
        assert setup.queries == ["SELECT 2"]

    @pytest.mark.parametrize("has_tool", [True], ids=["tool"])
    async def test_its_own_result_does_not_deny_what_was_asked_beside_the_call(self, talk, setup):
        await (await talk.ask("Send it")).finish(sql("SELECT 2"), wire.approval())
        assert "Reply `approve`" in (await talk.reply()).text
        call = await talk.ask("approve")
        assert (verdict_in(call), results_in(call)) == (True, [OWN_RESULT])
        await talk.answered(call, "Sent.", wire.result("ap1", "sent"))
        assert setup.queries == ["SELECT 2"]
