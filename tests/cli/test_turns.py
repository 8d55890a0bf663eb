"""The `turns` commands, as real processes beside a proxy in this one."""

import asyncio
import json
import signal
import unicodedata
from types import SimpleNamespace

import pytest

from proxy.cli.turns.terminal import harmless
from tests.support import wire
from tests.support.api import eventually
from tests.support.forking import running
from tests.support.ports import free_port
from tests.support.processes import clean_environ

NAMES = ("ann", "bob", "olga", "root")
KEYS = {name: f"key-{name}" for name in NAMES}
AUTH = {"identity": "keys", "keys": [{"name": name, "key_env": name} for name in NAMES]}
AUTH |= {"admins": ["root"], "operators": ["olga"]}
HOSTILE = "\x1b]0;title\x07\x9b2J\u202egnp\r\x08\ud800"
SPELLED = r"\x1b]0;title\x07\x9b2J\u202egnp\x08\ud800"


@pytest.fixture
def begin(stack):
    async def start(url, *arguments, user="ann"):
        command = running("turns", *arguments, "--url", url, "--token-env", user, environ=clean_environ(**KEYS))
        return await stack.enter_async_context(command)

    return start


async def ending(process):
    out, err = (each.decode() for each in await process.communicate())
    assert "Traceback" not in err and (out + err).replace("\n", "").isprintable(), (out, err)
    return SimpleNamespace(out=out, err=err, status=process.returncode)


@pytest.fixture
def turns(begin):
    async def run(*arguments, **options):
        return await ending(await begin(*arguments, **options))

    return run


async def test_an_operator_finds_a_runaway_stops_it_and_reads_why_another_failed(agent, start_proxy, turns):
    api = await start_proxy(agent, auth=AUTH, environ=KEYS, store={"keep_events": 0.01})
    ann = api.using("key-ann")
    stream = await ann.stream(background=True, model=f"m{HOSTILE}\nState  forged")
    error = {"error_code": "INTERNAL_ERROR", "message": f"Out of memory {HOSTILE}"}
    await (await agent.next_call()).finish(wire.call(name=HOSTILE), wire.delta(f"Half {HOSTILE}"), error)
    await stream.rest()
    failed, runaway = stream.id, await ann.start()

    listed, as_json, shown, refused, hidden = await asyncio.gather(
        turns(f"{api.url}/playground/", "list", "--owner", "ann", "--created-after", "1h", user="olga"),
        turns(api.url, "list", "--json", "--code", "agent_error"),
        turns(api.url, "show", failed, user="olga"),
        turns(api.url, "stop", runaway, user="root"),
        turns(api.url, "show", runaway, user="bob"),
    )
    assert [line.split()[:3] for line in listed.out.splitlines()[1:]] == [
        [runaway, "running", "ann"],
        [failed, "failed", "ann"],
    ]
    assert [each["id"] for each in json.loads(as_json.out)["data"]] == [failed]
    assert f"Out of memory {SPELLED}" in shown.out and shown.out.count("\nState") == 1
    assert shown.out.splitlines()[-1].split()[:2] == ["1", "start"]
    assert [each.status for each in (listed, as_json, shown, refused, hidden)] == [0, 0, 0, 4, 3]

    async def events_are_gone():
        return (await ann.request("GET", f"/v1/responses/{failed}?stream=true")).status == 410

    await eventually(events_are_gone)
    stopped, replayed = await asyncio.gather(
        turns(api.url, "stop", runaway, user="olga"), turns(api.url, "follow", failed)
    )
    assert (stopped.status, stopped.out) == (0, f"{runaway} is cancelled (by olga).\n")
    assert replayed.status == 1 and replayed.out.startswith(f"Half {SPELLED}\n") and "agent_error" in replayed.err


