"""What the HTTP transport needs of a front."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel

from proxy.config.route import Route
from proxy.config.settings import Settings
from proxy.gateway.ask import Ask
from proxy.gateway.visit import Visit
from proxy.protocol.wire import jsonio, sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.views.encoding import Encodes
from proxy.turn.views.response import with_failure_alone


class Call(NamedTuple):
    """An HTTP request. Its path is without escapes and stray slashes."""

    settings: Settings
    path: str
    headers: Mapping[str, str]
    body: bytes


class Encoder(Encodes):
    """Writes one turn for one client: as events, or as a result at its end."""

    # What follows the last event.
    ending = sse.DONE
    # A turn that failed before the headers went out is still a stream, and not an HTTP error.
    always_streams = False

    def __init__(self, turn: Turn) -> None:
        self.turn = turn

    @abstractmethod
    def interruption(self, error: RequestError) -> bytes:
        """The last bytes of a stream that is cut off before its turn's end."""

    def heartbeat(self) -> bytes:
        """What a silent stream is sent."""
        return sse.HEARTBEAT

    def result(self, response: Json) -> Json:
        return response

    def late_failure(self, response: Json) -> tuple[Iterable[bytes], bool]:
        """The body for a turn without an answer, once the status 200 has gone out, and whether to break it off."""
        return jsonio.dumps_in_slices(self.result(with_failure_alone(response))), False


class Watcher(Encoder):
    """One whose stream may end before its turn does."""

    # It is shown only what happened after `turn`, the record as its request found it or left it.
    from_now = False
    # The stream ends after this many seconds, or once the watcher has set `has_enough`.
    patience: float | None = None
    has_enough = False

    def opening(self) -> bytes:
        return b""

    @abstractmethod
    def parting(self, response: Json) -> bytes:
        """The last bytes of a stream that lacks the turn's end, given the Response as it stands."""


class Asked(NamedTuple):
    """A new turn or one that exists, and how to reply about it."""

    ask: Ask | Visit
    streams: bool
    encoder: Callable[[Turn], Encoder]
    # In its protocol, a client that hangs up on a stream means Stop.
    stops_if_left: bool = False


class Relayed(NamedTuple):
    """The call goes on as it is: to this route's host, or else to the first route's."""

    route: Route | None
    path: str
    is_agent_call: bool = False


class Reply(NamedTuple):
    """One that needs no turn."""

    body: Json | None
    status: int = 200
    headers: Mapping[str, str] = {}


# A `Visit` alone gets 202 and no body. None leaves the call to whatever else serves its path.
Parsed = Asked | Visit | Relayed | Reply | None


@dataclass(frozen=True)
class Endpoint:
    """One method and path of a front, and what /openapi.json says of it."""

    method: str
    path: str
    parse: Callable[[Call], Parsed]
    summary: str
    result: type
    body: type[BaseModel] | None = None
    # Also under /v1 and the other prefixes.
    under_each_base: bool = True
    status: int = 200
    # For a protocol that has errors of its own.
    refusal: Callable[[Call, RequestError], Reply] | None = None
