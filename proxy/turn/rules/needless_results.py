"""A client that takes the agent's calls for its own sends results for them. That must not set the agent going again."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from proxy.protocol.model.calls import call_kind, result_kind
from proxy.protocol.model.hosted import is_hosted
from proxy.protocol.model.items import Entry, call_key, for_clients, is_message, text_of
from proxy.protocol.model.revisions import with_revisions
from proxy.protocol.wire.jsonio import Json
from proxy.turn.history import text_answers
from proxy.turn.history.repair import is_own_call
from proxy.turn.model.client_tools import client_tools, is_question
from proxy.turn.model.failures import TABLE, Failure
from proxy.turn.model.record import Turn
from proxy.turn.views import answer


class Echo(NamedTuple):
    """What such a request gets: the end of a turn, and that turn's answer, which may be empty."""

    ended: Turn
    answer: list[Json]
    # How many items at the end of the input are needless.
    result_count: int = 0
    # The requests that are shown again as items.
    requests: Sequence[Json] = ()


def by_the_store(added: Sequence[Json], last: Turn | None, earlier: Sequence[Entry]) -> Echo | None:
    """If all that is added to the last turn are results for calls that the agent ran."""
    if not (last and added and earlier and earlier[-1].kind != "input" and all(map(result_kind, added))):
        return None
    tools = client_tools(last.request)
    is_the_agents: dict[str, bool] = {}
    output: list[Json] = []
    for entry in with_revisions(earlier):
        item = entry.shown or {}
        if entry.kind in ("input", "continue"):
            output = []
        elif entry.kind == "output" and item and not answer.is_own(item):
            output.append(item)
        if call_kind(item):
            # A turn that completes may leave any call to its client. After Stop, none may go on.
            was_cut_short = last.state == "cancelled" or (last.failure is not None and not tools.runs(item))
            is_the_agents[call_key(item)] = was_cut_short and entry.kind == "output"
        elif result_kind(item) and entry.sent:
            is_the_agents[call_key(item)] = entry.kind == "output"
        elif is_message(item, "user") and entry.kind == "input":
            is_the_agents.clear()
    if not all(is_the_agents.get(call_key(item)) for item in added):
        return None
    if not (last.failure or last.pending or answer.has_answer(last, output)):
        # It waits for the client's own tools, and their results are missing.
        return None
    return Echo(last, _answer_in(last, output), len(added), [each.item for each in last.pending])


def by_the_history(turn: Turn, items: Sequence[Json]) -> Echo | None:
    """For a turn that is not stored. An agent that waits for a result says nothing after its call."""
    added = list(takewhile(result_kind, reversed(items)))
    if not added:
        return None
    output = list(takewhile(lambda item: not is_message(item, "user"), reversed(items[: -len(added)])))[::-1]
    output = [item for item in output if not is_own_call(item)]
    last_words = text_of(output[-1]).strip() if output and is_message(output[-1], "assistant") else ""
    if not last_words or answer.is_marker(output[-1]) or text_answers.is_prompt(last_words):
        return None
    code = next((code for code, kind in TABLE.items() if last_words.endswith(kind.message)), None)
    tools = client_tools(turn.request)
    # A turn that leaves a call to its client has no final answer.
    leaves_nothing = code == "cancelled" or (not code and output[-1].get("phase") == answer.FINAL)
    is_the_agents: dict[str, bool] = {}
    for item in output:
        if call_kind(item):
            is_the_agents[call_key(item)] = leaves_nothing or not (tools.runs(item) or is_question(turn.request, item))
        elif result_kind(item) or is_hosted(item):
            is_the_agents[call_key(item)] = True
    if not all(is_own_call(item) or is_the_agents.get(call_key(item)) for item in added):
        return None
    if code:
        failure = Failure(code, "the history says that the turn ended this way")
        return Echo(replace(turn, state=failure.kind.state, failure=failure), [], len(added))
    ended = replace(turn, state="completed")
    said = _answer_in(ended, output)
    return Echo(ended, [for_clients(item, {}) for item in said], len(added)) if said else None


def _answer_in(ended: Turn, output: Sequence[Json]) -> list[Json]:
    return [item for item in answer.with_phases(ended, output) if item.get("phase") == answer.FINAL]
