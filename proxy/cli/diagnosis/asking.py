"""One GET request and its answer. No GET can start an agent."""

import asyncio
import contextlib
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from proxy.agents import KINDS
from proxy.agents.signs import Signs
from proxy.cli.diagnosis.report import Mark
from proxy.config.route import Route
from proxy.config.settings import Workspace
from proxy.protocol.model import dialect
from proxy.protocol.model.items import string_at
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.upstream.client import Client, ConnectionLostError
from proxy.upstream.headers import workspace_header

TIMEOUT = 15


@dataclass(frozen=True)
class Answer:
    status: int
    body: Json
    # A redirect or a web page, in words.
    detour: str

    @property
    def ok(self) -> bool:
        return self.status == 200 and bool(self.body)

    @property
    def words(self) -> str:
        """What it says is wrong. FastAPI says that in `detail`."""
        return str(dialect.error_in(self.body) or string_at(self.body, "detail"))

    def __str__(self) -> str:
        said = self.detour or self.words
        return f"HTTP {self.status}" + (f", {said}" if said else "")


@dataclass
class Asker:
    """Asks on behalf of one route. It raises NotSentError or ConnectionLostError if a host does not answer."""

    client: Client
    route: Route
    # The mark for what a turn could still prove wrong: a narrow token may query an agent and read nothing about it.
    doubt: Mark
    credential: dict[str, str] = field(default_factory=dict)

    @property
    def signs(self) -> Signs:
        return KINDS[self.route.agent].signs

    async def get(self, path: str) -> Answer:
        return await self.ask(self.route.origin + path)

    async def ask(self, url: str, workspace: Workspace | None = None) -> Answer:
        headers = {**self.credential, **workspace_header(workspace.id if workspace else self.route.workspace_id)}
        try:
            async with asyncio.timeout(TIMEOUT):
                with contextlib.closing(await self.client.send("GET", url, headers)) as reply:
                    data = await reply.short_body()
        except TimeoutError:
            raise ConnectionLostError(f"{urlsplit(url).netloc} gave no answer in {TIMEOUT} s") from None
        detour = "a web page" if reply.content_type == "text/html" else ""
        if 300 <= reply.status < 400:
            detour = f"a redirect to {reply.headers.get('Location', '').partition('?')[0]}"
        return Answer(reply.status, jsonio.object_in(data), detour)
