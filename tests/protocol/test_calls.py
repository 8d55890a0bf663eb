"""Every kind of call in the SDK's types, and every way to declare a client's tool."""

import random

import pytest

from proxy.protocol.model import calls
from proxy.turn.history import repair
from tests.protocol import sdk
from tests.protocol.streams import RESULT_OF, Agent
from tests.support.wire import message_item, user

SHELL = {"type": "shell_call", "call_id": "c"}
THOUGHT = {"type": "reasoning", "id": "r", "summary": []}


def test_the_table_has_every_call_of_the_sdk():
    assert {kind.type: kind.result_type for kind in calls.KINDS} == RESULT_OF


@pytest.mark.parametrize("kind", RESULT_OF)
def test_an_open_call_is_closed_with_a_valid_result_of_its_own_kind(kind):
    call, result = Agent(random.Random(1)).mean(kind)
    assert repair.repaired([call, result, user("Go")]).edits == []
    _, closing, _ = repair.repaired([call, user("Go")]).items
    assert (closing["type"], closing["call_id"]) == (RESULT_OF[kind], call["call_id"])
    assert sdk.INPUT_ITEM.validate_python(closing).type == RESULT_OF[kind]


def test_a_local_shells_result_may_name_its_call_by_its_id():
    items = [{"type": "local_shell_call", "call_id": "c"}, {"type": "local_shell_call_output", "id": "c", "output": ""}]
    assert repair.repaired(items).items == items


def test_a_search_that_the_server_runs_and_a_program_that_waits_for_the_client_get_no_result():
    search = {"type": "tool_search_call", "execution": "server", "call_id": None}
    step = [{"type": "function_call", "call_id": "c"}, {"type": "function_call_output", "call_id": "c", "output": "1"}]
    items = [user("Go"), search, {"type": "program", "call_id": "p"}, *step]
    assert repair.repaired(items).items == items


def named(kind):
    return {"type": kind, "call_id": "c", "name": "run"}


@pytest.mark.parametrize(
    ("tool", "call", "is_clients"),
    [
        ({"type": "function", "name": "run"}, named("function_call"), True),
        ({"type": "function", "name": "other"}, named("function_call"), False),
        ({"name": "run"}, named("function_call"), True),
        ({"type": "function", "function": {"name": "run"}}, named("function_call"), True),
        ({"type": "custom", "name": "run"}, named("custom_tool_call"), True),
        ({"type": "custom", "custom": {"name": "run"}}, named("custom_tool_call"), True),
        (
            {"type": "namespace", "name": "db", "tools": [{"type": "function", "name": "run"}]},
            named("function_call"),
            True,
        ),
        ({"type": "namespace", "name": "run", "tools": []}, named("function_call"), False),
        ({"type": "mcp", "name": "run"}, named("function_call"), False),
        ({"type": "computer"}, named("computer_call"), True),
        ({"type": "computer_use_preview", "environment": "mac"}, named("computer_call"), True),
        ({"type": "local_shell"}, named("local_shell_call"), True),
        ({"type": "apply_patch"}, named("apply_patch_call"), True),
        ({"type": "shell"}, SHELL, True),
        ({"type": "shell", "environment": {"type": "local"}}, SHELL, True),
        ({"type": "shell", "environment": {"type": "container_auto"}}, SHELL, False),
        ({"type": "tool_search"}, named("tool_search_call") | {"execution": "client"}, True),
        ({"type": "video_read"}, named("video_read_call") | {"execution": "server"}, False),
        ({"type": ["function"], "name": {}}, named("function_call"), False),
        (None, SHELL, False),
    ],
)
def test_whose_a_call_is(tool, call, is_clients):
    assert calls.ClientTools([tool]).runs(call) is is_clients


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("additional_tools", ""),
        ("tool_search_output", ""),
        ("configuration_update", "add"),
        ("configuration_update", "replace"),
    ],
)
def test_an_item_may_declare_a_tool(kind, key):
    tools = [{"type": "function", "name": "run", "parameters": {}}]
    declared = calls.tools_declared_in([user("Go"), {"type": kind, "tools": {key: tools} if key else tools}])
    assert calls.ClientTools(declared).runs(named("function_call"))


@pytest.mark.parametrize(
    ("after", "kept"),
    [
        ([], False),
        ([user("Go")], False),
        ([THOUGHT, user("Go")], False),
        ([{"role": "developer", "content": "Go"}], False),
        ([message_item("Hi")], True),
        ([THOUGHT, SHELL], True),
        ([{"type": "web_search_call", "id": "w"}], True),
    ],
)
def test_reasoning_is_replayed_only_with_the_item_that_it_led_to(after, kept):
    repaired = repair.repaired([user("Why?"), THOUGHT, *after])
    assert (THOUGHT in repaired.items, ("reasoning_dropped", "r") in repaired.edits) == (kept, not kept)
