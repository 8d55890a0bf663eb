"""The requests that the proxy turns down, by code."""

STATUS_OF = {
    "invalid_json": 400,
    "invalid_request": 400,
    "invalid_stream_id": 400,
    "previous_response_not_found": 400,
    "websocket_connection_limit_reached": 400,
    "credential_required": 401,
    "invalid_key": 401,
    "invalid_token": 401,
    "host_not_allowed": 403,
    "origin_not_allowed": 403,
    "caller_not_allowed": 403,
    "read_only": 403,
    "not_found": 404,
    "response_not_found": 404,
    "conversation_not_found": 404,
    "item_not_found": 404,
    "model_not_found": 404,
    "steer_not_found": 404,
    "pending_request_not_found": 404,
    "request_timeout": 408,
    "already_answered": 409,
    "conversation_busy": 409,
    "idempotency_conflict": 409,
    "steering_already_read": 409,
    "turn_not_finished": 409,
    "turn_not_running": 409,
    "turn_not_waiting": 409,
    "turn_waiting": 409,
    "stream_expired": 410,
    "request_too_large": 413,
    "steer_too_large": 413,
    "request_not_stored": 422,
    "owner_limit_reached": 429,
    "too_many_requests_queued": 429,
    "internal_error": 500,
    "turn_unreadable": 500,
    "identity_unavailable": 503,
    "instance_unhealthy": 503,
    "renderer_busy": 503,
    "shutting_down": 503,
    "store_full": 503,
    "store_unavailable": 503,
    "too_many_sockets": 503,
    "too_many_turns": 503,
    "agent_unreachable": 504,
    "stream_interrupted": 504,
}


class RequestError(Exception):
    def __init__(self, code: str, message: str, param: str | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = STATUS_OF[code]
        self.code = code
        self.message = message
        self.param = param
        self.retry_after = retry_after
