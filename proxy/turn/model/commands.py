"""Everything that the machine can ask of the driver."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from proxy.protocol.model.items import Entry
from proxy.turn.model.inputs import AgentRun, DataRefused
from proxy.turn.model.record_change import Change


class Command:
    pass


Commands = Iterator[Command]


@dataclass(frozen=True)
class Prepare(Command):
    """Build the marked segment's request, with these entries after the history. Then `Prepared` or `SegmentEnded`."""

    additions: Sequence[Entry]


class Send(Command):
    """Send the prepared request. Then `Accepted` or `SegmentEnded`."""


@dataclass(frozen=True)
class CloseAgent(Command):
    """Drop the request or its connection. Then `SegmentEnded`, at once."""

    # Goes into the log ahead of the events that close the run's items, so that no later holder reads on past them.
    left_as: str | None = None


class Reattach(Command):
    """Read on from the agent's log. Then `Reattached`, `Accepted` if its start was in doubt, or `Disconnected`."""


class Detach(Command):
    """Drop the connection, and leave the segment as it is."""


@dataclass(frozen=True)
class CancelAgent(Command):
    """Ask the agent to end the segment's run. Then `AgentCancelled`."""

    agent_run: AgentRun | None


@dataclass(frozen=True)
class Append(Command):
    """Add the change's events, entries and items to the log. Its record is not written."""

    change: Change


@dataclass(frozen=True)
class Commit(Command):
    """Write the change once the log is flushed, however long that takes. Then `Committed` or `RecordChanged`."""

    change: Change
    # A stream may still be appending to the log, so the events are left for an `Append`.
    record_only: bool = False


class SendReadersToStore(Command):
    """Only the store can say how the turn goes on."""


@dataclass(frozen=True)
class AnswerCaller(Command):
    """Let the first caller have the turn's id, or the agent's refusal."""

    refused: bool = False


class AskAboutReaders(Command):
    """Then `ReadersReported`."""


@dataclass(frozen=True)
class WakeAt(Command):
    """Post `TimerFired` no later than `time`. With `on_event`, also post `Progressed` for the agent's next event."""

    time: float
    on_event: bool = False


@dataclass(frozen=True)
class Release(Command):
    """The last command: this driver is done with the turn."""

    lost: bool = False
    # Take the turn up again as the store has it, to end it there.
    refused: DataRefused | None = None
