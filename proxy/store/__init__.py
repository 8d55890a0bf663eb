"""One store for turns, on SQLite or PostgreSQL."""

from collections.abc import Mapping, Sequence

from proxy.config import settings
from proxy.config.route import Route
from proxy.store.cipher import cipher_from
from proxy.store.conversations import Conversations
from proxy.store.database import Database, StoreSetupError
from proxy.store.doubts import Doubts
from proxy.store.entries import Entries
from proxy.store.events import Events
from proxy.store.leases import Leases
from proxy.store.lookups import Lookups
from proxy.store.outbox import Outbox
from proxy.store.records import Records
from proxy.store.retention import Retention
from proxy.store.sqlite import Sqlite
from proxy.store.turns import Turns


class TurnStore:
    """Owns the database, and has one part for each kind of thing in it."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.records = Records(database.codec)
        self.doubts = Doubts(database, self.records)
        self.turns = Turns(database, self.doubts, self.records)
        self.lookups = Lookups(database, self.turns)
        self.events = Events(database)
        self.entries = Entries(database)
        self.conversations = Conversations(database, self.doubts, self.records)
        self.leases = Leases(database, self.records)
        self.outbox = Outbox(database)
        self.retention = Retention(database)


async def open_store(
    config: settings.Store,
    routes: Sequence[Route] = (),
    environ: Mapping[str, str] = {},
    replaces: bool = False,
) -> TurnStore:
    cipher = cipher_from(environ, config.key_env)
    database: Database
    if config.is_postgres:
        try:
            from proxy.store.postgres import Postgres
        except ModuleNotFoundError:
            raise StoreSetupError("PostgreSQL needs asyncpg: install longtask-proxy with its postgres extra") from None
        database = Postgres(config)
    else:
        database = Sqlite(config.url, replaces)
    try:
        await database.open(routes, cipher)
    except BaseException:
        await database.close()
        raise
    return TurnStore(database)
