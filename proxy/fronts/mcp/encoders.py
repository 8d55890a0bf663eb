"""The replies about a turn: a call that waits for it, one that does not, and a task."""

import secrets
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from proxy.fronts.interface import Watcher
from proxy.fronts.mcp import elicitation, rpc
from proxy.fronts.mcp.results import clipped, open_requests, refusal, result_of
from proxy.fronts.mcp.rpc import Exchange
from proxy.fronts.mcp.tools import WAIT
from proxy.protocol.model.items import string_at, text_of
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import Turn
from proxy.turn.views import events
from proxy.turn.views.response import response_of

# The official clients give up on a call that asks more than ten times. The model then gets a result, and waits anew.
_MOST_ROUNDS = 8
_POLL_EVERY_MS = 2000
_LONGEST_PROGRESS = 200


class Asking(NamedTuple):
    """Whether this call may show its user a form, and how often it has come back with one."""

    may_ask: bool
    rounds: int = 0


class Reporting(Watcher):
    """A tool's result for the turn as it stands."""

    def __init__(self, exchange: Exchange, turn: Turn, is_stop: bool = False) -> None:
        super().__init__(turn)
        self._exchange = exchange
        self._is_stop = is_stop

    def result(self, response: Json) -> Json:
        return self._exchange.reply(self._said_of(response))

    def encode(self, shown: Sequence[events.Event]) -> bytes:
        """Only a call that waits has a stream."""
        return b""

    def parting(self, response: Json) -> bytes:
        return rpc.frame(self.result(response))

    def interruption(self, error: RequestError) -> bytes:
        if self.turn.ended:
            return rpc.frame(self._exchange.reply(refusal(f"{error.message} Call {WAIT} with id {self.turn.id}.")))
        # The turn goes on, and the next call finds it on any instance.
        return self.parting(response_of(self.turn, []))

    def _said_of(self, response: Json) -> Json:
        result = result_of(response, self._exchange.places, self._exchange.elicits)
        return result | {"isError": False} if self._is_stop else result


class Waiting(Reporting):
    """Sends progress until the turn ends, needs a person, or outlasts the call's patience."""

    ending = b""
    from_now = True

    def __init__(self, exchange: Exchange, asking: Asking, patience: float, turn: Turn) -> None:
        super().__init__(exchange, turn)
        self.patience = patience
        self._asking = asking
        self._progress = 0
        self._doing = f"Working on {turn.id}"
        self._name = secrets.token_hex(4)
        # The ids of the forms that an older client was sent.
        self._forms: list[str] = []

    def opening(self) -> bytes:
        return self._report() + b"".join(self._ask(response_of(self.turn, [])["longtask"]))

    def heartbeat(self) -> bytes:
        return self._report() or super().heartbeat()

    def encode(self, shown: Sequence[events.Event]) -> bytes:
        frames: list[bytes] = []
        for event in shown:
            match event:
                case events.ToolBegan():
                    frames.append(self._report(f"Calling {string_at(event.item, 'name') or 'a tool'}"))
                case events.MessageEnded():
                    frames.append(self._report(text_of(event.item)))
                case events.Waiting():
                    frames.append(self._report(f"Waiting for: {event.news['waiting_for']}"))
                    frames += self._ask(event.news)
                case events.Ended():
                    frames.append(self.parting(event.response))
        return b"".join(frames)

    def parting(self, response: Json) -> bytes:
        # A form must not outlive its call: the next call would show a second one beside it.
        closings = ({"method": "notifications/cancelled", "params": {"requestId": each}} for each in self._forms)
        return b"".join(map(rpc.frame, closings)) + super().parting(response)

    def _said_of(self, response: Json) -> Json:
        requests = open_requests(response["longtask"])
        may_ask, rounds = self._asking
        if not (requests and may_ask and self._exchange.is_current and rounds < _MOST_ROUNDS):
            return super()._said_of(response)
        return {
            "resultType": "input_required",
            "inputRequests": elicitation.forms_for(requests, self.turn.id, self._exchange.places),
            "requestState": elicitation.state_of(self.turn.id, rounds + 1),
        }

    def _ask(self, status: Json) -> Iterator[bytes]:
        """An older client is asked while its call stays open. Any other call ends here."""
        requests = open_requests(status)
        if self._asking.may_ask and not self._exchange.is_current:
            for key, form in elicitation.forms_for(requests, self.turn.id, self._exchange.places).items():
                self._forms.append(elicitation.id_of(self.turn.id, self._name, key))
                yield rpc.frame({"id": self._forms[-1], **form})
        elif requests:
            self.has_enough = True

    def _report(self, doing: str = "") -> bytes:
        if (token := self._exchange.progress_token) is None:
            return b""
        self._progress += 1
        self._doing = clipped(doing, _LONGEST_PROGRESS) or self._doing
        params = {"progressToken": token, "progress": self._progress, "message": self._doing}
        return rpc.frame({"method": "notifications/progress", "params": params})


class Acknowledging(Reporting):
    def _said_of(self, response: Json) -> Json:
        return {}


class CreatingTask(Reporting):
    def _said_of(self, response: Json) -> Json:
        return {"resultType": "task", **_working(self.turn)}


class ReportingTask(Reporting):
    def __init__(self, exchange: Exchange, keep_turns: float, turn: Turn) -> None:
        super().__init__(exchange, turn)
        self._keep_turns = keep_turns

    def _said_of(self, response: Json) -> Json:
        status = response["longtask"]
        task = _working(self.turn)
        if ended_at := status["ended_at"]:
            lifetime = ended_at - self.turn.created_at + self._keep_turns
            task |= {"lastUpdatedAt": _time(ended_at), "ttlMs": int(lifetime * 1000)}
            if status["state"] == "cancelled":
                return task | {"status": "cancelled"}
            # A task's `failed` is for errors of the protocol.
            return task | {"status": "completed", "result": {"resultType": "complete", **super()._said_of(response)}}
        if requests := open_requests(status):
            task["statusMessage"] = f"Waiting for a person to decide at {self._exchange.places.to_answer(self.turn.id)}"
            if self._exchange.elicits:
                forms = elicitation.forms_for(requests, self.turn.id, self._exchange.places)
                task |= {"status": "input_required", "inputRequests": forms}
        return task


def _working(turn: Turn) -> Json:
    return {
        "taskId": turn.id,
        "status": "working",
        "createdAt": _time(turn.created_at),
        "lastUpdatedAt": _time(turn.since),
        # An unfinished turn is never deleted.
        "ttlMs": None,
        "pollIntervalMs": _POLL_EVERY_MS,
    }


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
