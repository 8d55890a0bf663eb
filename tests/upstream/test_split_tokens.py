"""A token that the agent quotes over several deltas."""

import base64
import json
import re
from itertools import pairwise

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from proxy.upstream.redaction import Redactor
from proxy.upstream.split_tokens import SplitTokens
from tests.support import wire
from tests.support.api import CLOSED

TOKEN = "dapi0123456789abcdef/0123456789+abcdef"
KINDS = ["output_text", "refusal", "reasoning_text", "reasoning_summary_text", "function_call_arguments", "unknown"]


def screened(*events):
    tokens = SplitTokens(Redactor({"authorization": f"Bearer {TOKEN}"}))
    named = [(b"", json.dumps(each).encode()) for each in events]
    return [json.loads(payload) for _, payload in (*tokens.screen(named), *tokens.release())]


def deltas(text, cuts, **fields):
    edges = [0, *sorted(cuts), len(text)]
    return [wire.delta(text[start:end]) | fields for start, end in pairwise(edges)]


def text_in(events, item_id="m1"):
    return "".join(each["delta"] for each in events if each.get("item_id") == item_id)


@pytest.mark.parametrize("kind", KINDS)
@given(cuts=st.sets(st.integers(0, 110)))
def test_however_it_is_cut_only_the_token_is_missing(kind, cuts):
    events = deltas(f"a dap d{TOKEN[:9]} is {TOKEN}, {TOKEN} d", cuts, type=f"response.{kind}.delta")
    assert text_in(screened(*events)) == f"a dap d{TOKEN[:9]} is [redacted], [redacted] d"


@pytest.mark.parametrize("quoted", [f"%20{TOKEN}", TOKEN.replace("/", "\\/"), base64.b64encode(f"x:{TOKEN}".encode())])
def test_it_is_found_in_the_middle_of_a_word_and_in_other_spellings(quoted):
    text = quoted if isinstance(quoted, str) else quoted.decode()
    for cut in range(len(text)):
        assert re.fullmatch(r".{0,7}\[redacted\].{0,4}", text_in(screened(*deltas(text, [cut]))))


def test_texts_that_take_turns_and_other_events_between_them_hide_no_token():
    pairs = zip(deltas(TOKEN, range(1, 38)), deltas(TOKEN, range(1, 38), item_id="m2"), strict=True)
    events = screened(*(each for pair in pairs for each in pair))
    assert text_in(events) == text_in(events, "m2") == "[redacted]"
    first, rest = deltas(TOKEN, [4])
    assert text_in(screened(first, wire.call(), rest)) == "dapi[redacted]"


def test_a_delta_of_several_fields_and_a_token_that_is_cut_short():
    events = screened(*({"delta": {"stdout": each}} for each in (TOKEN[:9], TOKEN[9:], " ", TOKEN[:-1])))
    assert "".join(each["delta"]["stdout"] for each in events) == "[redacted] [redacted]"


@pytest.mark.parametrize("is_stopped", [False, True])
async def test_readers_get_each_other_word_at_once_and_the_store_has_no_token(agent, start_proxy, is_stopped):
    api = (await start_proxy(agent)).using(TOKEN)
    stream, call = await api.stream(background=True), await agent.next_call()
    pieces = {"You": "You", " had": " had", " d": " ", f"{TOKEN[1:]} {TOKEN[:9]}": "[redacted] "}
    for sent, shown in (pieces | {TOKEN[9:]: "[redacted]", " and": " and", " so d": " so "}).items():
        await call.send(wire.delta(sent))
        assert (await stream.until("response.output_text.delta"))["delta"] == shown
    await (api.stop(stream.id) if is_stopped else call.finish())
    whole = "You had [redacted] [redacted] and so d"
    assert wire.texts((await stream.final())["output"])[0] == whole
    stored = await api.resume(stream.id)
    assert wire.streamed_text(await stored.rest()).startswith(whole) and b"dapi" not in stored.raw


@pytest.mark.parametrize(("first", "second"), [(TOKEN, TOKEN), ("another-token-of-the-owner", TOKEN)])
async def test_a_new_holder_catches_up_whatever_the_last_one_held_back(agent, start_proxy, first, second):
    owner = {"auth": CLOSED, "agent": "background"}
    pieces = ["Plan d", " or a", f"ny {first[:9]}", f"{first[9:]}." if first == second else "."]
    events = [wire.created(), *map(wire.delta, pieces), wire.message("".join(pieces))]
    log = [event | {"sequence_number": number} for number, event in enumerate(events)]
    holder = await start_proxy(agent, **owner)
    api = holder.using(first, X_Forwarded_User="ann")
    stream = await api.resume(await api.start())
    await (await agent.next_call()).send(*log[:4])
    while "any" not in wire.streamed_text(stream.events):
        await stream.next()
    stream.leave()
    await holder.shut_down()
    again = await (await start_proxy(agent, **owner)).using(second, X_Forwarded_User="ann").resume(stream.id)
    await (await agent.next_call()).finish(*log)
    assert (await again.final())["status"] == "completed"
    assert wire.streamed_text(again.events) == "".join(pieces).replace(TOKEN, "[redacted]")


@pytest.mark.parametrize("kind", ["background", "durable"])
async def test_an_agent_with_a_log_of_its_own_shows_no_token_either(agent, start_proxy, kind):
    stream = await (await start_proxy(agent, agent=kind)).using(TOKEN).stream(background=True)
    pieces = ["It", " is", f" {TOKEN[:5]}", TOKEN[5:20], TOKEN[20:], "."]
    told = [*({"type": "delta", "content": each} for each in pieces), wire.message("".join(pieces))]
    log = wire.with_cursors([*told, {"type": "run.completed"}])
    if kind == "background":
        events = [wire.created(), *map(wire.delta, pieces), wire.completed()]
        log = [event | {"sequence_number": number} for number, event in enumerate(events)]
    await (await agent.next_call()).end(*log)
    if kind == "durable":
        (await agent.next_call()).respond(web.json_response({"output": "".join(pieces)}))
    assert wire.texts((await stream.final())["output"]) == ["It is [redacted]."] and b"dapi" not in stream.raw
