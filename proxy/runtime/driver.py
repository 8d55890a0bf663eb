"""Runs one turn on its holder: sends each marked segment, and commits what the rules make of its end."""

import asyncio
import contextlib
import time
from dataclasses import replace

import structlog

from proxy.config.settings import Route
from proxy.protocol.events import notice
from proxy.protocol.segment import SegmentParser
from proxy.runtime.context import Context
from proxy.runtime.courier import Courier
from proxy.runtime.exchange import Exchange, Hooks
from proxy.runtime.ledger import Ledger
from proxy.runtime.log.turn_log import LostError, TurnLog
from proxy.runtime.opening import Opening
from proxy.runtime.work import Work
from proxy.store.database import StoreUnavailableError
from proxy.turn import moves, steering
from proxy.turn.change import Change, Facts, Limits, Outcome
from proxy.turn.failures import Failure
from proxy.turn.follow_up import additions_of
from proxy.turn.record import Turn
from proxy.turn.transcript import TooLargeError
from proxy.upstream.client import NotSentError, Reply
from proxy.upstream.headers import Credential
from proxy.upstream.retry import retrying

# Another instance may take a turn by force this long after asking it to stop.
FORCE_AFTER = 1.0

logger = structlog.get_logger()


class Driver:
    def __init__(
        self, context: Context, route: Route, turn: Turn, log: TurnLog, work: Work, credential: Credential | None
    ) -> None:
        self.route, self.log, self.work = route, log, work
        self.opening = Opening(caller_waiting=turn.epoch == 1 and not turn.request.background)
        self._context = context
        self._courier = Courier(context, route, turn.request, credential)
        self._ledger = Ledger(context, turn, log, work, self._facts)
        self._limits = Limits(route.max_segments, route.max_duration, context.settings.store.keep_turns, route.recover)
        self._exchange: Exchange | None = None
        self._halt: Failure | None = None
        self._wake: asyncio.Future[None] | None = None
        self._segment_ended_at: float | None = None
        self._accepted = self._out_of_step = self._retry_now = self._ended_uncommitted = False

    @property
    def turn(self) -> Turn:
        return self._ledger.turn

    @property
    def end_in_doubt(self) -> bool:
        return self._ledger.end_in_doubt

    def nudge(self) -> None:
        """The record or the instance has changed."""
        self._out_of_step = True
        self.wake_up()

    def offer(self, credential: Credential) -> None:
        if self._courier.offer(credential) and self.turn.waiting_for == "credential":
            self._retry_now = True
            self.wake_up()

    def halt(self, failure: Failure) -> None:
        """Close the agent's connection now. The turn's end follows."""
        if self._halt is None or (failure.code == "cancelled" and not self._ended_uncommitted):
            self._halt = failure
        if self._exchange:
            self._exchange.break_off(failure)
        self.wake_up()

    def end_without_store(self) -> None:
        """After `halt`: let readers go at once, and commit the same end when the store is back."""
        if not self.log.feed.closed:
            self._ended_uncommitted = True
            outcome = self._exchange.settle() if self._exchange else None
            self.log.end_uncommitted(moves.abort(self.turn, outcome, self._facts()).events)
            self.opening.finish(response=self.log.feed.response)

    def lose(self) -> None:
        self.log.lose()
        self.halt(Failure("proxy_interrupted", "another instance took the turn"))

    async def run_adopted(self, accepted: bool) -> None:
        """Go on with a turn that another driver began. A segment that it had marked died with it."""
        self._accepted = accepted
        self.work.stitcher.close_open_items("incomplete")
        self.log.append(*self.work.stitcher.take())
        died = Failure("proxy_interrupted", "the instance that ran the segment stopped")
        await self.run(adopted=True, outcome=Outcome("broken", failure=died) if self.turn.marked else None)

    async def run(self, adopted: bool = False, outcome: Outcome | None = None) -> None:
        try:
            going_on = await self._advance(outcome) if adopted else True
            while going_on:
                outcome = await self._deliver()
                going_on = outcome is not None and await self._advance(outcome)
        except LostError:
            logger.warning("turn_lost", turn=self.turn.id)
        except Exception:
            # The keeper finds a turn without a driver, and takes it up again from the store.
            logger.exception("driver_crashed", turn=self.turn.id)
        finally:
            self.lose()
            self.opening.finish(response=self.log.feed.response)

    async def _advance(self, outcome: Outcome | None) -> bool:
        """Whether a segment is now marked for this driver to send."""
        self._out_of_step = False
        if outcome and outcome.kind == "refused":
            self.opening.hold()

        def rule(turn: Turn, facts: Facts) -> Change:
            return (moves.abort if facts.halt and self._ended_uncommitted else moves.advance)(turn, outcome, facts)

        change = await self._ledger.commit(rule)
        if change.discard:
            self.opening.finish(self._exchange.refusal if self._exchange else None)
        self._exchange, self._accepted = None, False
        self._report(change, outcome)
        return self._ledger.holding and not change.discard

    async def _deliver(self) -> Outcome | None:
        """Send the marked segment until it is not refused. None: the turn ended or moved during a wait."""
        assert self.turn.leg is not None
        is_resume = self.turn.leg.reason == "answers"

        def should_retry(outcome: Outcome) -> bool:
            if outcome.kind != "refused" or outcome.failure is None or self._halt or self.opening.caller_waiting:
                return False
            return outcome.retryable or (is_resume and outcome.failure.code == "agent_credential_expired")

        policy = retrying(should_retry, None if is_resume else self.route.retry_for, self._postpone, self._pause)
        return await policy(self._attempt)

    async def _attempt(self, may_refresh: bool = True) -> Outcome | None:
        if not self.turn.marked and not await self._advance(None):
            return None
        outcome = await self._send_segment()
        refused = self._exchange.sent_headers if self._exchange and outcome.status in (401, 403) else None
        if refused is not None and may_refresh and self._courier.may_do_better_than(refused):
            await self._postpone(outcome, 0)
            return await self._attempt(may_refresh=False)
        return outcome

    async def _postpone(self, outcome: Outcome, delay: float) -> None:
        assert outcome.failure is not None
        logger.info("retrying", turn=self.turn.id, code=outcome.failure.code, delay=round(delay, 3))
        fingerprint = self._courier.fingerprint
        await self._ledger.commit(lambda turn, facts: moves.postpone(turn, outcome, delay, fingerprint, facts))
        self._exchange = None

    async def _pause(self, delay: float) -> None:
        with contextlib.suppress(TimeoutError):
            until = time.monotonic() + delay
            while not (self._halt or self.turn.stop or self._retry_now or moves.must_move(self.turn, self._facts())):
                if self._out_of_step:
                    await self._sync()
                else:
                    await asyncio.wait_for(self._woken(), until - time.monotonic())
        self._retry_now = False

    async def _send_segment(self) -> Outcome:
        exchange = self._start_exchange()
        if isinstance(exchange, Outcome):
            return exchange
        while not exchange.ended:
            if self.turn.stop:
                self.halt(Failure("cancelled", self.turn.stop))
            elif self._out_of_step:
                await self._sync()
            else:
                steer = steering.in_state(self.turn, "pending")
                may_go_on = self.turn.segments < self.route.max_segments
                exchange.cut_between_steps(steer is not None and steer.at == "step" and may_go_on)
                if not exchange.ended:
                    await self._woken()
        self._segment_ended_at = time.monotonic()
        return exchange.settle()

    def _start_exchange(self) -> Exchange | Outcome:
        turn, work = self.turn, self.work
        if self._halt:
            return Outcome("refused", failure=self._halt)
        additions = additions_of(turn, work.output.items)
        try:
            payload = self._courier.payload(turn, work.history, additions.entries)
        except TooLargeError as error:
            return Outcome("refused", failure=Failure("request_too_large", str(error)))
        work.note_edits(payload.edits)
        self._out_of_step = self._out_of_step or bool(work.edits)
        if trimmed := [item_id for kind, item_id in payload.edits if kind == "trimmed"]:
            fields = {"items": len(trimmed), "ids": trimmed[: moves.MAX_EDIT_IDS], "bytes": len(payload.data)}
            self.log.append([notice("trimmed", segment=turn.segments, **fields)])
        # The body is let go once it is sent: a turn may then be open for an hour.
        unsent = [payload.data]
        hooks = Hooks(
            lambda headers: self._send(headers, unsent.pop()),
            lambda: self._accept(additions),
            self._first_event,
            self.nudge,
        )
        segment = SegmentParser(turn.id, work.stitcher, payload.approved)
        time_left = self.route.max_duration - turn.running_time(time.time())
        self._exchange = Exchange(self.route, segment, work.stitcher, self.log, hooks, turn.segments == 1, time_left)
        self._exchange.may_stall = turn.state == "running"
        return self._exchange

    async def _send(self, headers: dict[str, str], data: bytes) -> Reply:
        headers |= await self._courier.headers()
        if time.monotonic() - self._ledger.checked_at > FORCE_AFTER:
            await self._check_mark()
        metrics = self._context.metrics
        metrics.segments.labels(self.route.name).inc()
        if self._segment_ended_at and self.turn.leg and self.turn.leg.attempts == 1:
            metrics.gap_seconds.labels(self.route.name).observe(time.monotonic() - self._segment_ended_at)
        return await self._courier.send(headers, data)

    async def _check_mark(self) -> None:
        """The mark is old, as after a freeze, so the turn may have been stopped or taken since."""
        try:
            stored = await self._context.store.turns.get(self.turn.id)
        except StoreUnavailableError as error:
            raise NotSentError(f"the proxy's store is down: {error}") from None
        if stored is None or stored.turn.stop or not self._ledger.holds(stored.turn):
            raise NotSentError("the turn was stopped or taken before the segment was sent")

    def _accept(self, additions: Change) -> None:
        self._accepted = True
        self.log.append(additions.events, additions.entries)
        self.work.take_in(additions)
        self._context.metrics.count_notices(self.route.name, additions.events)
        self.opening.finish()
        if additions.events or steering.in_state(self.turn, "pending"):
            self.nudge()

    def _first_event(self) -> None:
        if self.turn.segments == 1:
            self._context.metrics.first_event_seconds.labels(self.route.name).observe(
                time.time() - self.turn.created_at
            )

    async def _sync(self) -> None:
        self._out_of_step = False
        accepted = self._accepted
        if accepted:
            # The record must not call a steer read before the history that holds it is stored.
            await self.log.flushed()
        await self._ledger.amend(lambda turn, facts: moves.sync(turn, replace(facts, accepted=accepted)))

    def _facts(self) -> Facts:
        return Facts(
            now=time.time(),
            limits=self._limits,
            items=self.work.output.items,
            accepted=self._accepted,
            stalled_since=self._exchange.stalled_since if self._exchange else None,
            edits=tuple(self.work.edits),
            halt=self._halt,
            leaving=self._context.leaving,
            has_credential=self._courier.can_send,
            caller_waiting=self.opening.caller_waiting,
        )

    def _report(self, change: Change, outcome: Outcome | None) -> None:
        turn = change.turn
        log = logger.bind(turn=turn.id, route=turn.request.route, segments=turn.segments)
        if change.discard:
            code = outcome.failure.code if outcome and outcome.failure else ""
            self._context.metrics.turns.labels(turn.request.route, "refused", code).inc()
            log.info("turn_refused", status=outcome and outcome.status)
        elif turn.ended:
            code = turn.failure.code if turn.failure else ""
            self._context.metrics.turns.labels(turn.request.route, turn.state, code).inc()
            # The detail stays out of the log: an agent's error may quote the prompt.
            log.info("turn_ended", state=turn.state, code=code, status=outcome and outcome.status)
        elif turn.holder is None:
            log.info("turn_released", waiting_for=turn.waiting_for)
        else:
            log.info("segment_marked", reason=turn.leg and turn.leg.reason)

    def _woken(self) -> asyncio.Future[None]:
        self._wake = asyncio.get_running_loop().create_future()
        return self._wake

    def wake_up(self) -> None:
        if self._wake and not self._wake.done():
            self._wake.set_result(None)
