"""Every kind of call that is answered by an item of its own, and every way to declare a tool that a client runs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from proxy.protocol.wire.jsonio import Json

UNKNOWN_OUTCOME = (
    "The outcome of this call is unknown: the run was interrupted before it returned. "
    "It may or may not have taken effect, so check before repeating it."
)
# A computer call can be answered only with an image. This one is a single pixel.
_BLANK_SCREEN = {
    "type": "computer_screenshot",
    "image_url": "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg==",
}
_SHELL_FAILURE = {"stdout": "", "stderr": UNKNOWN_OUTCOME, "outcome": {"type": "timeout"}}


@dataclass(frozen=True, slots=True)
class CallKind:
    """One row of the table: a type of call, the type of its result, and how to tell who runs it."""

    type: str
    result_type: str
    # The types in a request's `tools` that give the call to the client.
    tool_types: tuple[str, ...] = ()
    # The field that says what the call is to do.
    payload: str = ""
    # The fields of a result which says that nobody knows what happened.
    unknown: Json = field(default_factory=lambda: {"output": UNKNOWN_OUTCOME})
    # The call names its tool, so the type of a declaration is not enough.
    named: bool = False
    # The result's `output` may be any text, so it can be shortened.
    text_output: bool = False
    # The result must have an `id`, which is then the call's.
    result_needs_id: bool = False
    # The agent goes on with it once the client has answered the calls that it made.
    resumes: bool = False


FUNCTION = CallKind("function_call", "function_call_output", ("function",), "arguments", named=True, text_output=True)
KINDS = (
    FUNCTION,
    CallKind("custom_tool_call", "custom_tool_call_output", ("custom",), "input", named=True, text_output=True),
    CallKind(
        "computer_call",
        "computer_call_output",
        ("computer", "computer_use_preview"),
        unknown={"output": _BLANK_SCREEN, "status": "incomplete"},
    ),
    CallKind(
        "local_shell_call",
        "local_shell_call_output",
        ("local_shell",),
        "action",
        text_output=True,
        result_needs_id=True,
    ),
    CallKind("shell_call", "shell_call_output", ("shell",), "action", {"output": [_SHELL_FAILURE]}),
    CallKind(
        "apply_patch_call",
        "apply_patch_call_output",
        ("apply_patch",),
        "operation",
        {"output": UNKNOWN_OUTCOME, "status": "failed"},
        text_output=True,
    ),
    CallKind("tool_search_call", "tool_search_output", (), "arguments", {"tools": [], "status": "incomplete"}),
    CallKind("clock_call", "clock_call_output", result_needs_id=True),
    CallKind(
        "program",
        "program_output",
        (),
        "code",
        {"result": UNKNOWN_OUTCOME, "status": "incomplete"},
        result_needs_id=True,
        resumes=True,
    ),
    CallKind("video_metadata_call", "video_metadata_call_output"),
    CallKind(
        "video_read_call",
        "video_read_call_output",
        unknown={"output": UNKNOWN_OUTCOME, "execution": "client", "status": "completed"},
    ),
)
BY_CALL_TYPE = {kind.type: kind for kind in KINDS}
BY_RESULT_TYPE = {kind.result_type: kind for kind in KINDS}

# Items that declare tools in the middle of a history.
_DECLARING_TYPES = ("additional_tools", "tool_search_output", "configuration_update")


def call_kind(item: Json) -> CallKind | None:
    return _kind_in(BY_CALL_TYPE, item)


def result_kind(item: Json) -> CallKind | None:
    return _kind_in(BY_RESULT_TYPE, item)


def _kind_in(table: dict[str, CallKind], item: Json) -> CallKind | None:
    item_type = item.get("type")
    kind = table.get(item_type) if isinstance(item_type, str) else None
    # A tool search that the server runs has no call id, and nothing waits for its result.
    if kind and kind.type == "tool_search_call" and not item.get("call_id") and item.get("execution") != "client":
        return None
    return kind


def unknown_result(request: Json, key: str) -> Json:
    """The result for a call, or a granted approval, that never returned."""
    kind = call_kind(request) or FUNCTION
    result = {"type": kind.result_type, "call_id": key, **kind.unknown}
    if kind.result_needs_id:
        result["id"] = key
    if request.get("execution"):
        result["execution"] = request["execution"]
    return result


class ClientTools:
    """Knows which calls are the client's to run, from the tools that it declared."""

    def __init__(self, tools: Iterable[Any]) -> None:
        self._declared = {(tool["type"], tool["name"]) for tool in _flat(tools)}

    def __bool__(self) -> bool:
        return bool(self._declared)

    def runs(self, item: Json) -> bool:
        kind = call_kind(item)
        if kind is None:
            return False
        if item.get("execution"):
            return bool(item["execution"] == "client")
        if _is_hosted(item):
            return False
        name = _name_of(item) if kind.named else ""
        # An agent that knows only functions calls a custom tool as one.
        tool_types = ("function", "custom") if kind.named else kind.tool_types
        return any((tool_type, name) in self._declared for tool_type in tool_types)


def tools_declared_in(items: Iterable[Json]) -> list[Json]:
    """The type and name of each tool that a history's items add to those of the request."""
    tools = _flat(item.get("tools") for item in items if item.get("type") in _DECLARING_TYPES)
    return list({(tool["type"], tool["name"]): tool for tool in tools}.values())


def _flat(tools: Iterable[Any]) -> Iterator[Json]:
    """Opens lists, namespaces, updates and the nested spelling of Chat Completions."""
    waiting = list(tools)
    while waiting:
        tool = waiting.pop()
        if isinstance(tool, list):
            waiting += tool
        elif not isinstance(tool, dict) or _is_hosted(tool):
            continue
        elif tool.get("type") != "mcp" and (inner := [tool[key] for key in ("tools", "add", "replace") if key in tool]):
            waiting += inner
        elif isinstance(tool_type := tool.get("type", "function"), str):
            spec = tool[tool_type] if isinstance(tool.get(tool_type), dict) else tool
            yield {"type": tool_type, "name": _name_of(spec) if tool_type in ("function", "custom") else ""}


def _name_of(value: Json) -> str:
    name = value.get("name")
    return name if isinstance(name, str) else ""


def _is_hosted(value: Json) -> bool:
    """A shell in one of the server's containers."""
    environment = value.get("environment")
    return isinstance(environment, dict) and environment.get("type") != "local"
