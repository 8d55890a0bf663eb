"""When a refused segment is sent again. Only results are retried, never exceptions or cancellation."""

import random
from collections.abc import Awaitable, Callable

import tenacity

from proxy.turn.change import Outcome

_LONGEST_BACKOFF = 30
_LONGEST_RETRY_AFTER = 3600


def _outcome(state: tenacity.RetryCallState) -> Outcome:
    assert state.outcome is not None
    outcome: Outcome = state.outcome.result()
    return outcome


def retrying(
    should_retry: Callable[[Outcome], bool],
    retry_for: float | None,
    before_sleep: Callable[[Outcome, float], Awaitable[None]],
    sleep: Callable[[float], Awaitable[None]],
) -> tenacity.AsyncRetrying:
    """Gives the last outcome once another wait would pass `retry_for`; None never gives up."""
    backoff = tenacity.wait_random_exponential(multiplier=0.5, min=0.1, max=_LONGEST_BACKOFF)

    def wait(state: tenacity.RetryCallState) -> float:
        asked = _outcome(state).retry_after
        if asked:
            return min(asked, _LONGEST_RETRY_AFTER) + random.uniform(0, min(1, asked / 4))
        left = _LONGEST_BACKOFF if retry_for is None else retry_for - (state.seconds_since_start or 0)
        return max(0.05, min(backoff(state), left - 0.01))

    async def announce(state: tenacity.RetryCallState) -> None:
        await before_sleep(_outcome(state), state.upcoming_sleep)

    return tenacity.AsyncRetrying(
        retry=tenacity.retry_if_result(lambda outcome: outcome is not None and should_retry(outcome)),
        wait=wait,
        stop=tenacity.stop_never if retry_for is None else tenacity.stop_before_delay(retry_for),
        before_sleep=announce,
        sleep=sleep,
        retry_error_callback=_outcome,
    )
