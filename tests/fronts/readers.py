"""A client of each front, behind one interface. A new front adds its class to `READERS`."""

import asyncio
import contextlib
import json

from tests.support import ag_ui, mcp
from tests.support.api import PATIENCE
from tests.support.sockets import TERMINAL, Socket
from tests.support.wire import texts, user


class RefusedError(Exception):
    def __init__(self, status, code):
        super().__init__(status, code)


class Reader:
    """What a user of the front has been told of one turn."""

    # The keys of a Responses request that the front has no way to say.
    lacks = ()
    # False if its user is given the answer alone, of a turn that runs in the background.
    streams_words = True
    status_of_a_mistake = 400

    def __init__(self, stack, api):
        self.stack, self.api = stack, api
        self.id = self.failure = None
        self.text = ""
        self.signs_of_life = 0
        self.is_over = False

    async def until(self, is_reached):
        async with asyncio.timeout(PATIENCE):
            while not is_reached():
                assert not self.is_over, (self.text, self.failure)
                await self.read()

    async def until_text(self, text):
        await self.until(lambda: text in self.text)

    async def end(self):
        """The code of the failure, or None for an answer."""
        await self.until(lambda: self.is_over)
        return self.failure

    async def steer(self, text):
        await self.api.steer(self.id, text)

    async def stop(self):
        await self.api.stop(self.id)

    async def approve(self, request_id):
        await self.api.answer(self.id, request_id, approve=True)


class OverHttp(Reader):
    async def post(self, path, body):
        reply = await self.stack.enter_async_context(await self.api.request("POST", path, body))
        if reply.status != 200:
            raise RefusedError(reply.status, (await reply.json())["error_code"])
        self.follow(reply)

    def follow(self, reply):
        self.reply = reply
        self.id = self.reply.headers["X-Longtask-Response-Id"]
        self._unread = b""
        self._after_event = False

    async def read(self):
        while b"\n" not in self._unread:
            if not (chunk := await self.reply.content.readany()):
                self.is_over = True
                return
            self._unread += chunk
        line, _, self._unread = self._unread.partition(b"\n")
        self.signs_of_life += not (line or self._after_event)
        self._after_event = bool(line)
        if line.startswith(b"data: {"):
            self.take(json.loads(line[6:]))

    async def leave(self):
        self.reply.close()


class OfResponses(Reader):
    def take(self, event):
        news = event.get("longtask", {})
        if event["type"] == "response.output_text.delta":
            self.text += event["delta"]
        elif news.get("event") == "item_revised":
            self.text += "".join(texts([news["item"]]))
        elif event["type"] in TERMINAL:
            self.failure = (event["response"]["longtask"]["failure"] or {}).get("code")


class Responses(OverHttp, OfResponses):
    path = "/v1/responses"

    async def ask(self, question, **body):
        await self.post(self.path, {"input": [user(question)], "stream": True, **body})


class Invocations(Responses):
    path = "/serving-endpoints/agent/invocations"


class WebSocket(OfResponses):
    async def ask(self, question, **body):
        try:
            self.socket = await Socket.open(self.stack, self.api)
        except Exception as error:
            raise RefusedError(error.status, None) from None
        await self.socket.create(question, **body)
        first = await self.socket.next()
        if first["type"] == "error":
            await self.leave()
            raise RefusedError(first["status"], first["error"]["code"])
        self.id = first["response"]["id"]

    async def read(self):
        self.take(event := await self.socket.next())
        self.signs_of_life += event["type"] == "keepalive"
        details = event.get("response", {}).get("incomplete_details")
        self.is_over = event["type"] in TERMINAL and details != {"reason": "steered"}

    async def steer(self, text):
        await self.socket.send({"type": "response.steer", "previous_response_id": self.id, "input": text})
        await self.until(lambda: self.socket.events[-1]["type"] == "response.steer.accepted")

    async def leave(self):
        with contextlib.suppress(TimeoutError):
            await self.socket.close()


class Chat(OverHttp):
    lacks = ("background", "previous_response_id")

    async def ask(self, question, **body):
        await self.post("/v1/chat/completions", {"messages": [user(question)], "stream": True, **body})

    def take(self, chunk):
        if "error" in chunk:
            self.failure = chunk["error"]["code"]
        else:
            self.text += chunk["choices"][0]["delta"].get("content", "")


class Mcp(OverHttp):
    """In the version where one call lasts through an approval."""

    streams_words = False
    status_of_a_mistake = 200

    async def ask(self, question, background=True, **arguments):
        self.forms = []
        async with await mcp.initialize(self.api, mcp.FORMS) as reply:
            await self.require_accepted(reply)
            self.session = reply.headers["Mcp-Session-Id"]
        params = {"name": "supervisor", "arguments": {"input": question, **arguments}}
        reply = await mcp.post(self.api, "tools/call", params, session=self.session)
        await self.require_accepted(await self.stack.enter_async_context(reply))
        if reply.content_type == "application/json":
            said = (await reply.json())["result"]["content"][0]["text"]
            raise RefusedError(reply.status, said.rpartition("(")[2].rstrip(")"))
        self.follow(reply)

    async def require_accepted(self, reply):
        if reply.status != 200:
            raise RefusedError(reply.status, (await reply.json())["error"]["data"]["code"])

    def take(self, message):
        self.signs_of_life += message.get("method") == "notifications/progress"
        if message.get("method") == "elicitation/create":
            self.forms.append(message["id"])
        elif result := message.get("result"):
            self.text = result["content"][0]["text"]
            self.failure = (result["structuredContent"]["failure"] or {}).get("code")

    async def steer(self, text):
        assert not (await mcp.call(self.api, "longtask_steer", id=self.id, input=text))["isError"]

    async def stop(self):
        assert not (await mcp.call(self.api, "longtask_stop", id=self.id))["isError"]

    async def approve(self, request_id):
        await self.until(lambda: self.forms)
        reply = await self.api.request("POST", "/mcp", {"jsonrpc": "2.0", "id": self.forms[0], "result": mcp.APPROVED})
        assert reply.status == 202


class AgUi(OverHttp):
    lacks = ("previous_response_id",)
    resuming = None

    async def ask(self, question, **props):
        self.input = ag_ui.run_input(question, **props)
        await self.post("/ag-ui/supervisor", self.input)

    def take(self, event):
        ag_ui.EVENTS.validate_python(event)
        self.last = event
        if event["type"] == "TEXT_MESSAGE_CONTENT":
            self.text += event["delta"]
        elif event["type"] in ("RUN_FINISHED", "RUN_ERROR"):
            self.failure = ag_ui.code_of(event)

    async def approve(self, request_id):
        await self.end()
        resume = ag_ui.resume(self.last["outcome"]["interrupts"][0]["id"])
        self.is_over = False
        # Its headers wait for the agent.
        self.resuming = asyncio.create_task(
            self.post("/ag-ui/supervisor", self.input | {"runId": "2", "resume": resume})
        )

    async def read(self):
        if self.resuming:
            await self.resuming
        await super().read()


READERS = [Responses, Invocations, WebSocket, Chat, Mcp, AgUi]
