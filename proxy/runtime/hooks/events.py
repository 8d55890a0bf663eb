"""The hooks that one change of a turn causes."""

import hashlib
import time
from collections.abc import Sequence

from proxy.config.settings import Settings, Webhook
from proxy.protocol.wire import jsonio
from proxy.protocol.wire.jsonio import Json
from proxy.store.outbox import Hook
from proxy.turn.model.record import Turn

MAX_METADATA_BYTES = 64 * 1024


def hooks_of(settings: Settings, turn: Turn, news: Sequence[str]) -> list[Hook]:
    """`turn` is the record as it will be committed. Its `move` is in each id, so a repeated commit is one hook."""
    hooks = []
    for kind in news:
        if receivers := [each.receiver for each in settings.webhooks if _wants(each, turn, kind)]:
            hook_id = "evt_" + hashlib.sha256(f"{turn.id} {turn.move} {kind}".encode()).hexdigest()[:32]
            event = {"id": hook_id, "object": "event", "created_at": int(time.time()), "type": kind}
            body = jsonio.dumps(event | {"data": _data_of(turn)})
            hooks += [Hook(hook_id, receiver, body) for receiver in receivers]
    return hooks


def _wants(webhook: Webhook, turn: Turn, kind: str) -> bool:
    return (
        (webhook.turns == "all" or turn.request.background)
        and (webhook.events is None or kind in webhook.events)
        and (webhook.routes is None or turn.request.route in webhook.routes)
    )


def _data_of(turn: Turn) -> Json:
    """No prompt and no answer: a receiver fetches those with a credential of its own."""
    metadata = turn.request.body.get("metadata") or {}
    return {
        "id": turn.id,
        "route": turn.request.route,
        "owner": turn.shown_owner,
        "conversation_id": turn.conversation_id,
        "metadata": metadata if len(jsonio.dumps(metadata)) <= MAX_METADATA_BYTES else None,
        "waiting_for": "answers" if turn.ended and turn.pending else turn.waiting_for,
        "code": turn.failure.code if turn.failure else None,
    }
