"""The events by which an open item other than a message or reasoning shows its progress."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Progress:
    item_type: str
    # The item's field that the event streams, or gives whole.
    field: str = ""


_STREAMED = {
    "function_call_arguments": Progress("function_call", "arguments"),
    "custom_tool_call_input": Progress("custom_tool_call", "input"),
    "mcp_call_arguments": Progress("mcp_call", "arguments"),
    "code_interpreter_call_code": Progress("code_interpreter_call", "code"),
    "shell_call_output_content": Progress("shell_call_output"),
}
_PHASES = {
    "file_search_call": ("in_progress", "searching", "completed"),
    "web_search_call": ("in_progress", "searching", "completed"),
    "code_interpreter_call": ("in_progress", "interpreting", "completed"),
    "image_generation_call": ("in_progress", "generating", "partial_image", "completed"),
    "mcp_call": ("in_progress", "completed", "failed"),
    "mcp_list_tools": ("in_progress", "completed", "failed"),
    "compaction": ("compacting",),
}
BY_EVENT_TYPE = {
    **{f"response.{name}.{phase}": each for name, each in _STREAMED.items() for phase in ("delta", "done")},
    **{f"response.{name}.{phase}": Progress(name) for name, phases in _PHASES.items() for phase in phases},
    **{f"response.shell_call_command.{phase}": Progress("shell_call") for phase in ("added", "delta", "done")},
}
# These belong to no item.
AUDIO_TYPES = frozenset(
    f"response.{name}.{phase}" for name in ("audio", "audio.transcript") for phase in ("delta", "done")
)
