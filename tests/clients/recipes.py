"""Runs the recipes of docs/clients.md as they are printed."""

import asyncio
import io
import re
import subprocess
from functools import partial
from pathlib import Path

from tests.sdk.asking import ANSWER_END

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "docs" / "clients.md"


def _python(code):
    printed = io.StringIO()
    exec(code, {"print": partial(print, file=printed)})
    return printed.getvalue()


def _js(code):
    # Each major version of openai is installed under a name of its own.
    command = ["node", "--input-type=module", "--eval", code.replace('from "openai"', 'from "openai-7"')]
    return subprocess.check_output(command, cwd=HERE, text=True, timeout=60)


async def assert_prints_the_answer(heading, api):
    language, code = re.search(rf"^### {heading}\n.*?```(\w+)\n(.*?)```", PAGE.read_text(), re.S | re.M).groups()
    code = code.replace("http://127.0.0.1:8080", api.url).replace("mas-1a2b", "supervisor")
    printed = await asyncio.to_thread({"python": _python, "js": _js}[language], code)
    assert printed.strip().endswith(ANSWER_END)
