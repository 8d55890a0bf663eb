"""A request about a turn that exists, in the proxy's own terms: what to do to it before it is read."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.protocol.wire.jsonio import Json


@dataclass(frozen=True)
class Stop:
    pass


@dataclass(frozen=True)
class Steer:
    text: str


@dataclass(frozen=True)
class Answer:
    request_id: str
    # `approve` for an approval, or `text` for a question.
    given: Json
    # An answer that comes too late is passed over, and not refused.
    only_if_open: bool = False


Act = Stop | Steer | Answer


@dataclass(frozen=True)
class ByKey:
    """The caller's turn that was started with this idempotency key."""

    key: str


@dataclass(frozen=True)
class Visit:
    turn: str | ByKey
    acts: Sequence[Act] = ()
