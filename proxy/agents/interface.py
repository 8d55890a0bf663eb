"""What the driver needs of a kind of agent. A kind builds requests and translates events, and does no I/O."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from proxy.config.settings import Route
from proxy.protocol.model.items import Entry
from proxy.protocol.stitch.stitcher import Stitcher
from proxy.turn.history.transcript import AgentHistory, Payload
from proxy.turn.model.inputs import AgentRun, How
from proxy.turn.model.record import Turn
from proxy.turn.model.run import Abilities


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


class Translator:
    """Owns the reading of one segment's bytes into a Responses stream, over however many connections it takes."""

    # What the agent calls this run, once that is known.
    run: AgentRun | None = None
    # The run is over, and what is missing of it is at `result_url`.
    needs_result = False
    # Whether a clean close after a terminal event is the run's end.
    ends_with_connection = True
    # How many events were new.
    count = 0

    def __init__(self, stitcher: Stitcher, history: AgentHistory) -> None:
        self._stitcher = stitcher
        self._history = history
        self._first_item = len(stitcher.output.items)
        # Called between two frames, where the agent began its run again.
        self.on_restart: Callable[[], None] = lambda: None

    def frames(self, chunk: bytes) -> Iterable[bytes]:
        """Each is read before the next is asked for. Raises BrokenLogError."""
        return (chunk,)

    def reconnect(self) -> str:
        """Forget what the last connection left unfinished, and give the query that reads on from there."""
        raise NotImplementedError

    def note_empty_log(self) -> None:
        """The log was read again to a clean end, and had nothing new."""

    def result_frames(self, result: Any) -> Iterable[bytes]:
        raise NotImplementedError


class Agent(ABC):
    """One route's agent. The methods that raise NotImplementedError are called only if `abilities` says so."""

    keeps_history: ClassVar[bool] = False
    # Statuses that are no stream, and yet mean that the run has started.
    started_statuses: ClassVar[tuple[int, ...]] = ()
    # Statuses that mean that the last run is still ending.
    busy_statuses: ClassVar[tuple[int, ...]] = ()

    def __init__(self, route: Route) -> None:
        self.route = route

    @abstractmethod
    def abilities(self, turn: Turn) -> Abilities: ...

    def opening(self, turn: Turn, last: Turn | None, history: AgentHistory, new_items: int) -> Turn:
        """A new turn as it is stored. It follows `last`, with `new_items` since. Raises if the agent cannot take it."""
        return turn

    @abstractmethod
    def request(self, turn: Turn, history: AgentHistory, additions: Sequence[Entry]) -> SegmentRequest:
        """The POST that starts the turn's marked segment. Raises TooLargeError or UnfitError."""

    def translator(self, turn: Turn, stitcher: Stitcher, history: AgentHistory) -> Translator | None:
        """None if the reply is a Responses stream as it comes."""
        return None

    def log_url(self, turn: Turn, run: AgentRun) -> str:
        raise NotImplementedError

    def result_url(self, turn: Turn, run: AgentRun) -> str:
        raise NotImplementedError

    def cancel_url(self, turn: Turn, run: AgentRun) -> str:
        raise NotImplementedError
