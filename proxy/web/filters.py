"""The queries that the proxy's own calls take."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from aiohttp import web
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from proxy.fronts.parsing import Id, checked
from proxy.fronts.shapes import ResponseStatus
from proxy.gateway.callers import Caller
from proxy.store.listings import Filters
from proxy.store.paging import PageQuery
from proxy.turn.model import failures
from proxy.turn.model.errors import RequestError
from proxy.turn.model.states import State
from proxy.web.state import caller_of

# Clients send these unasked. Replies are whole anyway, so none of them changes one.
_FROM_CLIENTS = {"include", "include[]", "include_obfuscation", "client_version"}
# A client that needs one of these for its agent sends it with every call.
_FOR_THE_AGENT = set("api-version o w access_token api-key api_key apikey key sig subscription-key token".split())
# In the year 5138. Any recent time in milliseconds is later.
_LATEST = 10**11


def _seconds(given: str) -> float:
    text = given.strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        if float(text) > _LATEST:
            raise ValueError("give seconds since 1970, not milliseconds")
        return float(text)
    try:
        # A zone's plus sign arrives as a space unless the client escaped it.
        moment = datetime.fromisoformat(re.sub(r"(:[0-9.]+) ([0-9:]+)$", r"\1+\2", text))
    except ValueError:
        raise ValueError("give seconds since 1970, or a time such as 2026-03-01T09:30:00Z") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


Time = Annotated[
    float,
    BeforeValidator(_seconds, json_schema_input_type=float | str),
    Field(description="Seconds since 1970, or ISO 8601, which is read as UTC if it has no zone."),
]
Name = Annotated[str, Field(min_length=1, max_length=1000)]


class Query(BaseModel):
    model_config = ConfigDict(defer_build=True)
    # A list that ignored a misspelt filter would be the wrong list.
    refuses_unknown: ClassVar[bool] = True


class RetrieveQuery(Query):
    refuses_unknown = False

    stream: bool = False
    starting_after: int = Field(default=-1, ge=-1, le=2**53)


class ListQuery(Query):
    limit: int = Field(default=20, ge=1, le=100)
    order: Literal["asc", "desc"] = "desc"
    after: Id | None = None

    @property
    def page(self) -> PageQuery:
        return PageQuery(self.limit, self.order, self.after)


class ConversationsQuery(ListQuery):
    mine: bool = Field(default=False, description="An admin's own conversations only.")


class TurnsQuery(ListQuery):
    state: State | None = None
    status: ResponseStatus | None = None
    route: Name | None = None
    owner: Name | None = None
    code: str | None = Field(default=None, json_schema_extra={"enum": list[Any](failures.TABLE)})
    created_after: Time | None = None
    created_before: Time | None = None
    summary: bool = Field(default=False, description="Leave out each turn's `output`.")

    @field_validator("code")
    @classmethod
    def _check_code(cls, code: str) -> str:
        if code not in failures.TABLE:
            raise ValueError(f"give one of {', '.join(failures.TABLE)}")
        return code

    @property
    def filters(self) -> Filters:
        return Filters(**self.model_dump(exclude={"summary", *ListQuery.model_fields}))


Q = TypeVar("Q", bound=Query)


async def caller_and_query(request: web.Request, model: type[Q]) -> tuple[Caller, Q]:
    known = list(model.model_fields)
    caller = await caller_of(request, own_parameters={*known, *_FROM_CLIENTS})
    given = dict(request.query)
    for name, value in request.query.items():
        if name in known and value != given[name]:
            raise RequestError("invalid_request", f"{name}: give one value.", name)
        if model.refuses_unknown and name not in known and name.lower() not in _FROM_CLIENTS | _FOR_THE_AGENT:
            message = f"{name}: this list has no such parameter. It takes {', '.join(known) or 'none'}."
            raise RequestError("invalid_request", message, name)
    return caller, checked(model, given)
