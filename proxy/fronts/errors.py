"""The one shape of the proxy's errors."""

from typing_extensions import TypedDict

_TYPES = {401: "authentication_error", 403: "permission_error"}


class ErrorDetail(TypedDict):
    type: str
    code: str
    message: str
    param: str | None


class Error(TypedDict):
    """OpenAI's shape and Databricks' at once."""

    error: ErrorDetail
    error_code: str
    message: str


def error_body(status: int, code: str, message: str, param: str | None = None) -> Error:
    kind = "server_error" if status >= 500 else _TYPES.get(status, "invalid_request_error")
    error = ErrorDetail(type=kind, code=code, message=message, param=param)
    return Error(error=error, error_code=code, message=message)
