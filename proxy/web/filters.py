"""The query of the list of turns."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from proxy.store.listings import Filters
from proxy.store.paging import PageQuery
from proxy.turn.model import failures
from proxy.turn.model.states import State
from proxy.web.bodies import ListQuery

Status = Literal["in_progress", "completed", "incomplete", "failed", "cancelled"]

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


class TurnsQuery(ListQuery):
    state: State | None = None
    status: Status | None = None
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
    def page(self) -> PageQuery:
        return PageQuery(self.limit, self.order, self.after)

    @property
    def filters(self) -> Filters:
        return Filters(**self.model_dump(exclude={"summary", *ListQuery.model_fields}))