@pytest.fixture
async def cable(stack):
    """A TCP relay to a proxy, whose connections a test can cut."""

    async def lay(url):
        writers = []

        async def copy(reader, writer):
            while data := await reader.read(2**16):
                writer.write(data)
            writer.close()

        async def relay(reader, writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
            writers.extend((writer, far_writer))
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

        def cut():
            for writer in writers:
                writer.transport.abort()

        server = await asyncio.start_server(relay, "127.0.0.1", 0)
        stack.callback(cut)
        stack.callback(server.close)
        return SimpleNamespace(url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", cut=cut, server=server)

    return lay


@pytest.mark.soak
async def test_follow_resumes_after_a_cut_and_repeats_nothing(agent, start_proxy, begin, cable):
    api = await start_proxy(agent, auth=AUTH, environ=KEYS)
    turn_id, mended, broken = await api.using("key-ann").start(), await cable(api.url), await cable(api.url)
    call = await agent.next_call()
    await call.send(*wire.step(), wire.delta("One "))
    readers = [
        await begin(mended.url, "follow", turn_id),
        await begin(mended.url, "follow", turn_id, "--json"),
        await begin(broken.url, "follow", turn_id, "--retry-for", "1"),
        await begin(api.url, "follow", turn_id),
    ]
    for reader in readers:
        await reader.stdout.readuntil(b"One ")
    await readers[1].stdout.readline()
    readers[3].send_signal(signal.SIGINT)
    broken.server.close()
    broken.cut()
    mended.cut()
    gave_up, interrupted = await ending(readers[2]), await ending(readers[3])
    await call.finish(wire.delta("two"), wire.message("One two"), wire.message("Whole", "m2"))
    text, lines = await ending(readers[0]), await ending(readers[1])

    assert (text.status, text.out) == (0, "two\nWhole\n")
    assert "[runs run_sql]" in text.err and "connecting again" in text.err
    events = [json.loads(line) for line in lines.out.splitlines()]
    assert wire.streamed_text(events).startswith("two") and events[-1]["type"] == "response.completed"
    assert (gave_up.status, interrupted.status) == (5, 130)


@pytest.mark.soak
async def test_each_mistake_is_named_and_has_its_status(agent, simulator, start_proxy, turns):
    api = await start_proxy(agent, auth=AUTH, environ=KEYS)
    cases = [
        (turns(api.url, "list", "--created-before", "noon"), 2, "created_before"),
        (turns(api.url, "list", user="UNSET"), 2, "UNSET"),
        (turns(api.url, "stop", "../conversations"), 2, "resp_"),
        (turns(simulator.url, "list"), 5, "Check --url"),
        (turns(f"127.0.0.1:{free_port()}", "follow", "resp_1"), 5, "refused"),
    ]
    for ended, (_, status, cause) in zip(await asyncio.gather(*(case[0] for case in cases)), cases, strict=True):
        assert (ended.status, ended.out) == (status, "") and cause in ended.err, ended.err


def test_no_control_character_survives_and_every_script_does():
    turning = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")
    for char in harmless("".join(map(chr, range(0x10000)))):
        assert char in "\t\n" or unicodedata.category(char) not in ("Cc", "Cs", "Zl", "Zp"), ascii(char)
        assert unicodedata.bidirectional(char) not in turning, ascii(char)
    words = "Café 日本語 שלום 👩\u200d💻\n\tC:\\temp"
    assert harmless(words) == words


async def test_an_empty_list_says_when_no_token_was_sent(agent, start_proxy, run_command):
    api = await start_proxy(agent)
    await api.using("a-token").start()
    ended = await asyncio.to_thread(run_command, "turns", "list", "--url", api.url)
    assert (ended.returncode, ended.stdout) == (0, "") and "LONGTASK_TOKEN" in ended.stderr


async def test_show_names_the_segment_in_which_the_agent_restarted(agent, start_proxy, turns):
    api = (await start_proxy(agent, agent="background", auth=AUTH, environ=KEYS)).using("key-ann")
    stream = await api.resume(await api.start())
    await (await agent.next_call()).send(*wire.restarted_run())
    await stream.until("agent_restarted")
    await api.stop(stream.id)
    assert "in segment 1, so its tools may have run twice" in (await turns(api.url, "show", stream.id)).out


async def test_a_list_with_no_token_says_why_it_is_empty(agent, start_proxy):
    api = await start_proxy(agent)
    await api.start()
    async with running("turns", "list", "--url", api.url, environ=clean_environ()) as command:
        listed = await ending(command)
    assert (listed.status, listed.out) == (0, "") and "lists nothing" in listed.err and "LONGTASK_TOKEN" in listed.err


async def test_support_finds_a_turn_by_its_ticket_and_an_admin_sees_what_it_cost(agent, start_proxy, turns):
    api = await start_proxy(agent, auth=AUTH, environ=KEYS)
    ann = api.using("key-ann")
    wanted, other = [await ann.start(metadata={"ticket": ticket}) for ticket in ("a=1", "2")]
    await ann.stop(wanted)
    found, costs, wrong = await asyncio.gather(
        turns(api.url, "list", "--metadata", "ticket=a=1", user="root"),
        turns(api.url, "usage", "--group-by", "owner,state", "--created-after", "1h", user="root"),
        turns(api.url, "list", "--metadata", "ticket"),
    )
    assert wanted in found.out and other not in found.out
    assert costs.out.splitlines()[1].split()[:4] == ["ann", "cancelled", "1", "1"]
    assert wrong.status == 2 and "KEY=VALUE" in wrong.err
