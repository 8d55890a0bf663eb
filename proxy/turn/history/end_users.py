"""Tells apart the people behind one owner, by whatever a request says of them."""

import hashlib
import re
from collections.abc import Iterable

from proxy.turn.model.record import Request

# Such as X-OpenWebUI-User-Id, X-User-Email or Remote-User. A token or a request's id would differ from call to call.
_NAMES_A_USER = re.compile(r"(user|email|principal)[-_]?(id|name|identity)?\Z", re.IGNORECASE)
_IN_THE_BODY = ("user", "safety_identifier", "custom_inputs")


def digest_of_headers(headers: Iterable[tuple[str, str]]) -> str:
    named = sorted((name.lower(), value) for name, value in headers if _NAMES_A_USER.search(name))
    return hashlib.sha256(ascii(named).encode()).hexdigest() if named else ""


def end_user_of(request: Request) -> list[object]:
    # Databricks' agents are told of their user in `context`.
    context = request.body.get("context")
    user_id = context.get("user_id") if isinstance(context, dict) else None
    return [request.user_headers, user_id, *(request.body.get(key) or None for key in _IN_THE_BODY)]
