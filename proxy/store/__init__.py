"""One store for turns, on SQLite or PostgreSQL."""

from proxy.config import settings
from proxy.store.conversations import Conversations
from proxy.store.database import Database, StoreSetupError
from proxy.store.doubts import Doubts
from proxy.store.entries import Entries
from proxy.store.events import Events
from proxy.store.leases import Leases
from proxy.store.lookups import Lookups
from proxy.store.outbox import Outbox
from proxy.store.retention import Retention
from proxy.store.sqlite import Sqlite
from proxy.store.turns import Turns


class TurnStore:
    """Owns the database, and has one part for each kind of thing in it."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.doubts = Doubts(database)
        self.turns = Turns(database, self.doubts)
        self.lookups = Lookups(database, self.turns)
        self.events = Events(database)
        self.entries = Entries(database)
        self.conversations = Conversations(database, self.doubts)
        self.leases = Leases(database)
        self.outbox = Outbox(database)
        self.retention = Retention(database)


async def open_store(config: settings.Store) -> TurnStore:
    database: Database
    if config.is_postgres:
        try:
            from proxy.store.postgres import Postgres
        except ModuleNotFoundError:
            raise StoreSetupError("PostgreSQL needs asyncpg: install longtask-proxy with its postgres extra") from None
        database = Postgres(config)
    else:
        database = Sqlite(config.url)
    try:
        await database.open()
    except BaseException:
        await database.close()
        raise
    return TurnStore(database)
