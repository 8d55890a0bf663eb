"""Which keys a store is under. A store is plain or encrypted as a whole, so no plain value passes for a sealed one."""

import functools
import operator
import secrets

from proxy.logs import logger
from proxy.store import resealing
from proxy.store.cipher import Cipher
from proxy.store.codec import KEYED, SEALED, Codec
from proxy.store.database import Database, Reader, Session, StoreSetupError
from proxy.store.migrations import keep_trying
from proxy.store.retry import until_available

_TAKE_UP = "INSERT INTO keys VALUES ($1, $2, unix_now(), $3) ON CONFLICT (id) DO UPDATE SET taken_up_at = unix_now()"
_DIGEST_KEY = b"keys.digest_key"
_PATIENCE = 60


async def unlock(database: Database, cipher: Cipher | None) -> None:
    """Give the codec its keys, and encrypt a store that is still plain. Raises, and changes nothing, for a lost key."""

    async def attempt() -> bool:
        gone = await _not_others(database)
        return await database.write_at_length(lambda session: _take_up(session, database.description, cipher, gone))

    advice = "Other instances could not read what this one writes. Give them its first key, or stop them."
    await keep_trying(attempt, lambda: logger.warning("waiting_for_key", advice=advice))
    if await database.fetch("SELECT 1 FROM keys WHERE needs_rebuild = 1"):
        await database.rebuild()
        await database.fetch("UPDATE keys SET needs_rebuild = 0")


async def rekey(database: Database) -> str:
    """Bring every value to the first key, while instances go on. Gives that key's id."""
    codec = database.codec
    assert codec.cipher
    first = codec.cipher.key_ids[0]
    began_at = (await database.fetch("SELECT unix_now()"))[0][0]
    refusal = StoreSetupError("An instance encrypts with another key. Restart it with this first key, and try again.")
    if any(ids[:1] != [first] for ids in await _keys_of_the_living(database, await _not_others(database))):
        raise refusal

    async def pass_over(table: str) -> None:
        async for sql, rows in resealing.resealed(database, table, codec):
            await database.write(operator.methodcaller("insert_many", sql, rows))

    async def forget_others(session: Session) -> None:
        await session.lock("keys")
        if await session.fetch("SELECT 1 FROM keys WHERE id <> $1 AND taken_up_at >= $2", first, began_at):
            raise refusal
        await session.fetch("DELETE FROM keys WHERE id <> $1", first)

    for table in SEALED:
        await until_available(functools.partial(pass_over, table), _PATIENCE)
    await database.write(forget_others)
    return first


async def _not_others(database: Database) -> list[str]:
    return [database.instance_id, *await database.dead_instances()]


async def _keys_of_the_living(reader: Reader, but: list[str]) -> list[list[str]]:
    """An instance lives until it gives its lease up, or has not renewed it for 10 s."""
    sql = "SELECT key_ids FROM instances WHERE renewed_at > unix_now() - 10 AND NOT id = ANY($1)"
    return [row[0].split() for row in await reader.fetch(sql, but)]


async def _take_up(session: Session, description: str, cipher: Cipher | None, gone: list[str]) -> bool:
    """False while another instance lacks the first key."""
    await session.lock("keys")
    known = await session.fetch("SELECT id, digest_key FROM keys")
    if missing := sorted({row[0] for row in known}.difference(cipher.key_ids if cipher else ())):
        advice = "Add it to the variable that store.key_env names." if cipher else "Set store.key_env."
        raise StoreSetupError(f"{description} is encrypted, and needs the key whose id is {missing[0]}. {advice}")
    if not cipher:
        return True
    first = cipher.key_ids[0]
    if any(first not in ids for ids in await _keys_of_the_living(session, gone)):
        return False
    if known:
        try:
            session.codec.use(cipher, cipher.decrypt(_DIGEST_KEY, known[0][1]))
        except ValueError:
            raise StoreSetupError(f"{description} has a damaged table of keys. Restore a backup.") from None
    else:
        await _encrypt(session, cipher)
    await session.fetch(_TAKE_UP, first, cipher.encrypt(_DIGEST_KEY, session.codec.digest_key), int(not known))
    return True


async def _encrypt(session: Session, cipher: Cipher) -> None:
    await session.complete_events(None)
    # Digests cannot be made again, so their key stays for good. It is stored under each of the operator's keys.
    session.codec.use(cipher, secrets.token_bytes(32))
    for table in SEALED:
        async for sql, rows in resealing.resealed(session, table, Codec()):
            await session.insert_many(sql, rows)
    for source in KEYED:
        await _key_digests(session, *source.split("."))


async def _key_digests(session: Session, table: str, column: str) -> None:
    """Through a table of its own, because a pass in the order of a column cannot change that column."""
    await session.fetch("CREATE TABLE keying (plain TEXT PRIMARY KEY, keyed TEXT)")
    await session.fetch(f"INSERT INTO keying (plain) SELECT DISTINCT {column} FROM {table} WHERE {column} <> ''")
    async for rows in resealing.slices_of(session, "keying", ["plain"], ["keyed"]):
        pairs = [(row[0], session.codec.keyed(row[0])) for row in rows]
        await session.insert_many("UPDATE keying SET keyed = $2 WHERE plain = $1", pairs)
    keyed = f"(SELECT keyed FROM keying WHERE plain = {table}.{column})"
    await session.fetch(f"UPDATE {table} SET {column} = {keyed} WHERE {column} <> ''")
    await session.fetch("DROP TABLE keying")
