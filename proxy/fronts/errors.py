"""The one shape of the proxy's errors."""

from proxy.protocol.wire.jsonio import Json

_TYPES = {401: "authentication_error", 403: "permission_error"}


def error_body(status: int, code: str, message: str, param: str | None = None) -> Json:
    """OpenAI's shape and Databricks' at once."""
    kind = "server_error" if status >= 500 else _TYPES.get(status, "invalid_request_error")
    error = {"type": kind, "code": code, "message": message, "param": param}
    return {"error": error, "error_code": code, "message": message}
