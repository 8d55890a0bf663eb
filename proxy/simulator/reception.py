"""What every kind of agent does with a request: check its token and size, and put it on its task's record."""

import contextlib
from collections.abc import Iterator

from aiohttp import web

from proxy.simulator.admission import MAX_REQUEST_BYTES, Segment, task_key, too_large
from proxy.simulator.history import text_of
from proxy.simulator.records import TaskRecord, TaskRecords
from proxy.simulator.tokens import Tokens, bearer_token
from proxy.simulator.wire import Json, Refusal


class Reception:
    def __init__(self, records: TaskRecords, tokens: Tokens) -> None:
        self._records = records
        self._tokens = tokens

    def record_for(self, body: Json) -> TaskRecord:
        return self._records.open(task_key(body))

    @contextlib.contextmanager
    def receiving(self, request: web.Request, record: TaskRecord) -> Iterator[str | None]:
        """Gives the user of a request whose body has been read. A Refusal raised inside goes on the record."""
        user = None
        try:
            user = self._tokens.authenticate(request)
            if request.content.total_bytes > MAX_REQUEST_BYTES:
                raise too_large()
            yield user
        except Refusal as refusal:
            record.note_request(user, bearer_token(request), refusal.status)
            if refusal.status == 400:
                record.refusals.append(str(refusal))
            raise
        record.note_request(user, bearer_token(request), 200)

    def note_accepted(self, record: TaskRecord, segment: Segment) -> None:
        self._records.note_accepted(record, [text_of(item) for item in segment.items if item.get("role") == "user"])
