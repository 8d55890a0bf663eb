"""What lists filter turns by."""

from dataclasses import dataclass

from proxy.turn.model.states import STATES, status_in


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

    def alternatives(self) -> list[dict[str, object]]:
        """Sets of tests, of which a turn must pass one. Each has one state, so that an index gives the order."""
        tests = {
            "route =": self.route,
            "owner_name =": self.owner,
            "code =": self.code,
            "created_at >": self.created_after,
            "created_at <": self.created_before,
        }
        if self.status is None:
            return [{**tests, "state =": self.state}]
        with_status = [each for each in STATES if self.status == status_in(each)]
        return [{**tests, "state =": each} for each in with_status if self.state in (None, each)]
