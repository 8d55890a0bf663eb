"""Types cells into a real Jupyter kernel. `tests/e2e/test_install.py` runs it, with the simulator's address."""

import json
import sys
from urllib.parse import quote
from urllib.request import urlopen

from jupyter_client.manager import start_new_kernel

SIMULATOR = sys.argv[1]
SET_UP = f"""
import proxy
from openai import AsyncOpenAI, OpenAI

def held(gateway, task, **how):
    options = dict(custom_inputs=dict(simulator=dict(task=task, hold="tool")))
    client = OpenAI(base_url=gateway.url + "/v1", api_key="token")
    return client.responses.create(model="any", input="Why?", extra_body=options, **how)

workspace = {SIMULATOR!r}
gateway = proxy.start(workspace)
"""
AWAITING = """
client = AsyncOpenAI(base_url=gateway.url + "/v1", api_key="token")
print((await client.responses.create(model="any", input="Why?")).longtask["segments"])
"""
INTERRUPTED = """
with proxy.start(workspace + "/responses", agent="background") as second:
    for event in held(second, "interrupted", stream=True):
        pass
"""
LEFT_OPEN = """
third = proxy.start(workspace + "/responses", agent="background")
turn = held(third, "left open", background=True)
"""


def until_held(task):
    with urlopen(f"{SIMULATOR}/simulator/tasks/{quote(task)}/wait?until=holding") as reply:
        assert json.load(reply)["holding"]


def cell(code):
    """All that the cell showed."""
    shown = []
    reply = client.execute_interactive(code, timeout=120, output_hook=lambda message: shown.append(message["content"]))
    assert reply["content"]["status"] == "ok", reply["content"]
    return "".join(content.get("text", "") for content in shown)


manager, client = start_new_kernel()
try:
    assert cell(SET_UP) == ""
    assert cell(AWAITING) == "3\n"

    client.execute(INTERRUPTED)
    until_held("interrupted")
    manager.interrupt_kernel()
    assert client.get_shell_msg(timeout=120)["content"]["ename"] == "KeyboardInterrupt"
    assert cell(AWAITING) == "3\n"

    assert cell(LEFT_OPEN) == ""
    until_held("left open")
finally:
    client.stop_channels()
    manager.shutdown_kernel()
