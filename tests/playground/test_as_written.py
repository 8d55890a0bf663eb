"""What is shown, sent and copied is what was written."""

import json

import pytest
from playwright.async_api import expect

from tests.playground.chat import CLIPBOARD, PHONE
from tests.support import wire

LONG_ID = 1234567890123456789
ARABIC = "ارتفعت الإيرادات في الربع الثالث."
SQL = "SELECT region, SUM(amount) AS revenue\nFROM orders\nWHERE note <> '<b>'\nGROUP BY region"


def genie_answer():
    """Genie's cells are text, and a part with a query repeats its rows as a Markdown table."""
    query = {
        "sql": f"\n{SQL}",
        "columns": [{"name": "region", "type": "STRING"}, {"name": "<i>revenue</i>", "type": "DECIMAL(18,2)"}],
        "preview_rows": [["<b>EMEA</b>", "12.50"], [None, LONG_ID], ["x" * 80, "0"]],
        "total_row_count": 120,
    }
    parts = [
        {"text": "Revenue **rose**."},
        {"text": "By region:\n\n| region | revenue |\n|---|---|\n| EMEA | 12.50 |", "metadata": query},
        {"text": "", "metadata": {"sql": "SELECT 1", "columns": 7, "preview_rows": "odd"}},
        {"text": "That is all."},
    ]
    return wire.done(wire.message_item("") | {"content": [{"type": "output_text"} | part for part in parts]})


@pytest.mark.soak
async def test_indentation_and_long_numbers_reach_the_agent_and_the_approval(agent, open_chat):
    chat = await open_chat(agent)
    await chat.connect({"custom_inputs": {"order": LONG_ID}})
    await chat.page.reload()
    await chat.say("    if a:\n        b()\n")
    call = await agent.next_call()
    assert wire.texts(call.history) == ["    if a:\n        b()\n"]
    assert call.body["custom_inputs"]["order"] == LONG_ID

    twice = '{"to": "ada", "to": "eve"}'
    arguments = [f'{{"order": {LONG_ID}, "sums": [1.10, 1e400]}}', {"order": LONG_ID}, twice]
    await call.finish(
        *(wire.done(wire.approval(f"ap{n}")["item"] | {"arguments": each}) for n, each in enumerate(arguments))
    )
    await expect(chat.cards).to_contain_text([f"order{LONG_ID}sums[ 1.10, 1e400 ]", f"order{LONG_ID}", twice])
    await expect(chat.page.locator(".gist").first).to_have_text(str(LONG_ID))


async def test_an_answer_is_shown_whole_in_its_direction_or_raw_and_is_copied_with_its_sources(agent, open_chat):
    chat = await open_chat(agent, device=CLIPBOARD)
    code = "def __init__(self, *args, **kwargs)"
    nested = "".join(f"{'  ' * depth}- level {depth + 1}\n" for depth in range(12))
    text = f"    indented\n\n{nested}\nAfter the list\n\n{code}\n\n99. a\n100. b\n\n{ARABIC}\n\n- {ARABIC}"
    message = wire.message_item(text)
    message["content"][0]["annotations"] = [{"type": "url_citation", "title": "Terms", "url": "https://example.com/t"}]
    await chat.say("Why?")
    await (await agent.next_call()).finish(wire.done(message))

    prose = chat.page.locator(".prose")
    await expect(prose).to_contain_text("level 12 After the list")
    await expect(prose.get_by_text("After the list")).to_have_css("direction", "ltr")
    for each in await prose.get_by_text(ARABIC).all():
        await expect(each).to_have_css("direction", "rtl")
    room, needed = await prose.locator("ol").evaluate(
        """(list) => {
            const {font, paddingLeft} = getComputedStyle(list);
            const pen = Object.assign(new OffscreenCanvas(1, 1).getContext("2d"), {font});
            return [parseFloat(paddingLeft), pen.measureText("100. ").width];
        }"""
    )
    assert room >= needed

    await chat.button("Raw text").click()
    assert await chat.page.locator(".plain").text_content() == text
    await chat.button("Raw text").click()
    await expect(chat.feed).not_to_contain_text(code)
    assert await chat.copied() == f"{text}\n\nSources:\n1. Terms: https://example.com/t"


@pytest.mark.soak
async def test_a_genie_answer_shows_its_sql_and_one_table_of_its_rows(agent, open_chat):
    chat = await open_chat(agent, device=PHONE | CLIPBOARD)
    await chat.box.fill("Why?")
    await chat.button("Send").tap()
    await (await agent.next_call()).finish(wire.call(arguments=json.dumps({"sql": SQL})), wire.result(), genie_answer())
    for _ in range(2):
        await expect(chat.page.locator(".prose")).to_have_text(["Revenue rose.", "By region:", "That is all."])
        await expect(chat.page.locator(".query pre")).to_have_text([SQL, "SELECT 1"])
        await expect(chat.page.get_by_role("columnheader")).to_have_text(["region", "<i>revenue</i>"])
        cells = chat.page.get_by_role("cell")
        await expect(cells).to_have_text(["<b>EMEA</b>", "12.50", "null", str(LONG_ID), "x" * 80, "0"])
        await expect(cells.nth(1)).to_have_css("text-align", "right")
        await chat.shows("3 of 120 rows")
        await chat.page.reload()
    assert f"```sql\n{SQL}\n```" in await chat.copied()
    await chat.is_accessible()
