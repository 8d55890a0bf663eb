"""What `doctor` needs to know of a kind of agent. It finds each with a GET request, which starts nothing."""

from collections.abc import Callable
from typing import NamedTuple

from proxy.config.route import Route
from proxy.protocol.wire.jsonio import Json


class Catalog(NamedTuple):
    """Where a workspace lists its agents of this kind, under `key`. `label` is empty for an entry that is none."""

    path: str
    key: str
    label: Callable[[Json], str]
    permission: str
    missing_codes: tuple[str, ...] = ("RESOURCE_DOES_NOT_EXIST",)


class Log(NamedTuple):
    """A server that keeps its runs shows that by how it says that it has no such run."""

    title: str
    # The `upstream` that this kind would have, on the route's host.
    upstream: Callable[[Route], str]
    # From that, the address of a run that does not exist, and what the 404 for it calls a run.
    unknown_run: Callable[[str], str]
    noun: str


class Signs(NamedTuple):
    catalog: Catalog | None = None
    log: Log | None = None
    can_stop: bool = True
