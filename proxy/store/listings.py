"""What lists filter turns by."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.store import records
from proxy.store.database import Reader
from proxy.store.labels import LABELLED, Label, digest_of
from proxy.store.paging import Listing, conditions_of
from proxy.turn.model.states import STATES, status_in

# Enough to tell which of several filters is the rarest.
_COUNTED_UP_TO = 5000
_FEW = 200


@dataclass(frozen=True)
class Filters:
    """A turn must match all that are set. Neither time includes itself."""

    state: str | None = None
    status: str | None = None
    route: str | None = None
    owner: str | None = None
    code: str | None = None
    created_after: float | None = None
    created_before: float | None = None
    labels: Sequence[Label] = ()

    def alternatives(self) -> list[dict[str, object]]:
        """Sets of tests, of which a turn must pass one. Each has one state, so that an index gives the order."""
        tests = {
            "route = {}": self.route,
            "owner_name = {}": self.owner,
            "code = {}": self.code,
            "created_at > {}": self.created_after,
            "created_at < {}": self.created_before,
        }
        if self.status is None:
            return [{**tests, "state = {}": self.state}]
        with_status = [each for each in STATES if self.status == status_in(each)]
        return [{**tests, "state = {}": each} for each in with_status if self.state in (None, each)]


async def listing_of(reader: Reader, filters: Filters, owners: list[str] | None) -> Listing:
    """With labels, the search goes through the index of whichever filter is the rarest."""
    alternatives = filters.alternatives()
    if not (digests := [digest_of(reader, each) for each in filters.labels]):
        return Listing("turns", records.LISTED, alternatives)
    whose: dict[str, object] = {"owner = ANY({})": owners}
    counts = {each: await _count(reader, "labels", whose | {"digest = {}": each}) for each in digests}
    rarest = min(counts, key=lambda each: counts[each])
    unlabelled = [await _count(reader, "turns", whose | tests) for tests in alternatives if counts[rarest] > _FEW]
    by_label = not unlabelled or counts[rarest] <= sum(unlabelled)
    has: dict[str, object] = {"label = {}": rarest} if by_label else {}
    for number, digest in enumerate(counts.keys() - has.values()):
        has[f"(SELECT {number} FROM labels WHERE turn_id = turns.id AND digest = {{}}) IS NOT NULL"] = digest
    return Listing("turns", records.LISTED, [each | has for each in alternatives], source=LABELLED if by_label else "")


async def _count(reader: Reader, table: str, tests: dict[str, object]) -> int:
    conditions, values = conditions_of(tests)
    found = f"SELECT 1 FROM {table} WHERE {' AND '.join(['1 = 1', *conditions])} LIMIT {_COUNTED_UP_TO}"
    return int((await reader.fetch(f"SELECT count(*) FROM ({found}) AS found", *values))[0][0])
