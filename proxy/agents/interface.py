"""What the driver needs of a kind of agent. A kind builds requests and reads events, and does no I/O."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from proxy.config.settings import Route
from proxy.protocol.items import Entry
from proxy.protocol.segment import SegmentParser
from proxy.protocol.stitcher import Stitcher
from proxy.turn.record import Turn
from proxy.turn.transcript import AgentHistory, Payload


class SegmentRequest(NamedTuple):
    url: str
    payload: Payload


class Agent(ABC):
    """One route's agent."""

    def __init__(self, route: Route) -> None:
        self.route = route

    def opening(self, turn: Turn, last: Turn | None, history: AgentHistory, new_items: int) -> Turn:
        """A new turn as it is stored. It follows `last`, with `new_items` since. Raises if the agent cannot take it."""
        return turn

    @abstractmethod
    def request(self, turn: Turn, history: AgentHistory, additions: Sequence[Entry]) -> SegmentRequest:
        """The POST that starts the turn's marked segment. Raises TooLargeError."""

    def parser(self, turn: Turn, stitcher: Stitcher, approved: Sequence[str]) -> SegmentParser:
        """Reads the reply's bytes. `approved` are the tools that the request allows the agent to run."""
        return SegmentParser(turn.id, stitcher, approved)
