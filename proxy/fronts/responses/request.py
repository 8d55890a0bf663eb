"""A Responses request as an `Ask`."""

import json
import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from proxy.config.route import RequestOverrides, Route
from proxy.fronts.parsing import MAX_INPUT_ITEMS, Body, Id, checked
from proxy.gateway.ask import Ask, options_of
from proxy.gateway.callers import digest
from proxy.gateway.libraries import is_ai_sdk_for_openai
from proxy.protocol.model.items import user_message
from proxy.protocol.wire.jsonio import Json
from proxy.turn.model.record import Request
from proxy.turn.views.response import endpoint_in

_OWN_KEYS = ("input", "stream", "background", "store", "previous_response_id", "conversation", "longtask")


def earlier_tries(headers: Mapping[str, str]) -> int | None:
    """The count that the OpenAI SDKs send in place of an idempotency key."""
    count = headers.get("X-Stainless-Retry-Count", "")
    return int(count) if re.fullmatch("[0-9]{1,4}", count) else None


class Delivery(Body):
    stream: bool | None = None
    background: bool | None = None

    def repeats(self, headers: Mapping[str, str]) -> tuple[str | None, int | None]:
        return headers.get("Idempotency-Key") or None, earlier_tries(headers)


class ConversationReference(Body):
    id: Id


class CreateResponse(Delivery):
    """Keys that are not listed here go to the agent on every segment."""

    model_config = ConfigDict(extra="allow")

    input: Any = Field(default=None, json_schema_extra={"type": ["string", "array"], "items": {"type": "object"}})
    model: str | None = None
    tools: list[Any] | None = None
    databricks_options: dict[str, Any] | None = None
    store: bool | None = None
    previous_response_id: Id | None = None
    conversation: Id | ConversationReference | None = None
    longtask: RequestOverrides | None = None

    @field_validator("input")
    @classmethod
    def _check_input(cls, given: Any) -> Any:
        if not (given is None or isinstance(given, str) or is_item_list(given) or given == []):
            raise ValueError("give a string, or a list of objects")
        if isinstance(given, list) and len(given) > MAX_INPUT_ITEMS:
            raise ValueError(f"it has more than the limit of {MAX_INPUT_ITEMS:,} items")
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.conversation and self.previous_response_id:
            raise ValueError("Give conversation or previous_response_id, not both")
        if self.input is None and not (self.conversation or self.previous_response_id):
            raise ValueError("`input` is required: the question, or the history as a list of items")
        if self.background and self.store is False and not self.stream:
            raise ValueError("With background and store: false, nobody could read the answer; add stream: true")
        return self


def is_item_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) and each for each in value)


def ask_of(route: Route, path: str, body: Json, headers: Mapping[str, str]) -> Ask:
    given = checked(CreateResponse, body)
    key, tries = given.repeats(headers)
    request = Request(
        route=route.name,
        path=path,
        body={name: value for name, value in body.items() if name not in _OWN_KEYS},
        options=options_of(route, path, body, headers, given.longtask),
        sends_references=is_ai_sdk_for_openai(headers, body),
        background=bool(given.background),
        store=given.store is not False,
        digest=digest(json.dumps([endpoint_in(path), body], sort_keys=True)) if key or tries is not None else "",
    )
    items = [user_message(given.input)] if isinstance(given.input, str) else given.input or []
    conversation = given.conversation
    conversation_id = conversation.id if isinstance(conversation, ConversationReference) else conversation
    return Ask(route, request, items, conversation_id, given.previous_response_id, key, tries)
