"""What the driver needs of a kind of agent. A kind builds requests and translates events, and does no I/O."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from proxy.agents.signs import Signs
from proxy.config.route import Route
from proxy.protocol.model.items import Entry, type_of
from proxy.protocol.stitch.stitcher import Stitcher
from proxy.protocol.wire import sse
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history.transcript import AgentHistory, Payload
from proxy.turn.model.inputs import AgentRun, How, SegmentEnded
from proxy.turn.model.record import Turn
from proxy.turn.model.run import Abilities

AGENT_RESTARTED = "agent_restarted"
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2


class Fetch(NamedTuple):
    """A GET that reads on in a run. Its reply is a stream, or else one JSON value."""

    url: str
    is_json: bool = False
    # Seconds to wait first.
    pause: float = 0


class Listing(NamedTuple):
    """The items that a run has finished so far. From the first listing on, the run is no longer streamed."""

    items: list[Json]


class SegmentRequest(NamedTuple):
    url: str
    payload: Payload


class UnfitError(Exception):
    """This kind of agent cannot be sent what the turn has."""


class BrokenLogError(Exception):
    """Going on with this log could double or shorten the answer."""

    def __init__(self, detail: str, how: How = "unreadable") -> None:
        super().__init__(detail)
        self.how = how


def frame_of(name: bytes, payload: bytes) -> bytes:
    """An event as it came, and whole, so that a cut leaves no half of one in the parser."""
    frame = sse.frame(payload.replace(b"\n", b"\ndata: "))
    return b"event: %b\n%b" % (name, frame) if name else frame


class Translator:
    """Owns the reading of one segment's bytes into a Responses stream, over however many connections it takes."""

    # What the agent calls this run, once that is known.
    run: AgentRun | None = None
    # The open connection has no more to give, and the run goes on at `next_fetch`.
    needs_fetch = False
    # Whether a clean close after a terminal event is the run's end.
    ends_with_connection = True
    # An event was new, since a connection was last lost.
    has_news = False

    def __init__(self, stitcher: Stitcher) -> None:
        self._stitcher = stitcher
        self._first_item = len(stitcher.output.items)
        self._pause = 0.0
        # Called between two frames, where the agent began its run again.
        self.on_restart: Callable[[], None] = lambda: None

    def frames(self, chunk: bytes) -> Iterable[bytes]:
        """Each is read before the next is asked for. Raises BrokenLogError."""
        return (chunk,)

    def next_fetch(self) -> Fetch:
        """Forget what the last connection left unfinished, and say where to read on."""
        raise NotImplementedError

    def json_frames(self, result: Any) -> Iterable[bytes | Listing]:
        raise NotImplementedError

    def note_refusal(self, status: int) -> bool:
        """A fetch did not get what it asked for. Says whether `next_fetch` has another way."""
        return False

    def note_clean_end(self) -> None:
        """The agent closed a stream in good order."""

    def _next_pause(self) -> float:
        """Between polls. A run that is nearly over is soon read, and a long one costs its agent little."""
        self._pause = min(_LONGEST_PAUSE, 2 * self._pause or _FIRST_PAUSE)
        return self._pause

    def _own_items(self) -> list[Json]:
        return self._stitcher.output.snapshot()[self._first_item :]

    def _restart(self) -> None:
        """An agent that crashed may run its handler again, into the same log. Shown text cannot be taken back."""
        if any(type_of(item) == "message" for item in self._own_items()):
            raise BrokenLogError("the agent started its run again, after some of its text was shown", "restarted")
        self.on_restart()


class Agent(ABC):
    """One route's agent. The methods that raise NotImplementedError are called only if `abilities` says so."""

    signs: ClassVar[Signs]
    keeps_history: ClassVar[bool] = False
    # Statuses that are no stream, and yet mean that the run has started.
    started_statuses: ClassVar[tuple[int, ...]] = ()

    def __init__(self, route: Route) -> None:
        self.route = route

    @abstractmethod
    def abilities(self, turn: Turn) -> Abilities: ...

    def opening(self, turn: Turn, last: Turn | None, history: AgentHistory, new_items: int) -> Turn:
        """A new turn as it is stored. It follows `last`, with `new_items` since."""
        return turn

    def require_fit(self, turn: Turn, history: AgentHistory) -> None:
        """Raises RequestError if the agent cannot be sent this new turn."""
        return

    @abstractmethod
    def request(self, turn: Turn, history: AgentHistory, additions: Sequence[Entry]) -> SegmentRequest:
        """The POST that starts the turn's marked segment. Raises TooLargeError or UnfitError."""

    def headers(self, turn: Turn) -> dict[str, str]:
        return {}

    def explain(self, turn: Turn, refusal: SegmentEnded) -> SegmentEnded:
        """What it means when this kind refuses the POST."""
        return refusal

    def translator(self, turn: Turn, stitcher: Stitcher, history: AgentHistory) -> Translator:
        return Translator(stitcher)

    def cancel_url(self, turn: Turn, run: AgentRun) -> str:
        raise NotImplementedError
