"""The queries that the proxy's own calls take."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from aiohttp import web
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from proxy.fronts.parsing import Id, checked
from proxy.fronts.shapes import Activity, ResponseStatus
from proxy.gateway.callers import Caller
from proxy.protocol.wire.jsonio import Json
from proxy.store.conversations import Search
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
    state: Activity | None = None
    q: Annotated[str, Field(max_length=512)] | None = Field(default=None, description="Words that the title has.")
    order_by: Literal["created_at", "updated_at"] = "created_at"

    @property
    def search(self) -> Search:
        return Search(self.state, self.q, self.order_by)


class TurnsQuery(ListQuery):
    state: State | None = None
    status: ResponseStatus | None = None
    route: Name | None = None
    owner: Name | None = None
    code: str | None = Field(default=None, json_schema_extra={"enum": list[Any](failures.TABLE)})
    created_after: Time | None = None
    created_before: Time | None = None
    conversation: Id | None = None
    user: Name | None = Field(default=None, description="The request's `user` or `safety_identifier`.")
    request_id: Name | None = Field(default=None, description="The caller's X-Request-Id, or the agent's.")
    metadata: dict[str, str] = Field(default={}, max_length=16, description="Write it as `metadata[KEY]=VALUE`.")
    summary: bool = Field(default=False, description="Leave out each turn's `output`.")

    @field_validator("code")
    @classmethod
    def _check_code(cls, code: str) -> str:
        if code not in failures.TABLE:
            raise ValueError(f"give one of {', '.join(failures.TABLE)}")
        return code

    @property
    def filters(self) -> Filters:
        named = self.model_dump(include={"conversation", "user", "request_id"}, exclude_none=True)
        labels = [*named.items(), *((f"metadata[{key}]", value) for key, value in self.metadata.items())]
        return Filters(**self.model_dump(include=set(Filters.__annotations__)), labels=labels)


Q = TypeVar("Q", bound=Query)


async def caller_and_query(request: web.Request, model: type[Q]) -> tuple[Caller, Q]:
    known = list(model.model_fields)
    own = {name for name in request.query if name.partition("[")[0] in known}
    caller = await caller_of(request, own_parameters=own | _FROM_CLIENTS)
    given: Json = {}
    for name in dict.fromkeys(request.query):
        values = request.query.getall(name)
        field, _, key = name.removesuffix("]").partition("[")
        if name not in own:
            if model.refuses_unknown and name.lower() not in _FROM_CLIENTS | _FOR_THE_AGENT:
                message = f"{name}: this list has no such parameter. It takes {', '.join(known) or 'none'}."
                raise RequestError("invalid_request", message, name)
        elif model.model_fields[field].default == []:
            given[field] = [each.strip() for value in values for each in value.split(",")]
        elif len(set(values)) > 1:
            raise RequestError("invalid_request", f"{name}: give one value.", name)
        elif isinstance(earlier := given.get(field, {}), dict):
            given[field] = earlier | {key: values[0]} if key else values[0]
    return caller, checked(model, given)
