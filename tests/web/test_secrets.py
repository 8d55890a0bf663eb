"""A real process is shown every kind of secret, and an agent quotes them back."""

import asyncio
import re
import signal

from aiohttp import web

from tests.support import wire
from tests.support.api import Api
from tests.support.receiver import ENVIRON, receiving

CALLERS = {
    "Authorization": "bearer SECRET-token",
    "Cookie": "a=b; session=SECRET-cookie",
    "X-Longtask-Key": "SECRET-key",
    "X-Api-Key": "SECRET-api-key",
    "X-Company-Pass": "SECRET-unknown-header",
    "Idempotency-Key": "SECRET-idempotency",
}
QUOTE = (
    "refused SECRET-token, SECRET-cookie, SECRET-api-key, SECRET-unknown-header, SECRET-q%2Fy, SECRET-q/y for PROMPT"
)


async def test_no_secret_reaches_the_store_a_log_or_an_error_and_no_prompt_a_log(agent, servers, http, tmp_path, stack):
    receiver = await stack.enter_async_context(receiving())
    config = tmp_path / "a.toml"
    config.write_text(
        f"""
        server.port = 0
        webhooks = [{{ url = "{receiver.url}?key=SECRET-url", secret_env = "HOOK_SECRET", turns = "all" }}]
        auth = {{ identity = "keys", keys = [{{ name = "ann", key_env = "KEY" }}] }}
        routes = [
            {{ name = "own", upstream = "{agent.url}", match = "own", credentials = "token", token_env = "OWN" }},
            {{ upstream = "{agent.url}" }},
        ]
        """
    )
    environ = {"KEY": "SECRET-key", "OWN": "SECRET-own"} | ENVIRON
    server = servers.command("serve", "--config", config, environ=environ)
    api, replies = Api(http, server.url, CALLERS), []

    async def turn(*answers, **body):
        key = {"Idempotency-Key": f"SECRET-idempotency-{len(replies)}"}
        body = {"input": "PROMPT", "stream": True, **body}
        asking = asyncio.create_task(
            api.using(**key).request("POST", "/v1/responses?sig=SECRET-q%2Fy&b=SECRET-query", body)
        )
        for answer in answers:
            call = await agent.next_call()
            await call.finish(*answer) if isinstance(answer, list) else call.respond(answer)
        reply = await asking
        replies.append(f"{reply.headers}{await reply.text()}")

    paused = [*wire.step(output="PROMPT"), wire.checkpoint()]
    await turn(paused, wire.said("PROMPT"))
    await turn(web.Response(status=403, text=QUOTE))
    await turn(paused, web.json_response({"error_code": "DENIED", "message": QUOTE}, status=403))
    await turn([{"error": QUOTE}])
    await turn(web.Response(status=400, body=QUOTE.replace("/", "\\/"), headers={"X-Why": QUOTE}))
    await turn([b"event: error\ndata: %b\n\n" % QUOTE.encode()])
    await turn(
        [{"type": "agent.log", "line": QUOTE}, wire.done(wire.message_item("Hi"), databricks_output={"error": QUOTE})]
    )
    await turn([{"type": "response.failed", "response": {"error": {"code": QUOTE}, "metadata": {"why": QUOTE}}}])
    await turn(web.Response(status=302, headers={"Location": "/login?token=SECRET-token"}))
    await turn([{"error": "refused SECRET-own"}], model="own")
    await turn(input=5)
    for path in ("/v1/responses", "/v1/responses/resp_none", "/metrics", "/playground/config.json"):
        replies.append(await (await api.request("GET", path)).text())
    replies.append(await api.using(X_Longtask_Key="SECRET-wrong").get("/v1/responses", expect=401))
    reader, writer = await asyncio.open_connection("127.0.0.1", server.url.rpartition(":")[2])
    writer.write(b"GET / HTTP/1.1\r\nAuthorization : Bearer SECRET-token\r\n\r\n")
    assert b" 400 " in await reader.read()
    writer.close()

    for listed in (await api.get("/v1/responses"))["data"]:
        # The store compresses some of what it keeps, so it is also read back.
        replies.append(await (await api.request("GET", f"/v1/responses/{listed['id']}?stream=true")).text())
    await receiver.until(lambda: len(receiver.ends) >= 7)
    replies.append(str(receiver.attempts))
    stored = b"".join(each.read_bytes() for each in tmp_path.glob("longtask.db*"))
    server.signal(signal.SIGTERM)
    server.wait()
    printed = server.output + server.process.stdout.read() + server.log
    sent = agent.calls[1]
    assert sent.headers["X-Company-Pass"] == CALLERS["X-Company-Pass"] and "SECRET-query" in sent.path
    assert b"PROMPT" in stored and not re.findall(b".{0,80}SECRET.{0,80}", stored)
    assert "turn_ended" in printed and "bad_http" in printed and "SECRET" not in printed and "PROMPT" not in printed
    assert "[redacted]" in str(replies) and "SECRET" not in str(replies)


async def test_a_token_in_the_middle_of_an_answer_is_taken_out(agent, start_proxy):
    token = "SECRET-token-of-a-usual-length"
    stream = await (await start_proxy(agent)).using(token).stream(background=True)
    call, words = await agent.next_call(), ["You ", "sent ", "me ", token, " today"]
    for word in words:
        await call.send(wire.delta(word))
        await stream.until("response.output_text.delta")
    await call.finish(wire.message("".join(words)))
    await stream.final()
    assert wire.streamed_text(stream.events) == "You sent me [redacted] today" and b"SECRET" not in stream.raw
