"""One GET request and its answer. No GET can start an agent."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from proxy.protocol.model import dialect
from proxy.protocol.model.items import string_at
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.upstream.client import Client, ConnectionLostError

TIMEOUT = 15


@dataclass(frozen=True)
class Answer:
    status: int
    body: Json
    # A redirect or a web page, in words.
    detour: str

    @property
    def words(self) -> str:
        """What it says is wrong. FastAPI says that in `detail`."""
        return str(dialect.error_in(self.body) or string_at(self.body, "detail"))

    def __str__(self) -> str:
        said = self.detour or self.words
        return f"HTTP {self.status}" + (f", {said}" if said else "")


async def ask(client: Client, url: str, headers: Mapping[str, str]) -> Answer:
    """Raises NotSentError or ConnectionLostError if the host does not answer."""
    try:
        async with asyncio.timeout(TIMEOUT):
            with contextlib.closing(await client.send("GET", url, headers)) as reply:
                data = await reply.short_body()
    except TimeoutError:
        raise ConnectionLostError(f"{urlsplit(url).netloc} gave no answer in {TIMEOUT} s") from None
    detour = "a web page" if reply.content_type == "text/html" else ""
    if 300 <= reply.status < 400:
        detour = f"a redirect to {reply.headers.get('Location', '').partition('?')[0]}"
    return Answer(reply.status, jsonio.object_in(data), detour)
